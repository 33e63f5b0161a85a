"""Logits processors that cut off the tail of the next-token distribution p.

Each judges by the renormalised distribution and leaves the scores that it keeps as they were. Each keeps at
least one token, and tokens that tie with the last one kept.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from seq2seq.arrays import Array, Column, Scores, Shaped, namespace, put_along_, row_max, softmax, take_along
from seq2seq.kernels.topk import argsort, first_reaching, keep_at_least, kth_largest


def top_k(scores: Scores, k: int) -> Scores:
    """Keep the k most probable tokens (Fan et al. 2018)."""
    if k == 1:  # break a tie as greedy search does
        best = scores.argmax(-1)[:, None]
        return put_along_(namespace(scores).full_like(scores, -math.inf), best, take_along(scores, best))
    return scores if k >= scores.shape[1] else keep_at_least(kth_largest(scores, k), scores, scores)


def min_p(scores: Scores, share: float) -> Scores:
    """Keep p ≥ share · max p (Nguyen et al. 2024)."""
    return keep_at_least(row_max(scores) + math.log(share), scores, scores)


def epsilon(scores: Scores, least: float) -> Scores:
    """Keep p ≥ ε (Hewitt et al. 2022)."""
    probs = softmax(scores)
    return keep_at_least(row_max(probs).clip(max=least), probs, scores)


def eta(scores: Scores, least: float) -> Scores:
    """Keep p ≥ min(ε, √ε · e^-H), with the entropy H in nats (Hewitt et al. 2022)."""
    # ln p and the scores differ by a constant, so ln p ≥ ln √ε - H where score ≥ ln √ε + E[score].
    xp, probs = namespace(scores), softmax(scores)
    fixed_floor = row_max(scores) + xp.log(least / row_max(probs)).clip(max=0)
    adaptive_floor = _mean_score(scores, probs) + math.log(least) / 2
    return keep_at_least(xp.minimum(fixed_floor, adaptive_floor), scores, scores)


def _mean_score(scores: Scores, probs: Scores) -> Column:
    return (probs * scores.clip(min=-1e30)).sum(-1)[:, None]  # finite, since 0 · inf is NaN


@dataclass(frozen=True)
class MassCut:
    """Keep the fewest tokens that hold `mass`, taking them in order of priority."""

    mass: float
    priority: Callable[[Scores, Scores], Scores]
    """From the scores and their probabilities."""

    def __call__(self, scores: Scores) -> Scores:
        probs = softmax(scores)
        priority = self.priority(scores, probs)
        order = argsort(-priority)
        mass = namespace(probs).full_like(probs[:, :1], max(self.mass, 1e-30))
        last = take_along(order, first_reaching(take_along(probs, order), mass))
        return keep_at_least(take_along(priority, last), priority, scores)

    def drops(self, tokens: Column, scores: Scores, probs: Scores) -> Shaped[Array, " rows"]:
        """Whether better tokens already hold the mass, which takes no sorting to tell."""
        priority = self.priority(scores, probs)
        return (probs * (priority > take_along(priority, tokens))).sum(-1) >= self.mass


def top_p(mass: float) -> MassCut:
    """The most probable tokens first (Holtzman et al. 2020)."""
    return MassCut(mass, lambda scores, probs: scores)


def typical(mass: float) -> MassCut:
    """Tokens of least |-ln p - H| first, which is |score - E[score]| (Meister et al. 2023)."""
    return MassCut(mass, lambda scores, probs: -abs(scores - _mean_score(scores, probs)))
