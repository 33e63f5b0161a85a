"""A linear layer in 8-bit integers, for decoding on a CPU that multiplies them quickly."""

import torch
from jaxtyping import Float, Int8
from torch import Tensor, nn


def quantise(x: Float[Tensor, "rows size"]) -> tuple[Int8[Tensor, "rows size"], Float[Tensor, "rows 1"]]:
    """Each row has its own scale, so no sentence's result depends on the others in its batch."""
    scale = x.abs().amax(1, keepdim=True).clamp_(min=1e-12).div_(127)
    return (x / scale).round_().to(torch.int8), scale


class Int8Linear(nn.Module):
    def __init__(self, weight: Float[Tensor, "outputs inputs"], bias: Float[Tensor, " outputs"]) -> None:
        super().__init__()
        integers, scale = quantise(weight.detach())
        self.integers, self.scale, self.bias = integers.t(), scale[:, 0], bias.detach()

    def forward(self, x: Float[Tensor, "*rows inputs"]) -> Float[Tensor, "*rows outputs"]:
        integers, scale = quantise(x.reshape(-1, x.shape[-1]))
        y = torch._int_mm(integers, self.integers).float().mul_(scale)
        return torch.addcmul(self.bias, y, self.scale, out=y).view(*x.shape[:-1], -1)
