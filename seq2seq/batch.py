"""One batch of examples, as the data layer makes it and the model takes it."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional as F

from seq2seq.tokens import EOS, PAD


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
        if device.type == "cuda":  # a copy from pinned memory does not wait for the queued work
            return Batch(
                *(t.pin_memory().to(device, non_blocking=True) if torch.is_tensor(t) else t for t in self)
            )
        return Batch(*(t.to(device) if torch.is_tensor(t) else t for t in self))

    def rounded(self) -> "Batch":
        """With the same loss, but padded to one of a few shapes, since each shape needs its own CUDA graph."""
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
