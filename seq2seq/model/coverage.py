"""Tells attention where it has already looked, so that less is said twice or left out."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

Logits = Float[Tensor, "sentences heads time beams source"]
Looked = Float[Tensor, "rows double_heads source"]
"""For each head, the sum of its glances so far; then each head's last glance."""

_GAIN = 8.0  # these few weights must move further than the learning rate would take them
_MOST_COVERED = 2.0


class Coverage(nn.Module):
    """glanceₜ = softmax(logitsₜ), and logitsₜ += M [Σ earlier glances; glanceₜ₋₁; glanceₜ₋₁ one token on].

    The sum is the coverage of Tu et al. 2016, and the last glance the location of Chorowski et al. 2015.
    They take these from the final weights, which needs a loop over time. A glance depends on no earlier
    one, so here a cumulative sum serves all steps at once.
    """

    def __init__(self, heads: int) -> None:
        super().__init__()
        avoiding = -0.1 * torch.eye(heads) - 0.02
        self.mix = nn.Parameter(F.pad(avoiding, (0, 2 * heads)))

    def forward(self, logits: Logits, looked: Looked | None) -> tuple[Logits, Looked]:
        glances = logits.softmax(-1)
        if looked is None:
            covered = last = torch.zeros_like(glances[:, :, :1])
        else:
            by_head = looked.unflatten(0, (len(logits), 1, -1)).permute(0, 3, 1, 2, 4)
            covered, last = by_head.chunk(2, 1)
        if glances.shape[2] > 1:
            covered = torch.cat([covered, glances[:, :, :-1]], 2).cumsum(2)
            last = torch.cat([last, glances[:, :, :-1]], 2)
        signals = torch.cat([covered.clamp(max=_MOST_COVERED), last, F.pad(last, (1, -1))], 1)
        nudges = (_GAIN * self.mix).expand(len(logits), -1, -1) @ signals.flatten(2)
        newest = glances[:, :, -1]
        looked = torch.cat([covered[:, :, -1] + newest, newest], 1).transpose(1, 2).flatten(0, 1)
        return logits + nudges.view(logits.shape), looked
