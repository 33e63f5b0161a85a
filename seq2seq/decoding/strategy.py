"""What the search loop asks of a strategy, and the simplest one."""

from typing import NamedTuple

from jaxtyping import Float, Int
from torch import Tensor

from seq2seq.decoding.ranking import Scores, argmax
from seq2seq.decoding.records import Hypothesis, Job
from seq2seq.decoding.rows import Rows

Totals = Float[Tensor, " rows"]
"""What a strategy has accumulated along each row's path: 0 at the start, -inf in a row that is not live."""


class Choice(NamedTuple):
    tokens: Int[Tensor, " new_rows"]
    totals: Float[Tensor, " new_rows"]
    parents: Int[Tensor, " new_rows"] | None = None
    """The row that each token extends. None if each extends its own."""


class Strategy:
    def choose(self, scores: Scores, totals: Totals, rows: Rows) -> Choice:
        """The next rows, the same number for each job."""
        raise NotImplementedError

    def score(self, total: float, log_probs: list[float]) -> float:
        """The score of a finished path."""
        return sum(log_probs)

    def is_settled(self, job: Job, best_live_total: float, length: int) -> bool:
        """Whether a job's results can no longer change, though it has live paths of this length."""
        return False

    def results(self, job: Job) -> list[Hypothesis]:
        return best_first(job.finished)


def best_first(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    return sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)


class Greedy(Strategy):
    """Take the best token. Under the degeneration penalty, this is contrastive search."""

    def choose(self, scores: Scores, totals: Totals, rows: Rows) -> Choice:
        return Choice(argmax(scores), totals)
