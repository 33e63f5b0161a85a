"""A quicker tanh for decoding."""

import torch
from torch import Tensor

_FEW_ELEMENTS = 8192  # below this, three more calls cost more than they save


def tanh(x: Tensor) -> Tensor:
    """On a CPU, torch's float32 sigmoid can be five times as fast as its tanh, and tanh x = 2σ(2x) - 1."""
    if x.numel() < _FEW_ELEMENTS or x.dtype != torch.float32 or not x.is_cpu or torch.is_grad_enabled():
        return x.tanh()
    return (2 * x).sigmoid_().mul_(2).sub_(1)
