"""Fast ways to pick from rows as long as the vocabulary.

On a CPU, a sort, a partition or a cumulative sum of whole rows would cost as much as the model. These
functions keep to NumPy's SIMD routines there, or first narrow a row to one block.
"""

import math

import numpy as np

from seq2seq.arrays import Array, Column, Scores, Shaped, is_numpy, namespace, take_along

_FLOAT = np.finfo(np.float32)
_SPARE_BITS = 2**29 - 1  # a float64 has 29 more bits of mantissa than a float32
_BLOCK = 64
_SHORT_ROW = 512
_MOST_PASSES = 16  # of argmax, which is some thirty times as fast as argpartition


def argsort(scores: Scores) -> Shaped[Array, "rows vocabulary"]:
    """Sorting bare values is far quicker, so each column's number rides in a double's spare low bits."""
    if not is_numpy(scores):
        return scores.argsort(-1)
    tagged = scores.clip(_FLOAT.min, _FLOAT.max).astype(np.float64).view(np.int64)
    tagged |= np.arange(scores.shape[1])
    tagged.view(np.float64).sort()
    return tagged & _SPARE_BITS


def kth_largest(scores: Scores, k: int) -> Column:
    return np.partition(scores, -k)[:, -k, None] if is_numpy(scores) else scores.topk(k).values[:, -1:]


def largest(scores: Scores, k: int) -> tuple[Shaped[Array, "rows k"], Shaped[Array, "rows k"]]:
    """Each row's k largest values, best first, and their columns."""
    rows, size = scores.shape
    k = min(k, size)
    if not is_numpy(scores):
        return scores.topk(k)
    if size <= _SHORT_ROW:
        columns = (-scores).argsort(kind="stable")[:, :k]
        return take_along(scores, columns), columns
    if k <= _MOST_PASSES:
        flat, starts = scores.reshape(-1), np.arange(0, rows * size, size)
        table, places, values = flat.reshape(rows, size), np.empty((k, rows), int), np.empty((k, rows), "f")
        for rank in range(k):
            places[rank] = best = table.argmax(1) + starts
            values[rank] = flat[best]
            flat[best] = -math.inf
        flat[places[::-1]] = values[::-1]
        if values[-1].min() > -math.inf:  # or else a column may have come up twice
            return values.T, (places - starts).T
    candidates = scores.argpartition(-k)[:, -k:]
    columns = take_along(candidates, (-take_along(scores, candidates)).argsort(kind="stable"))
    return take_along(scores, columns), columns


def first_reaching(weights: Scores, mass: Column) -> Column:
    """Where each row's running sum first reaches a positive mass, or its total. Never at a zero weight."""
    size = weights.shape[1]
    if size <= _SHORT_ROW or not is_numpy(weights):
        return _first_reaching(weights.cumsum(-1), mass)
    sums = np.add.reduceat(weights, np.arange(0, size, _BLOCK), 1)
    running = sums.cumsum(-1)
    block = _first_reaching(running, mass)
    columns = block * _BLOCK + np.arange(_BLOCK)
    inside = take_along(weights, np.minimum(columns, size - 1)) * (columns < size)
    rest = np.maximum(mass - take_along(running - sums, block), _FLOAT.tiny)
    return columns[:, :1] + _first_reaching(inside.cumsum(-1), rest)


def _first_reaching(running: Scores, mass: Column) -> Column:
    return (running < namespace(running).minimum(mass, running[:, -1:])).sum(-1)[:, None]


def keep_at_least(floor: Column, measure: Scores, scores: Scores) -> Scores:
    """The scores where `measure` reaches the floor, and -inf elsewhere."""
    return namespace(scores).where(measure >= floor, scores, -math.inf)
