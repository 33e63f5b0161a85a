"""The records that layers hand to each other: a batch for training, and a stepper for decoding."""

from typing import Any, NamedTuple, Protocol, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional as F

from seq2seq.tokens import EOS, PAD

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
    counted: Float[Tensor, " tokens"] | None = None
    """1 for a target that counts in the loss and 0 for one that only fills up. None if all count."""

    def to(self, device: torch.device) -> "Batch":
        def moved(x: Any) -> Any:
            if not isinstance(x, Tensor):
                return x
            # A copy from pinned memory does not wait for the GPU's queued work.
            return x.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else x.to(device)

        return Batch(*map(moved, self))

    def rounded(self) -> "Batch":
        """With the same loss, but padded to one of a few shapes, since each needs its own CUDA graph."""
        source, inputs, positions = self.source, self.inputs, self.positions
        if source is not None:  # a language model's state goes on from the last step, so its shape must stay
            time, rows = inputs.shape
            more_rows = _spare(rows)
            positions = positions + positions // rows * more_rows
            inputs = F.pad(inputs, (0, more_rows, 0, _spare(time)), value=PAD)
            source = F.pad(source, (0, more_rows, 0, _spare(len(source))), value=PAD)
            source[0, rows:] = EOS  # attention needs something to look at
        more = 0, min(_spare(len(positions)), inputs.numel() - len(positions))
        counted = F.pad(torch.ones(len(positions)), more)
        return Batch(
            source, inputs, F.pad(positions, more), F.pad(self.targets, more), self.continues, counted
        )


def _spare(size: int) -> int:
    """What rounds a size up to one of four in each octave: 8, 10, 12, 14, 16, 20, 24 and so on."""
    return -size % 2 ** max(0, size.bit_length() - 3)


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
