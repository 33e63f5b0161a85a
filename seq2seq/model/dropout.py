"""What keeps a network from learning its training text by heart."""

import torch
from torch import Tensor, nn
from torch.func import functional_call

from seq2seq.model.cells import CellState, Sequence

_WORD_SHARE = 0.3  # of the rate


class Dropout(nn.Module):
    """One mask for all of a sequence's steps (Gal and Ghahramani 2016). The trainer sets the rate."""

    def __init__(self) -> None:
        super().__init__()
        self.rate: float | Tensor = 0.0
        """A tensor inside a CUDA graph, which must not look at its value."""
        self.generator: torch.Generator | None = None

    @property
    def is_on(self) -> bool:
        return self.training and (isinstance(self.rate, Tensor) or self.rate > 0)

    def forward(self, x: Sequence) -> Sequence:
        return x * self.mask(x.shape[1:], self.rate, x) if self.is_on else x

    def inputs(self, x: Sequence) -> Sequence:
        return self(x)

    def outputs(self, features: Sequence) -> Sequence:
        return features

    def run(self, cell: nn.Module, x: Sequence, state: CellState) -> tuple[Sequence, CellState]:
        return cell(x, state)

    def mask(self, shape: tuple[int, ...], rate: float | Tensor, like: Tensor) -> Tensor:
        kept = torch.rand(shape, device=like.device, generator=self.generator) >= rate
        return kept.to(like.dtype) / (1 - rate)


class HeavyDropout(Dropout):
    """A language model's: a mask for each step, and words, outputs and recurrent weights are dropped too.

    The last is the weight drop of Merity et al. 2018. A translator's chrF gains from none of this.
    """

    def forward(self, x: Sequence) -> Sequence:
        if not self.is_on:
            return x
        # Random numbers are slow on a CPU, so the steps draw from a small stock of masks.
        stock = self.mask((max(32, x.shape[1]), x.shape[2]), self.rate, x)
        return x * stock[torch.randint(len(stock), x.shape[:2], device=x.device, generator=self.generator)]

    def inputs(self, x: Sequence) -> Sequence:
        return self(x * self.mask((*x.shape[:2], 1), _WORD_SHARE * self.rate, x)) if self.is_on else x

    def outputs(self, features: Sequence) -> Sequence:
        return self(features)

    def run(self, cell: nn.Module, x: Sequence, state: CellState) -> tuple[Sequence, CellState]:
        if not self.is_on:
            return cell(x, state)
        weight = cell.get_parameter("recurrent.weight")
        dropped = weight * self.mask(weight.shape, self.rate, weight)
        return functional_call(cell, {"recurrent.weight": dropped}, (x, state))
