"""What translators and language models share: from token ids through the search to text."""

import hashlib
import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, cast

import fastchrf
import numpy as np
import torch

from seq2seq.checkpoint import SavedModel
from seq2seq.data.batching import Batches, Examples, in_memory, padded_source
from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.decode import decode
from seq2seq.decoding.ensemble import Ensemble, ExpertMinusAmateur
from seq2seq.decoding.search import Choice, Hypothesis, OnChoice, Request, Rows
from seq2seq.decoding.trace import Distribution, replay
from seq2seq.errors import require
from seq2seq.kernels.device import using_threads
from seq2seq.model.seq2seq import BoundNetwork, Carried, Seq2Seq
from seq2seq.options import refuse_unknown
from seq2seq.tokens import EOS
from seq2seq.types import Stepper

OnText = Callable[[str], object]

_CPU_ROWS, _GPU_ROWS = 1024, 8192  # decoded at once
_SCORES_PER_ROW, _SOURCE_TOKENS_PER_ROW = 7500, 12  # beyond these, fewer rows are taken
_SCORED_TOKENS = 2048
_CHRF_BLOCK = 16  # samples on each side

ON_PAUSE: ContextVar[Callable[[], None]] = ContextVar("on_pause", default=lambda: None)


def pause() -> None:
    """Mark a point in long work where a server may turn to another request, or drop this one."""
    ON_PAUSE.get()()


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

    def __init__(self, members: Sequence[SavedModel], amateur: SavedModel | None, precision: str) -> None:
        """Several members make an ensemble."""
        self.members, self.amateur, self.precision = members, amateur, precision
        self.info, self.tokenizer = members[0].info, members[0].tokenizer
        self.device = members[0].network.embedding.weight.device
        self._writes_unknown = self.tokenizer.kind == "word"

    def __repr__(self) -> str:
        network, tokenizer = self.network, self.tokenizer
        languages = " to ".join(filter(None, (tokenizer.source_lang, tokenizer.target_lang)))
        attention = network.decoder.attention
        parts = [
            languages if network.encoder else tokenizer.target_lang,
            network.cell.__name__,
            network.encoder and (type(attention).__name__ if attention else "no attention"),
            f"{sum(weights.numel() for weights in network.parameters()):,} weights",
            f"{tokenizer.size:,} {tokenizer.kind} tokens",
            len(self.members) > 1 and f"the first of an ensemble of {len(self.members)}",
            self.amateur and "with an amateur",
            f"{self.precision} on {self.device}",
        ]
        return f"<{type(self).__name__}: {', '.join(str(part) for part in parts if part)}>"

    @property
    def network(self) -> Seq2Seq:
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

    def decoding_network(self, model: SavedModel) -> Seq2Seq:
        return model.in_int8 if self.precision == "int8" else model.network

    @cached_property
    def id_of(self) -> dict[str, int]:
        """Each token's id, by its name."""
        return {piece: token for token, piece in enumerate(self.tokenizer.pieces(range(self.tokenizer.size)))}

    def watched(self, request: Request, config: DecodingConfig, on_choice: OnChoice) -> list[Output]:
        """One request's outputs, with each step of its search passed to `on_choice`."""
        return self._search([request], config, None, on_choice)[0]

    @torch.inference_mode()
    def distributions(self, request: Request, config: DecodingConfig, output: Output) -> list[Distribution]:
        """What each token of a request's output was chosen from."""
        stepper, tokens = self._stepper([request], config), self.ids(output)
        return replay(
            stepper, request, config, tokens, self.tokenizer.pieces, self.device, self._writes_unknown
        )

    def _search(
        self,
        requests: list[Request],
        config: DecodingConfig,
        on_text: OnText | None,
        on_choice: OnChoice | None = None,
        banned: Sequence[int] = (),
    ) -> list[list[Output]]:
        """Each request's outputs. Tasks of like length run together, or one by one if their text streams."""
        outputs: list[list[Output]] = [[] for _ in requests]
        for batch in ([i] for i in range(len(requests))) if on_text else self._batches(requests, config):
            chosen = [requests[i] for i in batch]
            wanted = {each.token for request in chosen for each in request.placeholders}
            unwanted = set(self.tokenizer.placeholder_ids.values()) - wanted
            with torch.inference_mode(), using_threads(self.members[0].threads):
                results = decode(
                    self._stepper(chosen, config),
                    chosen,
                    config,
                    device=self.device,
                    utility=self._pairwise_chrf,
                    on_choice=self._streamer(chosen[0], on_text) if on_text else on_choice,
                    allow_unknown=self._writes_unknown,
                    banned=[*banned, *unwanted],
                )
            for i, hypotheses in zip(batch, results, strict=True):
                outputs[i] = [self._output(requests[i], hypothesis) for hypothesis in hypotheses]
        return outputs

    def _batches(self, requests: list[Request], config: DecodingConfig) -> Iterator[list[int]]:
        rows = _GPU_ROWS if self.device.type == "cuda" else _CPU_ROWS
        rows = min(rows, rows * _SCORES_PER_ROW // self.tokenizer.output_size)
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
        source = (
            padded_source([request.source for request in requests]).to(self.device)
            if requests[0].source
            else None
        )

        def bind(model: SavedModel) -> Stepper:
            return BoundNetwork(self.decoding_network(model), source, len(requests))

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

        def on_choice(rows: Rows, scores: torch.Tensor, choice: Choice) -> None:
            nonlocal shown
            tokens.append(token := int(choice.tokens))  # of the only row
            (text,) = self.tokenizer.decode([tokens])
            on_text(text[len(shown) :])
            shown = text
            if self.tokenizer.starts_word(token) and (word := self.tokenizer.decode([[token]])[0]):
                tokens[:], shown = [token], word

        return on_choice

    @torch.inference_mode()
    def forced_log_probs(self, examples: Examples) -> list[np.ndarray]:
        """The log-probability of each target's tokens and eos, under teacher forcing and never in int8."""
        require(not self.amateur, "An expert minus an amateur gives no probabilities. Leave out --amateur.")
        batches = Batches(examples, _SCORED_TOKENS, self.info.model.window, self.info.model.carry_state)
        log_probs = np.zeros(batches.tokens)
        states: Sequence[Carried] = [()] * len(self.members)
        for plan in batches.plan():
            batch = batches.build(plan)
            time, row = np.divmod(batch.positions.numpy(), len(plan.starts))
            results = (
                member.network.log_probs(batch.to(self.device), state)
                for member, state in zip(self.members, states, strict=True)
            )
            with using_threads(self.members[0].threads):
                each, states = zip(*results, strict=True)
            mean = torch.stack(each).logsumexp(0) - math.log(len(each))
            log_probs[plan.starts[row] + time] = mean.cpu().numpy()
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
