"""Shows a search at work: what each token was chosen from, and the tree that a beam grows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from seq2seq.arrays import Device, Scores, Shaped, on_device, softmax, to_numpy
from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.decode import limited
from seq2seq.decoding.ensemble import ExpertMinusAmateur
from seq2seq.decoding.logits import LogitsProcessors, never_written
from seq2seq.decoding.search import Choice, Request, Rows
from seq2seq.kernels.topk import largest
from seq2seq.stepper import Stepper
from seq2seq.tokens import EOS

Stages = dict[str, Shaped[np.ndarray, " vocabulary"]]
"""The model's scores for one token, and then the scores after each option, in order."""
Status = Literal["kept", "pruned", "finished"]

_LIKELIEST, _BEST_LEFT, _BEST_CUT = 8, 3, 2  # the candidates that are listed


@dataclass(frozen=True)
class Candidate:
    """A token that could have been chosen."""

    token: str
    rank: int
    """In the model's order, from 1."""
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
    """Their share of the probability that the option received from the stage before."""


@dataclass(frozen=True)
class Distribution:
    candidates: list[Candidate]
    """The likeliest tokens, the chosen one and the likeliest that were cut, in the model's order."""
    stages: list[Stage]
    entropy: float
    """Of the model's own distribution, in bits."""


@np.errstate(all="ignore")
def replay(
    stepper: Stepper,
    request: Request,
    config: DecodingConfig,
    tokens: Sequence[int],
    pieces: Callable[[Sequence[int]], list[str]],
    device: Device = None,
    allow_unknown: bool = False,
) -> list[Distribution]:
    """The distribution at each of an output's new tokens. `config` is resolved.

    The output is fed through the processors again. They depend only on a row's own tokens, so this holds for
    every strategy, and the search need record nothing.
    """
    never = never_written(allow_unknown)
    requests = [limited(request, config, never)]

    def steps(stepper: Stepper, config: DecodingConfig) -> Iterator[Stages]:
        stages: Stages = {}

        def keep(option: str, scores: Scores) -> None:
            stages.pop(option, None)  # mirostat has two turns, and cuts in the second
            stages[option] = to_numpy(scores[0]).copy()  # a later ban works in place

        processors = LogitsProcessors(config, requests, never, device, keep)
        rows = processors.skip_prefixes(Rows.after_sos(stepper, requests, device, processors.needs_history))
        for token in tokens:
            stages = {}
            processors(rows)
            yield stages
            rows = processors.advance(rows, on_device([token], device))

    found = steps(stepper, config)
    if isinstance(stepper, ExpertMinusAmateur):
        found = map(_after_expert, found, steps(stepper.members[0], DecodingConfig()))
    in_log_space = config.strategy != "contrastive"
    return [
        _distribution(stages, token, pieces, in_log_space)
        for stages, token in zip(found, tokens, strict=True)
    ]


def _after_expert(stages: Stages, alone: Stages) -> Stages:
    """Split contrastive decoding's scores into its stages: the expert, its cut, and the subtraction."""
    expert, contrast = alone["model"], stages.pop("model")
    plausible = np.where(contrast > -math.inf, expert, -math.inf)
    return {"model": expert, "plausibility": plausible, "amateur": contrast, **stages}


def _distribution(
    stages: Stages, chosen: int, pieces: Callable[..., list[str]], in_log_space: bool
) -> Distribution:
    model, final = stages["model"], next(reversed(stages.values()))
    probs, shares = softmax(model), softmax(final)
    left = {option: scores > -math.inf for option, scores in stages.items()}
    cut = np.where(final > -math.inf, -math.inf, model)
    listed = {chosen, *_best(model, _LIKELIEST), *_best(final, _BEST_LEFT), *_best(cut, _BEST_CUT)}
    tokens = sorted(listed, key=lambda token: -float(model[token]))
    candidates = []
    for token, piece in zip(tokens, pieces(tokens), strict=True):
        rank = 1 + int((model > model[token]).sum())
        cut_by = next((option for option, kept in left.items() if not kept[token]), None)
        score, share = None if cut_by else float(final[token]), float(shares[token]) if in_log_space else None
        candidates.append(Candidate(piece, rank, token == chosen, float(probs[token]), score, share, cut_by))
    counts = [
        Stage(option, int(kept.sum()), float(softmax(received)[kept].sum()))
        for (option, kept), received in zip(left.items(), [model, *stages.values()], strict=False)
    ]
    return Distribution(candidates, counts, float(-np.nansum(probs * np.log2(probs))))


def _best(scores: Shaped[np.ndarray, " vocabulary"], count: int) -> list[int]:
    values, tokens = largest(scores[None], count)
    return tokens[values > -math.inf].tolist()


class Branch(NamedTuple):
    """One path's extension by one token."""

    parent: int
    """The index, in the step before, of the branch that it extends. 0 at the first step."""
    path: list[int]
    log_prob: float
    """The last token's."""
    total: float
    """The sum along the path, which decides what is kept."""
    status: Status


class Tree:
    """Records a search, as its `on_choice`. A step lists the chosen branches, then the best pruned."""

    def __init__(self, pruned: int) -> None:
        self.pruned = pruned
        self.steps: list[list[Branch]] = []

    def __call__(self, rows: Rows, scores: Scores, choice: Choice) -> None:
        # The nth branch that was chosen at the last step is this step's nth row.
        before = self.steps[-1] if self.steps else [Branch(0, [], 0.0, 0.0, "kept")]
        scores = to_numpy(scores)
        totals = np.full_like(scores, -math.inf)
        for row, branch in enumerate(before):
            if branch.status == "kept":
                totals[row] = scores[row] + branch.total

        def extend(row: int, token: int, status: Status) -> Branch:
            path = [*before[row].path, token]
            return Branch(row, path, float(scores[row, token]), float(totals[row, token]), status)

        step, at_limit = [], rows.position + 1 == rows.requests[0].end
        parents = [0] if choice.parents is None else choice.parents.tolist()
        for row, token, total in zip(parents, choice.tokens.tolist(), choice.beam_scores, strict=True):
            if total > -math.inf:
                step.append(extend(row, token, "finished" if at_limit or token == EOS else "kept"))
                totals[row, token] = -math.inf  # which leaves the pruned ones
        misses = (divmod(index, scores.shape[1]) for index in _best(totals.ravel(), self.pruned))
        self.steps.append(step + [extend(row, token, "pruned") for row, token in misses])
