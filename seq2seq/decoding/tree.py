"""Watches the beam search of one input, and keeps the tree that it grows."""

import math
from typing import Literal, NamedTuple

from seq2seq.decoding.ranking import Scores
from seq2seq.decoding.rows import Rows
from seq2seq.decoding.strategy import Choice
from seq2seq.tokens import EOS

Fate = Literal["kept", "pruned", "finished"]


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
        totals = (
            scores + scores.new_tensor([self._live.get(r, -math.inf) for r in range(len(scores))])[:, None]
        )
        parents = [0] if choice.parents is None else choice.parents.tolist()
        picks = zip(parents, choice.tokens.tolist(), choice.totals.tolist(), strict=True)
        chosen = [(row, token) for row, token, total in picks if total > -math.inf]
        values, places = totals.view(-1).topk(min(len(chosen) + self.misses, totals.numel()))
        best = [divmod(place, scores.shape[1]) for place in places[values > -math.inf].tolist()]
        missed = [pair for pair in best if pair not in chosen][: self.misses]

        def branch(row: int, token: int, fate: Fate) -> Branch:
            return Branch(row, token, float(scores[row, token]), float(totals[row, token]), fate)

        at_limit = rows.position + 1 == rows.jobs[0].end
        step = [
            branch(row, token, "finished" if at_limit or token == EOS else "kept") for row, token in chosen
        ]
        self._live = {place: own.total for place, own in enumerate(step) if own.fate == "kept"}
        self.steps.append(step + [branch(row, token, "pruned") for row, token in missed])
