"""The stepper: all that decoding knows of a model, whether PyTorch or ONNX Runtime runs it."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from seq2seq.arrays import Array, Scores, Shaped

Indices = Shaped[Array, " indices"]

ON_PAUSE: ContextVar[Callable[[], None] | None] = ContextVar("on_pause", default=None)


def pause() -> None:
    """Mark a point in long work where a server may turn to another request, or drop this one."""
    if on_pause := ON_PAUSE.get():
        on_pause()


class Packing(NamedTuple):
    """Where the rows lie in the grid of `inputs * width` places, when some inputs have fewer than others.

    Only attention needs the grid. The rest of a step is spared the paths that have ended or been pruned.
    """

    places: Shaped[Array, " rows"]
    rows: Shaped[Array, " places"]
    """The row at each place. A spare place has row 0."""

    @staticmethod
    def of(counts: np.ndarray) -> "Packing | None":
        """From each input's number of rows. None if they fill the grid."""
        is_taken = np.arange(counts.max()) < counts[:, None]
        places = np.flatnonzero(is_taken)
        if len(places) == is_taken.size:
            return None
        rows = np.zeros(is_taken.size, np.int64)
        rows[places] = np.arange(len(places))
        return Packing(places, rows)


def parent_places(parents: Indices, before: Packing | None, after: Packing | None) -> Indices:
    """For each place of the new grid, the place in the old one that it goes on from."""
    places = before.places[parents] if before else parents
    return places[after.rows] if after else places


class State(Protocol):
    """What a model remembers of each row. A value: stepping and selecting make new ones."""

    def select(self, rows: Indices, inputs: Indices | None = None, packing: Packing | None = None) -> Self:
        """Reorder, repeat or drop rows. When whole inputs are dropped, `inputs` lists those that stay."""
        ...


class Step(NamedTuple):
    features: Shaped[Array, "rows features"]
    state: State
    attention: Shaped[Array, "places heads source"] | None = None


class Stepper(Protocol):
    """A model bound to a batch of inputs. Its arrays are all NumPy's or all PyTorch's.

    The inputs are decoded in `rows = inputs * width` rows, and row r belongs to input r // width, unless a
    `Packing` says otherwise. The width (beams, samples, look-ahead candidates) may change at any `select`.
    The grid lets an input's rows share one copy of the encoder's memory.
    """

    def start(self) -> State:
        """The state before sos, with one row for each input."""
        ...

    def step(self, tokens: Shaped[Array, " rows"], state: Any) -> Step:
        """Feed each row a token. The vocabulary is not scored, so looking ahead is cheap."""
        ...

    def scores(self, features: Shaped[Array, "rows features"]) -> Scores:
        """Next-token log-probabilities, in a new float32 array that the caller may overwrite."""
        ...

    def embed(self, tokens: Shaped[Array, "*shape"]) -> Shaped[Array, "*shape embedding"]:
        """The tokens' rows of E."""
        ...


class OnNumpy:
    """A stepper of PyTorch's tensors on the CPU, as one of NumPy's arrays. Nothing is copied."""

    def __init__(self, stepper: Stepper) -> None:
        self.stepper, self.start = stepper, stepper.start
        self.tensor = sys.modules["torch"].from_numpy

    def step(self, tokens: np.ndarray, state: Any) -> Step:
        features, state, attention = self.stepper.step(self.tensor(tokens), state)
        return Step(features.numpy(), state, None if attention is None else attention.numpy())

    def scores(self, features: np.ndarray) -> np.ndarray:
        return self.stepper.scores(self.tensor(features)).numpy()

    def embed(self, tokens: np.ndarray) -> np.ndarray:
        return self.stepper.embed(self.tensor(tokens)).numpy()
