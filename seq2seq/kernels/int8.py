"""A linear layer in 8-bit integers, for decoding on a CPU."""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float, Int8
from torch import Tensor, nn
from torch.nn import functional as F

from seq2seq.kernels.device import has_avx2, has_vnni

_LEVELS = torch.tensor(127.0)  # a tensor, since wrapping a Python number costs as much as the division
AVX2_LEVELS = 64
"""For weights. AVX2 adds two products in 16 bits, and 2 · 255 · 64 is the most that fits."""
_FEWEST_WEIGHTS = 250_000  # under AVX2, a smaller layer gains less than its rounding costs
_ROW_BLOCK = 8  # oneDNN compiles code for each new number of rows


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


class Avx2Int8Linear(nn.Module):
    """The same for a CPU without VNNI, where only oneDNN's product of unsigned and signed bytes is fast."""

    def __init__(
        self, weight: Float[Tensor, "outputs inputs"], bias: Float[Tensor, " outputs"] | None
    ) -> None:
        super().__init__()
        self.weight = weight.detach()
        self.bias = weight.new_zeros(len(weight)) if bias is None else bias.detach()
        integers, scale = quantise(self.weight, AVX2_LEVELS)
        packed, zeros = torch.ops.onednn.qlinear_prepack(integers, None), torch.zeros(len(weight)).long()
        shift = -128 * integers.sum(1) * scale[:, 0]  # takes out the 128 that is added to each input
        self.operands: tuple[Any, ...]
        self.operands = 1.0, 0, packed, scale[:, 0], zeros, shift, 1.0, 0, torch.float32, "none", [], ""

    def forward(self, x: Float[Tensor, "*rows inputs"]) -> Float[Tensor, "*rows outputs"]:
        integers, scale = quantise(x.reshape(-1, x.shape[-1]))
        rows, unsigned = len(integers), integers.view(torch.uint8) ^ 128
        if rows > _ROW_BLOCK:
            unsigned = F.pad(unsigned, (0, 0, 0, -rows % _ROW_BLOCK))
        y = torch.ops.onednn.qlinear_pointwise(unsigned, *self.operands)[:rows]
        return torch.addcmul(self.bias, y, scale, out=y).view(*x.shape[:-1], -1)


def in_int8(layer: Any) -> nn.Module:
    """The fastest form of a linear layer on this CPU."""
    if has_vnni() or not has_avx2():
        return Int8Linear(layer.weight, layer.bias)
    return Avx2Int8Linear(layer.weight, layer.bias) if layer.weight.numel() >= _FEWEST_WEIGHTS else layer


def replace_layers(network: nn.Module, kind: Any, replacement: Callable[[Any], nn.Module]) -> None:
    """Put `replacement(layer)` in the place of each layer of a kind."""
    for module in list(network.modules()):
        for name, layer in list(module.named_children()):
            if isinstance(layer, kind):
                setattr(module, name, replacement(layer))
