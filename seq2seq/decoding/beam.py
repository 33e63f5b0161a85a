"""Beam search."""

import math
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.ranking import Scores, largest
from seq2seq.decoding.records import Hypothesis
from seq2seq.decoding.rows import Rows
from seq2seq.decoding.strategy import Choice, Strategy, Totals
from seq2seq.tokens import EOS


def length_divisor(config: DecodingConfig, length: Any) -> Any:
    """1, |Y|^α, or ((5 + |Y|) / 6)^α (Wu et al. 2016). |Y| counts the new tokens and eos."""
    base = (5 + length) / 6 if config.length_penalty == "gnmt" else length
    return base ** float(config.length_alpha or 0)


def largest_divisor(config: DecodingConfig, length: Any, limit: Any) -> Any:
    """The most that a live path of this length can come to be divided by."""
    return length_divisor(config, limit if (config.length_alpha or 0) >= 0 else length + 1)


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

    prefers_ended = True

    def __init__(self, config: DecodingConfig, rows: Rows, *, totals_only_fall: bool) -> None:
        self.config, self.size, self.wanted = config, config.paths, config.n_best or 1
        self.totals_only_fall = totals_only_fall
        self.ranks = torch.arange(self.size, device=rows.features.device)
        self.places = self.ranks.new_full((len(rows.jobs), 1), self.size)
        """For each job, those that no ended path has taken."""

    def choose(self, scores: Scores, totals: Totals, rows: Rows) -> Choice:
        most = int(self.places.max()) if scores.is_cpu else self.size  # a GPU is not asked
        tokens, totals, parents = best_extensions(scores + totals[:, None], rows, most)
        by_job = totals.view(len(self.places), -1)
        by_job.masked_fill_(self.ranks[: by_job.shape[1]] >= self.places, -math.inf)
        return self._counted(Choice(tokens, totals, parents))

    def _counted(self, choice: Choice) -> Choice:
        ended = (choice.tokens == EOS) & (choice.totals > -math.inf)
        self.places = self.places - ended.view(len(self.places), -1).sum(1, keepdim=True)
        return choice

    def keep(self, jobs: Int[Tensor, " kept"]) -> None:
        self.places = self.places[jobs]

    def scores(self, totals: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        return totals / length_divisor(self.config, lengths)

    def bounds(self, totals: np.ndarray, lengths: np.ndarray, limits: np.ndarray) -> np.ndarray:
        if not self.totals_only_fall:
            return np.full_like(totals, math.inf)
        return totals / largest_divisor(self.config, lengths, limits)

    def results(self, finished: list[Hypothesis]) -> list[Hypothesis]:
        return finished
