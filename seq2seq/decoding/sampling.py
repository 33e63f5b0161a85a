"""Strategies that draw. An input's random numbers depend on its seed and the position alone."""

import math
from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from seq2seq.decoding.beam import best_extensions, length_divisor
from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.search import BeamScores, Choice, Hypothesis, Request, Rows, Strategy, best_first
from seq2seq.decoding.truncation import MassCut
from seq2seq.kernels.topk import Scores, first_reaching, largest

Utility = Callable[[list[list[int]]], ArrayLike]
"""From outputs to a square matrix: how good each one (row) is if another (column) is the reference."""

_DRAWN_AHEAD = 64  # positions
_TRIES = 4


def _uniforms(requests: list[Request], stream: int, *shape: int) -> Float[Tensor, "requests *shape"]:
    """Numbers in (0, 1] from one of each request's own streams."""
    numbers = np.empty((len(requests), *shape), np.float32)
    for request, own in zip(requests, numbers, strict=True):
        np.random.default_rng([stream, request.seed % 2**64]).random(dtype=np.float32, out=own)
    return 1 - torch.from_numpy(numbers)


class Sample(Strategy):
    """Ancestral sampling, by the inverse of the cumulative distribution.

    A last top-p or typical cut is made by rejection: draw from all of p, and again where the cut would drop
    that token. Only a row that is down to its last try is sorted and cut. The distribution is the same.
    """

    def __init__(self, samples: int, cut: MassCut | None) -> None:
        self.samples, self.cut = samples, cut
        self.stream = -1
        self.ahead: Float[Tensor, "requests samples positions tries"] = torch.empty(0)

    def choose(self, scores: Scores, beam_scores: BeamScores, rows: Rows) -> Choice:
        parents = None
        if rows.width < self.samples:
            parents = torch.arange(len(scores), device=scores.device).repeat_interleave(self.samples)
            scores, beam_scores = scores[parents], beam_scores[parents]
        return Choice(self._draw(scores, self._next_uniforms(rows)).view(-1), beam_scores, parents)

    def keep(self, requests: Int[Tensor, " kept"]) -> None:
        self.ahead = self.ahead[requests]

    def _draw(self, scores: Scores, uniforms: Float[Tensor, "rows tries"]) -> Int[Tensor, "rows 1"]:
        if self.cut and uniforms.shape[1] == 1:
            return first_reaching(self.cut(scores).softmax(-1), uniforms)
        probs = scores.softmax(-1)
        tokens = first_reaching(probs, uniforms[:, :1])
        if self.cut and len(again := self.cut.drops(tokens, scores, probs).nonzero()[:, 0]):
            tokens[again] = self._draw(scores[again], uniforms[again, 1:])
        return tokens

    def _next_uniforms(self, rows: Rows) -> Float[Tensor, "rows tries"]:
        stream, offset = divmod(rows.position, _DRAWN_AHEAD)
        if stream != self.stream:
            self.ahead = _uniforms(rows.requests, stream, self.samples, _DRAWN_AHEAD, _TRIES)
            self.ahead, self.stream = self.ahead.to(rows.features.device), stream
        return self.ahead[:, :, offset].view(-1, _TRIES)


class MinimumBayesRisk(Sample):
    """The samples with the highest mean utility against all samples (Eikema and Aziz 2020)."""

    def __init__(self, config: DecodingConfig, cut: MassCut | None, utility: Utility) -> None:
        super().__init__(config.paths, cut)
        self.n_best, self.utility = config.n_best or 1, utility

    def results(self, finished: list[Hypothesis]) -> list[Hypothesis]:
        means = np.mean(np.asarray(self.utility([sample.tokens for sample in finished])), axis=1)
        # Duplicates count as references, but are listed once.
        distinct = {
            tuple(sample.tokens): sample._replace(score=mean)
            for sample, mean in zip(finished, means.tolist(), strict=True)
        }
        return best_first(list(distinct.values()))[: self.n_best]


class StochasticBeam(Strategy):
    """Draw `beam` sequences without replacement (Kool et al. 2019), and return the likeliest `samples`.

    A path's total is its log-probability perturbed by Gumbel noise. With T the parent's total,
    G_i = ln P(child i) + Gumbel and Z = max G_i, a child's total is -ln(e^-T - e^-Z + e^-G_i).
    """

    def __init__(self, config: DecodingConfig, requests: int, device: torch.device | str) -> None:
        self.config = config
        self.size = self.wanted = config.paths
        self.log_probs = torch.zeros(requests, 1, device=device)  # of each path, unperturbed

    def choose(self, scores: Scores, beam_scores: BeamScores, rows: Rows) -> Choice:
        log_probs = scores.log_softmax(-1).add_(self.log_probs.view(-1, 1))
        uniforms = _uniforms(rows.requests, rows.position, rows.width, scores.shape[1]).to(scores.device)
        perturbed = log_probs - uniforms.view_as(scores).log_().neg_().clamp_(min=1e-10).log_()
        # The map from G to a total keeps the order within a row, so only a row's best need it.
        children, tokens = largest(perturbed, self.size)
        parent = beam_scores[:, None]
        gap = parent - children + torch.log(-torch.expm1(children - children[:, :1]))
        child_scores = (parent - F.softplus(gap)).nan_to_num_(-math.inf, neginf=-math.inf)
        places, beam_scores, parents = best_extensions(child_scores, rows, self.size)
        tokens = tokens[parents, places]
        self.log_probs = log_probs[parents, tokens].view(len(rows.requests), -1)
        return Choice(tokens, beam_scores, parents)

    def keep(self, requests: Int[Tensor, " kept"]) -> None:
        self.log_probs = self.log_probs[requests]

    def results(self, finished: list[Hypothesis]) -> list[Hypothesis]:
        drawn = [
            path._replace(score=sum(path.log_probs) / length_divisor(self.config, len(path.log_probs)))
            for path in finished
        ]
        return best_first(drawn)[: self.config.samples or 1]
