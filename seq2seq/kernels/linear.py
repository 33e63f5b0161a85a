"""oneDNN compiles a kernel for each new shape of a bfloat16 product. Rounding up lets batches share them."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from seq2seq.kernels.hardware import compute_dtype

ROUND = 64


def with_round_rows(x: Float[Tensor, "rows size"]) -> Float[Tensor, "more_rows size"]:
    """Zero rows are added, where that pays."""
    pays = x.is_cpu and len(x) > 4 * ROUND and compute_dtype(x) == torch.bfloat16
    return F.pad(x, (0, 0, 0, -len(x) % ROUND)) if pays and len(x) % ROUND else x


class Linear(nn.Linear):
    def forward(self, input: Float[Tensor, "*rows inputs"]) -> Float[Tensor, "*rows outputs"]:
        if not torch.is_grad_enabled():
            return super().forward(input)
        rows = input.flatten(0, -2)
        return super().forward(with_round_rows(rows))[: len(rows)].unflatten(0, input.shape[:-1])
