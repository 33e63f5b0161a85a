"""The small layers: the embedding matrix E in its two roles, layer norm and dropout."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from seq2seq.kernels.device import compute_dtype
from seq2seq.model.cells import CellState
from seq2seq.types import Steps

_WORD_SHARE = 0.3  # of the dropout rate


class Embedding(nn.Module):
    """A token's vector is E times its one-hot vector, which is simply its row of E."""

    def __init__(self, vocabulary_size: int, size: int, plain: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(vocabulary_size, size) * (0.5 * size**-0.5))
        self.gain = 1.0 if plain else size**0.5  # rows that suit the output layer are too short for an input

    def forward(self, tokens: Int[Tensor, "*shape"]) -> Float[Tensor, "*shape size"]:
        rows = self.rows(tokens)
        return rows.to(compute_dtype(rows)) * self.gain

    def rows(self, tokens: Int[Tensor, "*shape"]) -> Float[Tensor, "*shape size"]:
        # Where E has a gradient to add to, a CPU need only touch these rows of it.
        return F.embedding(tokens, self.weight, sparse=self.weight.is_cpu and self.weight.grad is not None)


class TiedOutput(nn.Module):
    """The first rows of E, those of the tokens that can be written, as a linear layer."""

    def __init__(self, embedding: Embedding, output_size: int) -> None:
        super().__init__()
        self._embedding = (embedding,)  # in a tuple, so that E is not saved twice
        self.bias = nn.Parameter(torch.zeros(output_size))

    @property
    def weight(self) -> Float[Tensor, "outputs size"]:
        return self._embedding[0].weight[: len(self.bias)]

    def forward(self, features: Float[Tensor, "*rows size"]) -> Float[Tensor, "*rows outputs"]:
        return F.linear(features, self.weight, self.bias)


def layer_norm(size: int, plain: bool) -> nn.Module:
    return nn.Identity() if plain else nn.LayerNorm(size)


class Dropout(nn.Module):
    """One mask for all of a sequence's steps (Gal and Ghahramani 2016). The trainer sets the rate."""

    def __init__(self) -> None:
        super().__init__()
        self.rate: float = 0.0
        self.generator: torch.Generator | None = None

    @property
    def is_on(self) -> bool:
        return self.training and self.rate > 0

    def forward(self, x: Steps) -> Steps:
        return x * self.mask(x.shape[1:], self.rate, x) if self.is_on else x

    def inputs(self, x: Steps) -> Steps:
        return self(x)

    def outputs(self, features: Steps) -> Steps:
        return features

    def run(self, cell: nn.Module, x: Steps, state: CellState) -> tuple[Steps, CellState]:
        """Call one of the decoder's cells."""
        return cell(x, state)

    def mask(self, shape: tuple[int, ...], rate: float, like: Tensor) -> Tensor:
        kept = torch.rand(shape, device=like.device, generator=self.generator) >= rate
        return kept.to(like.dtype) / (1 - rate)


class WeightDropout(Dropout):
    """A language model's: a mask for each step, and words, outputs and recurrent weights are dropped too.

    The last is the weight drop of Merity et al. 2018. A translator's chrF gains from none of this.
    """

    def forward(self, x: Steps) -> Steps:
        if not self.is_on:
            return x
        # Random numbers are slow on a CPU, so the steps draw from a small stock of masks.
        stock = self.mask((max(32, x.shape[1]), x.shape[2]), self.rate, x)
        return x * stock[torch.randint(len(stock), x.shape[:2], device=x.device, generator=self.generator)]

    def inputs(self, x: Steps) -> Steps:
        return self(x * self.mask((*x.shape[:2], 1), _WORD_SHARE * self.rate, x)) if self.is_on else x

    def outputs(self, features: Steps) -> Steps:
        return self(features)

    def run(self, cell: nn.Module, x: Steps, state: CellState) -> tuple[Steps, CellState]:
        weight = dict(cell.named_parameters()).get("recurrent.weight") if self.is_on else None
        if weight is None:  # a user's own cell need not have one
            return cell(x, state)
        dropped = weight * self.mask(weight.shape, self.rate, weight)
        return functional_call(cell, {"recurrent.weight": dropped}, (x, state))
