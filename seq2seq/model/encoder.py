"""The encoder, which reads a source sentence."""

from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from seq2seq.model.cells import Cell
from seq2seq.model.config import ModelConfig
from seq2seq.model.layers import Dropout
from seq2seq.types import Steps


class Encoder(nn.Module):
    """Stacked cells that read the source forwards and, if bidirectional, backwards.

    Each sentence is reversed within its own length. Padding then comes last in both directions, and needs no
    mask.
    """

    def __init__(self, config: ModelConfig, cell: type[Cell], dropout: Dropout) -> None:
        super().__init__()
        hidden = config.encoder_size
        assert hidden, "the config must be sized"
        self.size = hidden * (1 + config.bidirectional)
        inputs = [config.embedding_size] + [self.size] * (config.encoder_layers - 1)
        self.forwards = nn.ModuleList(cell(size, hidden) for size in inputs)
        self.backwards = nn.ModuleList(cell(size, hidden) for size in inputs if config.bidirectional)
        self.dropout, self.residual = dropout, not config.plain

    def forward(self, x: Steps, lengths: Int[Tensor, " rows"]) -> tuple[Steps, Float[Tensor, "rows size"]]:
        """The state at each token; and each direction's last state, which has read the whole sentence."""
        rows = torch.arange(len(lengths), device=x.device)
        time = torch.arange(len(x), device=x.device)[:, None]
        mirror = (torch.where(time < lengths, lengths - 1 - time, time) * len(rows) + rows).flatten()

        def reverse(sequence: Steps) -> Steps:
            return sequence.flatten(0, 1).index_select(0, mirror).view(sequence.shape)

        for depth, cell in enumerate(self.forwards):
            inputs = self.dropout(x) if depth else x
            states = _read(cell, inputs)
            if self.backwards:
                states = torch.cat([states, reverse(_read(self.backwards[depth], reverse(inputs)))], -1)
            x = x + states if depth and self.residual else states
        half = self.size // 2 if self.backwards else self.size
        return x, torch.cat([x[lengths - 1, rows, :half], x[0, :, half:]], -1)


def _read(cell: Any, x: Steps) -> Steps:
    return cell(x, cell.start(x.new_zeros(x.shape[1], cell.size)))[0]
