"""Beam search."""

import math
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.search import BeamScores, Choice, Hypothesis, Rows, Strategy
from seq2seq.kernels.topk import Scores, largest
from seq2seq.tokens import EOS


def length_divisor(config: DecodingConfig, length: Any) -> Any:
    """1, |Y|^α, or ((5 + |Y|) / 6)^α (Wu et al. 2016). |Y| counts the new tokens and eos."""
    base = (5 + length) / 6 if config.length_penalty == "gnmt" else length
    return base ** float(config.length_alpha or 0)


def largest_divisor(config: DecodingConfig, length: Any, limit: Any) -> Any:
    """The most that a live path of this length can come to be divided by."""
    return length_divisor(config, limit if (config.length_alpha or 0) >= 0 else length + 1)


def best_extensions(
    beam_scores: Float[Tensor, "rows columns"], rows: Rows, size: int
) -> tuple[Int[Tensor, " new_rows"], Float[Tensor, " new_rows"], Int[Tensor, " new_rows"]]:
    """The columns, values and rows of each request's `size` highest beam scores, best first."""
    count, columns = beam_scores.shape
    values, places = largest(beam_scores.view(len(rows.requests), -1), size)
    first_rows = torch.arange(0, count, rows.width, device=beam_scores.device)[:, None]
    return (places % columns).view(-1), values.view(-1), (places // columns + first_rows).view(-1)


class Beam(Strategy):
    """Keep the best paths. A path that ends keeps its place, so the live beam narrows to nothing."""

    prefers_ended = True

    def __init__(self, config: DecodingConfig, rows: Rows, *, scores_only_fall: bool) -> None:
        self.config, self.size, self.wanted = config, config.paths, config.n_best or 1
        self.scores_only_fall = scores_only_fall
        self.ranks = torch.arange(self.size, device=rows.features.device)
        self.places = self.ranks.new_full((len(rows.requests), 1), self.size)
        """For each request, those that no ended path has taken."""

    def choose(self, scores: Scores, beam_scores: BeamScores, rows: Rows) -> Choice:
        most = int(self.places.max()) if scores.is_cpu else self.size  # a GPU is not asked
        tokens, beam_scores, parents = best_extensions(scores + beam_scores[:, None], rows, most)
        by_request = beam_scores.view(len(self.places), -1)
        by_request.masked_fill_(self.ranks[: by_request.shape[1]] >= self.places, -math.inf)
        return self._counted(Choice(tokens, beam_scores, parents))

    def _counted(self, choice: Choice) -> Choice:
        ended = (choice.tokens == EOS) & (choice.beam_scores > -math.inf)
        self.places = self.places - ended.view(len(self.places), -1).sum(1, keepdim=True)
        return choice

    def keep(self, requests: Int[Tensor, " kept"]) -> None:
        self.places = self.places[requests]

    def scores(self, beam_scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        return beam_scores / length_divisor(self.config, lengths)

    def bounds(self, beam_scores: np.ndarray, lengths: np.ndarray, limits: np.ndarray) -> np.ndarray:
        if not self.scores_only_fall:
            return np.full_like(beam_scores, math.inf)
        return beam_scores / largest_divisor(self.config, lengths, limits)

    def results(self, finished: list[Hypothesis]) -> list[Hypothesis]:
        return finished
