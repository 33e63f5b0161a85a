"""Fast ways to pick from rows as long as the vocabulary.

On a CPU, torch's argmax, sort, topk, cumsum and masked_fill take one element at a time and would cost as
much as the model. These functions use NumPy's SIMD routines there, or first narrow a row to a few blocks.
"""

import math

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional as F

Scores = Float[Tensor, "rows vocabulary"]
Column = Float[Tensor, "rows 1"]

_FLOAT = torch.finfo(torch.float32)
_SPARE_BITS = 2**29 - 1  # a float64 has 29 more bits of mantissa than a float32
_BLOCK = 64
_FEW_ELEMENTS = 32_768  # below this, the extra calls of a blockwise search cost more than they save


def argmax(scores: Scores) -> Int[Tensor, " rows"]:
    return torch.from_numpy(scores.numpy().argmax(-1)) if scores.is_cpu else scores.argmax(-1)


def argsort(scores: Scores) -> Int[Tensor, "rows vocabulary"]:
    """Sorting bare values is far quicker, so each column's number rides in a double's spare low bits."""
    if not scores.is_cpu:
        return scores.argsort(-1)
    tagged = scores.numpy().clip(_FLOAT.min, _FLOAT.max).astype(np.float64).view(np.int64)
    tagged |= np.arange(scores.shape[1])
    tagged.view(np.float64).sort()
    return torch.from_numpy(tagged).bitwise_and_(_SPARE_BITS)


def kth_largest(scores: Scores, k: int) -> Column:
    if scores.is_cpu:
        return torch.from_numpy(np.partition(scores.numpy(), -k)[:, -k, None])
    return scores.topk(k).values[:, -1:]


def largest(scores: Scores, k: int) -> tuple[Float[Tensor, "rows k"], Int[Tensor, "rows k"]]:
    """Like topk. The k largest lie in the k groups with the largest maxima, so only those are searched."""
    rows, size = scores.shape
    # Group g is the columns g, g + groups, ..., and the groups fill whole blocks, so the maxima vectorise.
    groups = (math.isqrt(size * k) // _BLOCK + 1) * _BLOCK
    depth = size // groups
    if depth < 8 or not scores.is_cpu:
        return scores.topk(min(k, size))
    grouped = depth * groups
    winners = scores[:, :grouped].view(rows, depth, groups).amax(1).topk(k, sorted=False).indices
    columns = (winners[:, :, None] + torch.arange(0, grouped, groups)).view(rows, -1)
    if grouped < size:
        columns = torch.cat([columns, torch.arange(grouped, size).expand(rows, -1)], dim=1)
    values, places = scores.gather(1, columns).topk(k)
    return values, columns.gather(1, places)


def first_reaching(weights: Scores, mass: Column) -> Int[Tensor, "rows 1"]:
    """Where each row's running sum first reaches a positive mass, or its total. Never at a zero weight."""
    rows, size = weights.shape
    if rows * size <= _FEW_ELEMENTS or size <= _BLOCK:
        running = weights.cumsum(-1)
        return torch.searchsorted(running, mass.minimum(running[:, -1:]))
    blocks = (F.pad(weights, (0, -size % _BLOCK)) if size % _BLOCK else weights).view(rows, -1, _BLOCK)
    running = F.pad(blocks.sum(-1).cumsum(-1), (1, 0))
    block = torch.searchsorted(running, mass.minimum(running[:, -1:])) - 1
    inside = blocks.gather(1, block[:, :, None].expand(rows, 1, _BLOCK)).view(rows, _BLOCK)
    return block * _BLOCK + first_reaching(inside, mass - running.gather(1, block))


def keep_at_least(floor: Column, measure: Scores, scores: Scores) -> Scores:
    """The scores where `measure` reaches the floor, and -inf elsewhere."""
    margin = measure - floor.clamp(min=_FLOAT.min)  # a finite floor, since inf - inf is NaN
    return torch.threshold_(margin, -_FLOAT.tiny, -math.inf).clamp_(max=0).add_(scores)
