"""A linear layer in 8-bit integers, for decoding on a CPU that multiplies them quickly."""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float, Int8
from torch import Tensor, nn

_LEVELS = torch.tensor(127.0)  # a tensor, since wrapping a Python number costs as much as the division


def quantise(
    x: Float[Tensor, "rows size"], levels: Tensor | int = _LEVELS
) -> tuple[Int8[Tensor, "rows size"], Float[Tensor, "rows 1"]]:
    """Each row has its own scale, so no sentence's result depends on the others in its batch.

    A row of zeros gets arbitrary integers, which its scale of 0 cancels.
    """
    scale = x.abs().amax(1, keepdim=True).div_(levels)
    return (x / scale).round_().to(torch.int8), scale


class Int8Linear(nn.Module):
    """Takes the place of a linear layer."""

    def __init__(
        self, weight: Float[Tensor, "outputs inputs"], bias: Float[Tensor, " outputs"] | None
    ) -> None:
        super().__init__()
        self.weight = weight.detach()  # for a cell or an attention that reads it
        self.bias = weight.new_zeros(len(weight)) if bias is None else bias.detach()
        integers, scale = quantise(self.weight)
        self.integers, self.scale = integers.t(), scale[:, 0]

    def forward(self, x: Float[Tensor, "*rows inputs"]) -> Float[Tensor, "*rows outputs"]:
        if x.ndim != 2:
            return self.forward(x.reshape(-1, x.shape[-1])).view(*x.shape[:-1], -1)
        integers, scale = quantise(x)
        sums = torch._int_mm(integers, self.integers)
        y = sums.view(torch.float32).copy_(sums)  # converts in place, which spares the cache
        return torch.addcmul(self.bias, y.mul_(scale), self.scale, out=y)


def replace_layers(network: nn.Module, kind: Any, replacement: Callable[[Any], nn.Module]) -> None:
    """Put `replacement(layer)` in the place of each layer of a kind."""
    for module in list(network.modules()):
        for name, layer in list(module.named_children()):
            if isinstance(layer, kind):
                setattr(module, name, replacement(layer))
