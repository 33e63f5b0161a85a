"""Shows a search at work: what each token was chosen from, and the tree that a beam grows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.decode import limited
from seq2seq.decoding.logits import LogitsProcessors, never_written
from seq2seq.decoding.search import Choice, Request, Rows
from seq2seq.kernels.topk import Scores
from seq2seq.tokens import EOS
from seq2seq.types import Stepper

Pieces = Callable[[Sequence[int]], list[str]]
"""From token ids to their names."""
Fate = Literal["kept", "pruned", "finished"]

_LIKELIEST, _BEST_LEFT, _BEST_CUT = 8, 3, 2  # the candidates that are listed


@dataclass(frozen=True)
class Candidate:
    token: str
    chosen: bool
    probability: float
    """The model's own."""
    score: float | None
    """What the processors made of it. None if they cut it."""
    share: float | None
    """Its probability after the processors. None under contrastive search, which has no log scores."""
    cut_by: str | None
    """The option that ruled it out."""


@dataclass(frozen=True)
class Stage:
    """What is left after an option has had its turn."""

    option: str
    tokens: int
    mass: float
    """Their probability under the model."""


@dataclass(frozen=True)
class Distribution:
    candidates: list[Candidate]
    """The likeliest tokens, the chosen one and the likeliest that were cut, in the model's order."""
    stages: list[Stage]
    entropy: float
    """Of the model's own distribution, in bits."""


def replay(
    stepper: Stepper,
    request: Request,
    config: DecodingConfig,
    tokens: Sequence[int],
    pieces: Pieces,
    device: torch.device | str,
    allow_unknown: bool = False,
) -> list[Distribution]:
    """The distribution at each of an output's new tokens. `config` is resolved.

    The output is fed through the processors again. They depend only on a row's own tokens, so this holds for
    every strategy, and the search need record nothing.
    """
    stages: dict[str, Float[Tensor, " vocabulary"]] = {}

    def keep(option: str, scores: Scores) -> None:
        stages[option] = scores[0].to("cpu", copy=True)  # a later ban works in place

    never = never_written(allow_unknown)
    requests = [limited(request, config, never)]
    processors = LogitsProcessors(config, requests, torch.tensor(never, device=device), keep)
    rows = processors.skip_prefixes(Rows.after_sos(stepper, requests, device, processors.needs_history))
    distributions = []
    for token in tokens:
        stages.clear()
        processors(rows)
        distributions.append(_distribution(stages, token, pieces, config.strategy != "contrastive"))
        rows = processors.advance(rows, torch.tensor([token], device=device))
    return distributions


def _distribution(
    stages: dict[str, Float[Tensor, " vocabulary"]], chosen: int, pieces: Pieces, in_log_space: bool
) -> Distribution:
    model, final = stages["model"], next(reversed(stages.values()))
    probs, shares = model.softmax(0), final.softmax(0)
    left = {option: scores > -math.inf for option, scores in stages.items()}
    cut = model.masked_fill(final > -math.inf, -math.inf)
    listed = {chosen, *_best(model, _LIKELIEST), *_best(final, _BEST_LEFT), *_best(cut, _BEST_CUT)}
    tokens = sorted(listed, key=lambda token: -float(probs[token]))
    candidates = []
    for token, piece in zip(tokens, pieces(tokens), strict=True):
        cut_by = next((option for option, kept in left.items() if not kept[token]), None)
        score, share = None if cut_by else float(final[token]), float(shares[token]) if in_log_space else None
        candidates.append(Candidate(piece, token == chosen, float(probs[token]), score, share, cut_by))
    counts = [Stage(option, int(kept.sum()), float(probs[kept].sum())) for option, kept in left.items()]
    return Distribution(candidates, counts, float(torch.special.entr(probs).sum()) / math.log(2))


def _best(scores: Float[Tensor, " vocabulary"], count: int) -> list[int]:
    values, tokens = scores.topk(min(count, len(scores)))
    return tokens[values > -math.inf].tolist()


class Branch(NamedTuple):
    """One path's extension by one token."""

    parent: int
    """The place in the step before of the branch that it extends. 0 at the first step."""
    token: int
    score: float
    total: float
    fate: Fate


class Tree:
    """An `OnChoice`. Each step lists the chosen branches, best first, and then the nearest misses."""

    def __init__(self, misses: int) -> None:
        self.misses = misses
        self.steps: list[list[Branch]] = []
        self._live = {0: 0.0}  # the total of each live row; a chosen branch's place is its next row

    def __call__(self, rows: Rows, scores: Scores, choice: Choice) -> None:
        beam_scores = (
            scores + scores.new_tensor([self._live.get(r, -math.inf) for r in range(len(scores))])[:, None]
        )
        parents = [0] if choice.parents is None else choice.parents.tolist()
        picks = zip(parents, choice.tokens.tolist(), choice.beam_scores.tolist(), strict=True)
        chosen = [(row, token) for row, token, total in picks if total > -math.inf]
        values, places = beam_scores.view(-1).topk(min(len(chosen) + self.misses, beam_scores.numel()))
        best = [divmod(place, scores.shape[1]) for place in places[values > -math.inf].tolist()]
        missed = [pair for pair in best if pair not in chosen][: self.misses]

        def branch(row: int, token: int, fate: Fate) -> Branch:
            return Branch(row, token, float(scores[row, token]), float(beam_scores[row, token]), fate)

        at_limit = rows.position + 1 == rows.requests[0].end
        step = [
            branch(row, token, "finished" if at_limit or token == EOS else "kept") for row, token in chosen
        ]
        self._live = {place: own.total for place, own in enumerate(step) if own.fate == "kept"}
        self.steps.append(step + [branch(row, token, "pruned") for row, token in missed])
