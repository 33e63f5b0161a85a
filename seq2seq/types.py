"""The records that layers hand to each other: a batch for training, and a stepper for decoding."""

from typing import Any, NamedTuple, Protocol, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor

Steps = Float[Tensor, "time rows size"]
"""A vector for each step of each sequence in a batch."""


class Batch(NamedTuple):
    """Time comes first, and padding comes last in each column."""

    source: Int[Tensor, "source rows"] | None
    """The sentences to translate, each ending in eos. A language model has none."""
    inputs: Int[Tensor, "time rows"]
    """What teacher forcing feeds the decoder: the true token before each target."""
    positions: Int[Tensor, " tokens"]
    """The places in the flattened inputs that are not padding."""
    targets: Int[Tensor, " tokens"]
    """The token to predict at each of those places."""
    continues: bool = False
    """Whether each row goes on from the same row of the batch before, and so inherits its state."""

    def to(self, device: torch.device) -> "Batch":
        def moved(x: Any) -> Any:
            if not isinstance(x, Tensor):
                return x
            # A copy from pinned memory does not wait for the GPU's queued work.
            return x.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else x.to(device)

        return Batch(*map(moved, self))


class State(Protocol):
    """What a model remembers of each row. A value: stepping and selecting make new ones."""

    def select(self, rows: Int[Tensor, " new_rows"], inputs: Int[Tensor, " kept"] | None = None) -> Self:
        """Reorder, repeat or drop rows. When whole inputs are dropped, `inputs` lists those that stay."""
        ...


class Step(NamedTuple):
    features: Float[Tensor, "rows features"]
    state: State
    attention: Float[Tensor, "rows heads source"] | None = None


class Stepper(Protocol):
    """A model bound to a batch of inputs: all that decoding knows of it.

    The inputs are decoded in `rows = inputs * width` rows, and row r belongs to input r // width. The width
    (beams, samples, look-ahead candidates) may change at any `select`, but it is the same for every input,
    which lets an input's rows share one copy of the encoder's memory.
    """

    def start(self) -> State:
        """The state before sos, with one row for each input."""
        ...

    def step(self, tokens: Int[Tensor, " rows"], state: Any) -> Step:
        """Feed each row a token. The vocabulary is not scored, so looking ahead is cheap."""
        ...

    def scores(self, features: Float[Tensor, "rows features"]) -> Float[Tensor, "rows vocabulary"]:
        """Next-token log-probabilities, in a new float32 tensor that the caller may overwrite."""
        ...

    def embed(self, tokens: Int[Tensor, "*shape"]) -> Float[Tensor, "*shape embedding"]:
        """The tokens' rows of E."""
        ...
