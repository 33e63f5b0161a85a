"""What the search loop asks of a strategy, and the simplest one."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from torch import Tensor

from seq2seq.decoding.ranking import Scores, argmax
from seq2seq.decoding.records import Hypothesis
from seq2seq.decoding.rows import Rows

Totals = Float[Tensor, " rows"]
"""What a strategy has accumulated along each row's path: 0 at the start, -inf in a row that is not live."""


class Choice(NamedTuple):
    tokens: Int[Tensor, " new_rows"]
    totals: Float[Tensor, " new_rows"]
    parents: Int[Tensor, " new_rows"] | None = None
    """The row that each token extends. None if each extends its own."""


class Strategy:
    wanted: float = math.inf
    """How many of a job's best finished paths are its results."""
    prefers_ended = False
    """Whether paths that the length limit cut come after all that ended."""

    def choose(self, scores: Scores, totals: Totals, rows: Rows) -> Choice:
        """The next rows, the same number for each job."""
        raise NotImplementedError

    def keep(self, jobs: Int[Tensor, " kept"]) -> None:
        """Only the jobs at these places go on."""

    def scores(self, totals: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """What finished paths are ranked by."""
        return totals

    def bounds(self, totals: np.ndarray, lengths: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """The best score that each live path could still finish with. No total exceeds its parent's."""
        return totals

    def results(self, finished: list[Hypothesis]) -> list[Hypothesis]:
        """A job's outputs. By default, its finished paths ranked by their log-probability."""
        return best_first([path._replace(score=sum(path.log_probs)) for path in finished])


def best_first(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    return sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)


class Greedy(Strategy):
    """Take the best token. Under the degeneration penalty, this is contrastive search."""

    def choose(self, scores: Scores, totals: Totals, rows: Rows) -> Choice:
        return Choice(argmax(scores), totals)
