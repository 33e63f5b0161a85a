"""Continues prompts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from seq2seq.decoding.config import MAX_TOKENS, DecodingConfig
from seq2seq.decoding.search import Request
from seq2seq.errors import require
from seq2seq.inference.base import OnText, Output, TextModel, as_list, shaped_like, stream_seed
from seq2seq.inference.config import GENERATING

USUAL_TOKENS = 200
"""The room that an output has beyond --min-tokens, when --max-tokens is not given."""


class LanguageModel(TextModel):
    defaults = GENERATING

    def generate(self, prompts: str | Sequence[str] = "", **options: Any) -> Any:
        """Each prompt with its continuation. The options are those of `DecodingConfig`."""
        config = self.method(**options)
        return shaped_like(prompts, self.outputs(as_list(prompts), config), config)

    def outputs(
        self,
        prompts: list[str],
        config: DecodingConfig,
        *,
        first_line: int = 0,
        on_text: OnText | None = None,
    ) -> list[list[Output]]:
        """Each prompt's outputs with their scores. `first_line` numbers the prompts, for their seeds."""
        copies = 1
        if config.strategy == "sample":  # as searches of their own, samples leave the batch when they end
            copies, config = config.paths, replace(config, samples=None)
        found = self._search(self.requests(prompts, config, copies, first_line), config, on_text)
        return [[o for own in found[i : i + copies] for o in own] for i in range(0, len(found), copies)]

    def requests(
        self, prompts: list[str], config: DecodingConfig, copies: int = 1, first_line: int = 0
    ) -> list[Request]:
        """The searches that continue the prompts, `copies` for each."""
        most = config.max_tokens or min(MAX_TOKENS, USUAL_TOKENS + (config.min_tokens or 0))
        requests = []
        for line, prefix in enumerate(self.tokenizer.encode_target(prompts), first_line):
            require(
                len(prefix) <= MAX_TOKENS, f"Prompt {line + 1} has over {MAX_TOKENS:,} tokens. Shorten it."
            )
            seeds = (stream_seed(config, line, copy) for copy in range(copies))
            requests += [Request(most, prefix, seed=seed, min_tokens=int(not prefix)) for seed in seeds]
        return requests

    def score(self, lines: Sequence[str]) -> list[Output]:
        """How likely the model finds each line. The score is its log-probability."""
        return self._scored(as_list(lines))
