"""Beam search."""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor

from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.ranking import Scores, largest
from seq2seq.decoding.records import Hypothesis, Job
from seq2seq.decoding.rows import Rows
from seq2seq.decoding.strategy import Choice, Strategy, Totals


def length_divisor(config: DecodingConfig, length: int) -> float:
    """1, |Y|^α, or ((5 + |Y|) / 6)^α (Wu et al. 2016). |Y| counts the new tokens and eos."""
    base = (5 + length) / 6 if config.length_penalty == "gnmt" else length
    return base ** (config.length_alpha or 0.0)


def largest_divisor(config: DecodingConfig, job: Job, length: int) -> float:
    """The most that a live path of this length can come to be divided by, whatever the sign of α."""
    return max(length_divisor(config, length + 1), length_divisor(config, job.end - job.start))


def best_extensions(
    totals: Float[Tensor, "rows columns"], rows: Rows, size: int
) -> tuple[Int[Tensor, " new_rows"], Float[Tensor, " new_rows"], Int[Tensor, " new_rows"]]:
    """The columns, values and rows of each job's `size` highest totals, best first."""
    count, columns = totals.shape
    values, places = largest(totals.view(len(rows.jobs), -1), size)
    first_rows = torch.arange(0, count, rows.width, device=totals.device)[:, None]
    return (places % columns).view(-1), values.view(-1), (places // columns + first_rows).view(-1)


class Beam(Strategy):
    """Keep the best paths. A path that ends keeps its place, so the live beam narrows to nothing."""

    def __init__(self, config: DecodingConfig, *, totals_only_fall: bool) -> None:
        self.config, self.size, self.n_best = config, config.paths, config.n_best or 1
        self.totals_only_fall = totals_only_fall

    def choose(self, scores: Scores, totals: Totals, rows: Rows) -> Choice:
        places = [self.size - len(job.finished) for job in rows.jobs]
        most = max(places)
        tokens, totals, parents = best_extensions(scores + totals[:, None], rows, most)
        if min(places) < most:
            by_job = totals.view(len(places), -1)
            ranks = torch.arange(by_job.shape[1], device=totals.device)
            by_job.masked_fill_(ranks >= tokens.new_tensor(places)[:, None], -math.inf)
        return Choice(tokens, totals, parents)

    def score(self, total: float, log_probs: list[float]) -> float:
        return total / length_divisor(self.config, len(log_probs))

    def is_settled(self, job: Job, best_live_total: float, length: int) -> bool:
        if not self.totals_only_fall:
            return False
        bound = best_live_total / largest_divisor(self.config, job, length)
        return sum(path.score >= bound for path in job.finished) >= self.n_best

    def results(self, job: Job) -> list[Hypothesis]:
        """Paths that the length limit cut come after all that ended."""
        return sorted(job.finished, key=lambda path: (not path.ended, -path.score))[: self.n_best]
