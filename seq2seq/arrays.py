"""Lets one search run on NumPy's arrays, as it does on a CPU, and on PyTorch's, as it does on a GPU.

The two libraries spell most operations alike, so `xp = namespace(x)` serves for both. The rest are here.
Nothing here imports torch, which an exported model does without.
"""

import sys
from typing import Annotated as Shaped
from typing import Any

import numpy as np

__all__ = ["Shaped"]  # a shape in a signature, as with jaxtyping, which is slow to import

Array = Any
Device = Any
"""One of torch's devices, or None for NumPy."""

Scores = Shaped[Array, "rows vocabulary"]
Column = Shaped[Array, "rows 1"]


def is_numpy(x: Array) -> bool:
    return isinstance(x, np.ndarray)


def namespace(x: Array) -> Any:
    return np if isinstance(x, np.ndarray) else sys.modules["torch"]


def on_device(values: Any, device: Device, dtype: Any = np.int64) -> Array:
    """A new array. Sending it to a GPU does not wait for the work that is queued there."""
    values = np.asarray(values, dtype)
    return values if device is None else sys.modules["torch"].from_numpy(values).to(device, non_blocking=True)


def beside(x: Array, values: Any, dtype: Any = np.int64) -> Array:
    """A new array of the same library as x, on the same device."""
    return on_device(values, None if is_numpy(x) else x.device, dtype)


def to_numpy(x: Array) -> np.ndarray:
    """The one place where a search waits for a GPU."""
    return x if isinstance(x, np.ndarray) else x.cpu().numpy()


def copy(x: Array) -> Array:
    return x.copy() if is_numpy(x) else x.clone()


def row_numbers(x: Array) -> Shaped[Array, " rows"]:
    return namespace(x).arange(len(x), device=x.device)


def take_along(x: Array, columns: Shaped[Array, "rows k"]) -> Shaped[Array, "rows k"]:
    return x[row_numbers(x)[:, None], columns]


def put_along_(x: Array, columns: Shaped[Array, "rows k"], values: Any) -> Array:
    x[row_numbers(x)[:, None], columns] = values
    return x


def row_max(x: Array) -> Shaped[Array, "*rows 1"]:
    return x.max(-1, keepdims=True) if is_numpy(x) else x.amax(-1, keepdim=True)


def softmax(x: Array) -> Array:
    if not is_numpy(x):
        return x.softmax(-1)
    probs = x - row_max(x)
    np.exp(probs, out=probs)
    probs *= 1 / probs.sum(-1, keepdims=True)
    return probs


def log_softmax(x: Array) -> Array:
    if not is_numpy(x):
        return x.log_softmax(-1)
    shifted = x - row_max(x)
    shifted -= np.log(np.exp(shifted).sum(-1, keepdims=True))
    return shifted


def unit_vectors(x: Array) -> Array:
    return x / ((x * x).sum(-1)[..., None] ** 0.5).clip(min=1e-12)
