"""The output layer and its cross-entropy in one pass, which never holds all the logits."""

from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from seq2seq.kernels.device import compute_dtype

_CPU_CHUNK = 2**22  # logits at a time: few enough to stay in the cache between the three products
_GPU_CHUNK = 2**27
_FEWEST_ROWS = 512  # each chunk also costs a pass over the weights


def linear_cross_entropy(
    features: Float[Tensor, "tokens size"],
    weight: Float[Tensor, "vocabulary size"],
    bias: Float[Tensor, " vocabulary"],
    targets: Int[Tensor, " tokens"],
    smoothing: float,
) -> tuple[Float[Tensor, ""], Float[Tensor, ""]]:
    """The summed loss, with label smoothing and without it."""
    features = features.to(compute_dtype(features))
    with torch.autocast(features.device.type, enabled=False):
        return _LinearCrossEntropy.apply(features, weight, bias, targets, smoothing)


class _LinearCrossEntropy(torch.autograd.Function):
    """The logits' gradient is softmax - target, so each chunk is carried back while it is at hand."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor,
        targets: Tensor,
        smoothing: float,
    ) -> tuple[Tensor, Tensor]:
        d_features, d_weight, d_bias = torch.empty_like(features), *map(torch.zeros_like, (weight, bias))
        log_probs, leads = bias.new_zeros(2, len(targets))
        weight, bias = weight.to(features.dtype), bias.to(features.dtype)
        rows = max(_FEWEST_ROWS, (_CPU_CHUNK if features.is_cpu else _GPU_CHUNK) // len(bias))
        for start in range(0, len(targets), rows):
            chunk = slice(start, start + rows)
            x, target = features[chunk], targets[chunk, None]
            logits = torch.addmm(bias, x, weight.t())
            if smoothing:  # smoothing adds this much of the target's lead over the mean logit
                leads[chunk] = logits.gather(1, target)[:, 0] - logits.mean(1)
            # In float16, a rare token's probability would round to 0.
            p = logits.softmax(-1, torch.float32 if x.dtype == torch.float16 else None)
            p_target = p.gather(1, target).to(log_probs.dtype)
            log_probs[chunk] = p_target[:, 0].clamp(min=torch.finfo(p.dtype).tiny).log()
            p.scatter_(1, target, (p_target - (1 - smoothing)).to(p.dtype))
            if smoothing:
                p -= smoothing / len(bias)
            p = p.to(x.dtype)
            torch.mm(p, weight, out=d_features[chunk])
            d_weight += p.t() @ x
            d_bias += p.sum(0)
        plain = -log_probs.sum()
        ctx.save_for_backward(d_features, d_weight, d_bias)
        ctx.mark_non_differentiable(plain)
        return plain + smoothing * leads.sum(), plain

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, incoming: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * incoming for gradient in ctx.saved_tensors), None, None
