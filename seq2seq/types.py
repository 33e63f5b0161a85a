"""The record that layers hand to each other in training: a batch."""

from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

Steps = Float[Tensor, "time rows size"]
"""A vector for each step of each sequence in a batch."""


class Candidates(NamedTuple):
    """The only tokens that a sampled softmax scores."""

    tokens: Int[Tensor, " candidates"]
    log_chances: Float[Tensor, " candidates"]
    """How likely each was to be drawn."""
    targets: Int[Tensor, " tokens"]
    """Each target's place among them."""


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
    candidates: Candidates | None = None

    def to(self, device: torch.device) -> "Batch":
        def moved(x: Any) -> Any:
            if isinstance(x, Candidates):
                return Candidates(*map(moved, x))
            if not isinstance(x, Tensor):
                return x
            # A copy from pinned memory does not wait for the GPU's queued work.
            return x.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else x.to(device)

        return Batch(*map(moved, self))
