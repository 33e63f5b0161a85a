"""Logits processors that cut off the tail of the next-token distribution p.

Each judges by the renormalised distribution and leaves the scores that it keeps as they were. Each keeps at
least one token, and tokens that tie with the last one kept.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from seq2seq.kernels.topk import (
    Column,
    Scores,
    argmax,
    argsort,
    first_reaching,
    keep_at_least,
    kth_largest,
)


def top_k(scores: Scores, k: int) -> Scores:
    """Keep the k most probable tokens (Fan et al. 2018)."""
    if k == 1:  # break a tie as greedy search does
        best = argmax(scores)[:, None]
        return torch.full_like(scores, -math.inf).scatter_(1, best, scores.gather(1, best))
    return scores if k >= scores.shape[1] else keep_at_least(kth_largest(scores, k), scores, scores)


def min_p(scores: Scores, share: float) -> Scores:
    """Keep p ≥ share · max p (Nguyen et al. 2024)."""
    return keep_at_least(scores.amax(-1, keepdim=True) + math.log(share), scores, scores)


def epsilon(scores: Scores, least: float) -> Scores:
    """Keep p ≥ ε (Hewitt et al. 2022)."""
    probs = scores.softmax(-1)
    return keep_at_least(probs.amax(-1, keepdim=True).clamp_(max=least), probs, scores)


def eta(scores: Scores, least: float) -> Scores:
    """Keep p ≥ min(ε, √ε · e^-H), with the entropy H in nats (Hewitt et al. 2022)."""
    # ln p and the scores differ by a constant, so ln p ≥ ln √ε - H where score ≥ ln √ε + E[score].
    probs = scores.softmax(-1)
    best = scores.amax(-1, keepdim=True)
    fixed_floor = best + (least / probs.amax(-1, keepdim=True)).log_().clamp_(max=0)
    adaptive_floor = _mean_score(scores, probs) + math.log(least) / 2
    return keep_at_least(fixed_floor.minimum(adaptive_floor), scores, scores)


def _mean_score(scores: Scores, probs: Scores) -> Column:
    return (probs * scores).nansum(-1, keepdim=True)  # 0 · inf is NaN, and counts as 0


@dataclass(frozen=True)
class MassCut:
    """Keep the fewest tokens that hold `mass`, taking them in order of priority."""

    mass: float
    priority: Callable[[Scores, Scores], Scores]
    """From the scores and their probabilities."""

    def __call__(self, scores: Scores) -> Scores:
        probs = scores.softmax(-1)
        priority = self.priority(scores, probs)
        order = argsort(-priority)
        last = first_reaching(probs.gather(1, order), probs.new_full((len(probs), 1), max(self.mass, 1e-30)))
        return keep_at_least(priority.gather(1, order.gather(1, last)), priority, scores)

    def drops(self, tokens: Int[Tensor, "rows 1"], scores: Scores, probs: Scores) -> Bool[Tensor, " rows"]:
        """Whether better tokens already hold the mass, which takes no sorting to tell."""
        priority = self.priority(scores, probs)
        better = torch.gt(priority, priority.gather(1, tokens), out=torch.empty_like(probs))
        return better.mul_(probs).sum(-1) >= self.mass


def top_p(mass: float) -> MassCut:
    """The most probable tokens first (Holtzman et al. 2020)."""
    return MassCut(mass, lambda scores, probs: scores)


def typical(mass: float) -> MassCut:
    """Tokens of least |-ln p - H| first, which is |score - E[score]| (Meister et al. 2023)."""
    return MassCut(mass, lambda scores, probs: (scores - _mean_score(scores, probs)).abs_().neg_())
