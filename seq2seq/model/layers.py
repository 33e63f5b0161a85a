"""The embedding matrix E in its two roles, and layer norm."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional as F

from seq2seq.kernels.hardware import compute_dtype


class Embedding(nn.Module):
    """A token's vector is E times its one-hot vector, which is simply its row of E."""

    def __init__(self, vocabulary_size: int, size: int, plain: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(vocabulary_size, size) * (0.5 * size**-0.5))
        self.gain = 1.0 if plain else size**0.5  # rows that suit the output layer are too short for an input

    def forward(self, tokens: Int[Tensor, "*shape"]) -> Float[Tensor, "*shape size"]:
        rows = F.embedding(tokens, self.weight)
        return rows.to(compute_dtype(rows)) * self.gain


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
