"""What translators and language models share: from token ids through the search to text."""

import hashlib
import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, cast

import fastchrf
import numpy as np

from seq2seq.arrays import Device, Scores
from seq2seq.data.batching import Batches, Examples, in_memory, padded
from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.decode import decode
from seq2seq.decoding.ensemble import Ensemble, ExpertMinusAmateur, mean_probability
from seq2seq.decoding.search import Choice, Hypothesis, OnChoice, Request, Rows
from seq2seq.decoding.trace import Distribution, replay
from seq2seq.errors import require
from seq2seq.info import Model
from seq2seq.options import refuse_unknown
from seq2seq.stepper import ON_PAUSE, Stepper, pause
from seq2seq.tokens import EOS

OnText = Callable[[str], object]

_CPU_ROWS, _GPU_ROWS = 512, 8192  # decoded at once
_FEWEST_ROWS, _MOST_WORKERS = 128, 8  # with smaller batches or more threads, they only wait for the GIL
_SCORES_PER_ROW, _SOURCE_TOKENS_PER_ROW = 7500, 12  # beyond these, fewer rows are taken
_SCORED_TOKENS = 2048
_CHRF_BLOCK = 16  # samples on each side


@dataclass(frozen=True)
class Output:
    text: str
    """With the prompt or prefix."""
    score: float
    """What the strategy ranked it by."""
    tokens: list[str]
    """The new tokens, and </s> where the model ended."""
    log_probs: list[float]
    """The natural logarithm of each of those tokens' probability."""
    proved: bool | None = None
    """Under exact search, whether nothing can score higher."""


class TextModel:
    defaults: ClassVar[DecodingConfig]

    def __init__(self, members: Sequence[Model], amateur: Model | None, precision: str) -> None:
        """Several members make an ensemble."""
        self.members, self.amateur, self.precision = members, amateur, precision
        self.info, self.tokenizer = members[0].info, members[0].tokenizer
        self.device = members[0].device
        self.search_device: Device = None if str(self.device) == "cpu" else self.device
        self._writes_unknown = self.tokenizer.kind == "word"

    def __repr__(self) -> str:
        tokenizer = self.tokenizer
        languages = " to ".join(filter(None, (tokenizer.source_lang, tokenizer.target_lang)))
        parts = [
            languages if self.info.kind == "translator" else tokenizer.target_lang,
            *self.members[0].shape(),
            f"{tokenizer.size:,} {tokenizer.kind} tokens",
            len(self.members) > 1 and f"the first of an ensemble of {len(self.members)}",
            self.amateur and "with an amateur",
            f"{self.precision} on {self.device}",
        ]
        return f"<{type(self).__name__}: {', '.join(str(part) for part in parts if part)}>"

    @property
    def network(self) -> Any:
        """The nn.Module; of an ensemble, the first. int8 decoding uses a copy, made at its first use."""
        return self.members[0].network

    @property
    def history(self) -> list[dict[str, float]]:
        """A dict for each step that the model's run logged. Empty if only the model's files were copied."""
        return self.members[0].history

    def evaluate(
        self, sources: Sequence[str], references: Sequence[str] | None = None, **options: Any
    ) -> dict[str, Any]:
        """The scores that `evaluate --json` prints. A language model takes its lines alone."""
        from seq2seq.evaluation.metrics import evaluate  # a layer above: translating does not need it

        return evaluate(cast(Any, self), sources, references, **options)

    def method(self, **options: Any) -> DecodingConfig:
        """The whole decoding method that some options stand for."""
        refuse_unknown(options, DecodingConfig)
        return DecodingConfig(**options).resolved(self.defaults)

    def ids(self, output: Output) -> list[int]:
        """The ids of an output's tokens."""
        return [self.id_of[piece] for piece in output.tokens]

    def written(self, request: Request, output: Output) -> list[int]:
        """What the decoder was fed after sos: the prefix, and the output without its eos."""
        return [*request.prefix, *(token for token in self.ids(output) if token != EOS)]

    @cached_property
    def id_of(self) -> dict[str, int]:
        """Each token's id, by its name."""
        return {piece: token for token, piece in enumerate(self.tokenizer.pieces(range(self.tokenizer.size)))}

    def watched(self, request: Request, config: DecodingConfig, on_choice: OnChoice) -> list[Output]:
        """One request's outputs, with each step of its search passed to `on_choice`."""
        return self._search([request], config, None, on_choice)[0]

    def distributions(self, request: Request, config: DecodingConfig, output: Output) -> list[Distribution]:
        """What each token of a request's output was chosen from."""
        model, tokens, pieces = self.members[0], self.ids(output), self.tokenizer.pieces
        with model.running():
            stepper = self._stepper([request], config)
            return replay(stepper, request, config, tokens, pieces, self.search_device, self._writes_unknown)

    def _search(
        self,
        requests: list[Request],
        config: DecodingConfig,
        on_text: OnText | None,
        on_choice: OnChoice | None = None,
        banned: Sequence[int] = (),
    ) -> list[list[Output]]:
        """Each request's outputs. Tasks of like length run together, or one by one if their text streams."""
        model = self.members[0]
        # What is watched comes in order, and a server's jobs take turns on its one thread.
        cores = 1 if on_text or on_choice or ON_PAUSE.get() else min(model.cores, _MOST_WORKERS)
        singly = [[i] for i in range(len(requests))]
        batches = singly if on_text else list(self._batches(requests, config, cores))
        workers = min(cores, len(batches))
        threads = model.cores // workers if workers > 1 else None

        def search(batch: list[int]) -> list[list[Hypothesis]]:
            chosen = [requests[i] for i in batch]
            wanted = {each.token for request in chosen for each in request.placeholders}
            unwanted = set(self.tokenizer.placeholder_ids.values()) - wanted
            with model.running(threads):
                return decode(
                    self._stepper(chosen, config),
                    chosen,
                    config,
                    device=self.search_device,
                    utility=self._pairwise_chrf,
                    on_choice=self._streamer(chosen[0], on_text) if on_text else on_choice,
                    allow_unknown=self._writes_unknown,
                    banned=[*banned, *unwanted],
                )

        if workers > 1:  # a step is too short to share out well, so each core takes whole batches
            with model.running(threads), ThreadPoolExecutor(workers) as pool:
                results = list(pool.map(search, batches))
        else:
            results = list(map(search, batches))
        found = dict(zip(chain(*batches), chain(*results), strict=True))
        return [[self._output(request, own) for own in found[i]] for i, request in enumerate(requests)]

    def _batches(self, requests: list[Request], config: DecodingConfig, cores: int) -> Iterator[list[int]]:
        rows = _GPU_ROWS if str(self.device).startswith("cuda") else _CPU_ROWS
        rows = min(rows, rows * _SCORES_PER_ROW // self.tokenizer.output_size)
        if cores > 1:
            rows = min(rows, max(_FEWEST_ROWS, -(-len(requests) // cores) * config.width))
        lengths = [len(request.source) + len(request.prefix) for request in requests]
        # Masking for placeholders slows a whole batch, so where there are several they get their own.
        is_apart = [
            len(requests) * config.width > rows and bool(request.placeholders) for request in requests
        ]
        for kind in set(is_apart):
            order = sorted((i for i, own in enumerate(is_apart) if own == kind), key=lambda i: -lengths[i])
            start = 0
            while start < len(order):
                by_length = rows * _SOURCE_TOKENS_PER_ROW // (lengths[order[start]] + 1)
                count = max(1, min(rows // config.width, by_length))
                yield order[start : start + count]
                start += count

    def _stepper(self, requests: list[Request], config: DecodingConfig) -> Stepper:
        source = padded([request.source for request in requests]) if requests[0].source else None

        def bind(model: Model) -> Stepper:
            return model.bind(source, len(requests), self.precision)

        steppers = [bind(member) for member in self.members]
        expert = Ensemble(steppers) if len(steppers) > 1 else steppers[0]
        if self.amateur:
            return ExpertMinusAmateur(expert, bind(self.amateur), config, allow_unknown=self._writes_unknown)
        return expert

    def _output(self, request: Request, found: Hypothesis) -> Output:
        (text,) = self.tokenizer.decode([[*request.prefix, *found.tokens]])
        pieces = self.tokenizer.pieces(found.tokens + [EOS] * found.ended)
        return Output(text, found.score, pieces, found.log_probs, found.proved)

    def _pairwise_chrf(self, samples: Sequence[Sequence[int]]) -> np.ndarray:
        texts = self.tokenizer.decode(samples)
        blocks = [texts[start : start + _CHRF_BLOCK] for start in range(0, len(texts), _CHRF_BLOCK)]

        def chrf(hypotheses: list[str], references: list[str]) -> np.ndarray:
            pause()
            return np.array(fastchrf.pairwise_chrf([hypotheses], [references])[0])

        return np.block([[chrf(rows, columns) for columns in blocks] for rows in blocks])

    def _streamer(self, request: Request, on_text: OnText) -> OnChoice:
        """A token may be half a character, so the text is decoded again and only what is new is passed on."""
        tokens = list(request.prefix)
        (shown,) = self.tokenizer.decode([tokens])
        on_text(shown)

        def on_choice(rows: Rows, scores: Scores, choice: Choice) -> None:
            nonlocal shown
            tokens.append(token := int(choice.tokens[0]))  # of the only row
            (text,) = self.tokenizer.decode([tokens])
            on_text(text[len(shown) :])
            shown = text
            if self.tokenizer.starts_word(token) and (word := self.tokenizer.decode([[token]])[0]):
                tokens[:], shown = [token], word

        return on_choice

    def forced_log_probs(self, examples: Examples) -> list[np.ndarray]:
        """The log-probability of each target's tokens and eos, under teacher forcing."""
        require(not self.amateur, "An expert minus an amateur gives no probabilities. Leave out --amateur.")
        batches = Batches(examples, _SCORED_TOKENS, self.info.model.window, self.info.model.carry_state)
        log_probs = np.zeros(batches.tokens)
        states: Sequence[Any] = [()] * len(self.members)
        for plan in batches.plan():
            pause()
            with self.members[0].running():
                results = [
                    member.log_probs(batches, plan, state)
                    for member, state in zip(self.members, states, strict=True)
                ]
            each, states = zip(*results, strict=True)
            lengths = plan.ends - plan.starts
            time, row = np.nonzero(np.arange(lengths.max())[:, None] < lengths)
            log_probs[plan.starts[row] + time] = mean_probability(each)
        return np.split(log_probs, batches.target.bounds[1:])[:-1]

    def _scored(self, texts: list[str], sources: list[list[int]] | None = None) -> list[Output]:
        targets = self.tokenizer.encode_target(texts)
        examples = Examples(None if sources is None else in_memory(sources), in_memory(targets))
        return [
            Output(text, float(log_probs.sum()), self.tokenizer.pieces([*ids, EOS]), log_probs.tolist())
            for text, ids, log_probs in zip(texts, targets, self.forced_log_probs(examples), strict=True)
        ]


def stream_seed(config: DecodingConfig, *place: int) -> int:
    """A seed for one search that depends on the user's seed and the search's place, not on its batch."""
    if config.seed is None:
        return secrets.randbits(63)
    return int.from_bytes(hashlib.sha256(repr((int(config.seed), place)).encode()).digest()[:7])


def as_list(texts: str | Sequence[str]) -> list[str]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    require(all(isinstance(text, str) for text in listed), "The input must be a string or a list of strings.")
    return listed


def shaped_like(texts: str | Sequence[str], outputs: list[list[Output]], config: DecodingConfig) -> Any:
    """A string for a string and a list for a list. Under n_best or samples, each result is itself a list."""
    several = config.n_best or (config.samples and config.strategy != "mbr")
    results = [[output.text for output in own] if several else own[0].text for own in outputs]
    return results[0] if isinstance(texts, str) else results
