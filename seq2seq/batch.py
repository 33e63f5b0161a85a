"""One batch of examples, as the data layer makes it and the model takes it."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Int
from torch import Tensor


@dataclass(frozen=True)
class Batch:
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
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        if device.type == "cuda":  # a copy from pinned memory does not wait for the queued work
            moved = {name: t.pin_memory().to(device, non_blocking=True) for name, t in tensors.items()}
        else:
            moved = {name: t.to(device) for name, t in tensors.items()}
        return replace(self, **moved)  # type: ignore[arg-type]
