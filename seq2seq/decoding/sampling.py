"""Strategies that draw. An input's random numbers depend on its seed and the position alone."""

import math
from collections.abc import Callable

import numpy as np

from seq2seq.arrays import Array, Column, Scores, Shaped, beside, is_numpy, log_softmax, namespace, softmax
from seq2seq.decoding.beam import best_extensions, length_divisor
from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.search import BeamScores, Choice, Hypothesis, Rows, Strategy, best_first
from seq2seq.decoding.truncation import MassCut
from seq2seq.kernels.topk import first_reaching, largest
from seq2seq.stepper import Indices

Utility = Callable[[list[list[int]]], Array]
"""From outputs to a square matrix: how good each one (row) is if another (column) is the reference."""

_DRAWN_AHEAD = 64  # positions
_TRIES = 4


def _uniforms(rows: Rows, stream: int, *shape: int) -> Shaped[Array, "requests *shape"]:
    """Numbers in (0, 1] from one of each request's own streams."""
    numbers = np.empty((len(rows.requests), *shape), np.float32)
    for request, own in zip(rows.requests, numbers, strict=True):
        np.random.default_rng([stream, request.seed % 2**64]).random(dtype=np.float32, out=own)
    return beside(rows.features, 1 - numbers, np.float32)


class Sample(Strategy):
    """Ancestral sampling, by the inverse of the cumulative distribution.

    A last top-p or typical cut is made by rejection: draw from all of p, and again where the cut would drop
    that token. Only a row that is down to its last try is sorted and cut. The distribution is the same.
    A GPU sorts every row at once, since to ask which must draw again would make it wait.
    """

    def __init__(self, samples: int, cut: MassCut | None) -> None:
        self.samples, self.cut = samples, cut
        self.stream = -1
        self.ahead: Shaped[Array, "requests samples positions tries"] = np.empty(0)

    def choose(self, scores: Scores, beam_scores: BeamScores, rows: Rows) -> Choice:
        parents = None
        if rows.width < self.samples:
            parents = beside(scores, np.arange(len(scores)).repeat(self.samples))
            scores, beam_scores = scores[parents], beam_scores[parents]
        return Choice(self._draw(scores, self._next_uniforms(rows)).reshape(-1), beam_scores, parents)

    def keep(self, requests: Indices) -> None:
        self.ahead = self.ahead[requests]

    def _draw(self, scores: Scores, uniforms: Shaped[Array, "rows tries"]) -> Column:
        if self.cut and (uniforms.shape[1] == 1 or not is_numpy(scores)):
            return first_reaching(softmax(self.cut(scores)), uniforms[:, :1])
        probs = softmax(scores)
        tokens = first_reaching(probs, uniforms[:, :1])
        if self.cut and len(again := self.cut.drops(tokens, scores, probs).nonzero()[0]):
            tokens[again] = self._draw(scores[again], uniforms[again, 1:])
        return tokens

    def _next_uniforms(self, rows: Rows) -> Shaped[Array, "rows tries"]:
        stream, offset = divmod(rows.position, _DRAWN_AHEAD)
        if stream != self.stream:
            self.ahead, self.stream = _uniforms(rows, stream, self.samples, _DRAWN_AHEAD, _TRIES), stream
        return self.ahead[:, :, offset].reshape(-1, _TRIES)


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

    def __init__(self, config: DecodingConfig, rows: Rows) -> None:
        self.config = config
        self.size = self.wanted = config.paths
        self.log_probs = beside(
            rows.features, [[0]] * len(rows.requests), np.float32
        )  # of each path, unperturbed

    def choose(self, scores: Scores, beam_scores: BeamScores, rows: Rows) -> Choice:
        xp, log_probs = namespace(scores), log_softmax(scores) + self.log_probs.reshape(-1, 1)
        uniforms = _uniforms(rows, rows.position, rows.width, scores.shape[1]).reshape(scores.shape)
        perturbed = log_probs - xp.log((-xp.log(uniforms)).clip(min=1e-10))
        # The map from G to a total keeps the order within a row, so only a row's best need it.
        children, tokens = largest(perturbed, self.size)
        parent = beam_scores[:, None]
        gap = parent - children + xp.log(-xp.expm1(children - children[:, :1]))
        child_scores = parent - xp.logaddexp(gap, xp.zeros_like(gap))
        child_scores = xp.nan_to_num(child_scores, nan=-math.inf, neginf=-math.inf)
        places, beam_scores, parents = best_extensions(child_scores, rows, self.size)
        tokens = tokens[parents, places]
        self.log_probs = log_probs[parents, tokens].reshape(len(rows.requests), -1)
        return Choice(tokens, beam_scores, parents)

    def keep(self, requests: Indices) -> None:
        self.log_probs = self.log_probs[requests]

    def results(self, finished: list[Hypothesis]) -> list[Hypothesis]:
        drawn = [
            path._replace(score=sum(path.log_probs) / length_divisor(self.config, len(path.log_probs)))
            for path in finished
        ]
        return best_first(drawn)[: self.config.samples or 1]
