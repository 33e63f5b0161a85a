"""Feeds a finished output through the search's own scorers again, to show what each token was chosen from.

Scorers depend only on a row's own tokens, so this holds for every strategy, and the search records nothing.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.ranking import Scores
from seq2seq.decoding.records import Request
from seq2seq.decoding.rows import Rows
from seq2seq.decoding.scoring import Scoring, never_written
from seq2seq.decoding.search import job_for
from seq2seq.stepper import Stepper

Pieces = Callable[[Sequence[int]], list[str]]
"""From token ids to their names."""

_LIKELIEST, _BEST_LEFT, _BEST_CUT = 8, 3, 2  # the candidates that are listed


@dataclass(frozen=True)
class Candidate:
    token: str
    chosen: bool
    probability: float
    """The model's own."""
    score: float | None
    """What the scorers made of it. None if they cut it."""
    share: float | None
    """Its probability after the scorers. None under contrastive search, whose scores are not logarithms."""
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
    """The distribution at each of an output's new tokens. `config` is resolved."""
    stages: dict[str, Float[Tensor, " vocabulary"]] = {}

    def keep(option: str, scores: Scores) -> None:
        stages[option] = scores[0].to("cpu", copy=True)  # a later ban works in place

    never = never_written(allow_unknown)
    jobs = [job_for(0, request, config, never)]
    scoring = Scoring(config, jobs, torch.tensor(never, device=device), keep)
    rows = scoring.skip_prefixes(Rows.after_sos(stepper, jobs, device, scoring.needs_history))
    distributions = []
    for token in tokens:
        stages.clear()
        scoring(rows)
        distributions.append(_distribution(stages, token, pieces, config.strategy != "contrastive"))
        rows = scoring.advance(rows, torch.tensor([token], device=device))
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
