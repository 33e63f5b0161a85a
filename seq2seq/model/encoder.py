"""Reads a source sentence."""

from functools import partial

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from seq2seq.kernels.graphs import side_by_side
from seq2seq.model.cells import CELLS, Cell, Sequence
from seq2seq.model.config import ModelConfig
from seq2seq.model.dropout import Dropout


class Encoder(nn.Module):
    """Padding comes after each sentence in both directions, so it never reaches a real token's state."""

    def __init__(self, config: ModelConfig, dropout: Dropout) -> None:
        super().__init__()
        own = config.encoder_size
        assert own, "the config must be sized"
        self.size = own * (1 + config.bidirectional)
        inputs = [config.embedding_size] + [self.size] * (config.encoder_layers - 1)
        self.forwards = nn.ModuleList(CELLS[config.cell](size, own) for size in inputs)
        self.backwards = nn.ModuleList(
            CELLS[config.cell](size, own) for size in inputs if config.bidirectional
        )
        self.dropout, self.residual = dropout, not config.plain

    def forward(
        self, x: Sequence, lengths: Int[Tensor, " rows"]
    ) -> tuple[Sequence, Float[Tensor, "rows size"]]:
        """The state at each token; and each direction's last state, which has read the whole sentence."""
        rows = torch.arange(len(lengths), device=x.device)
        time = torch.arange(len(x), device=x.device)[:, None]
        mirror = (torch.where(time < lengths, lengths - 1 - time, time) * len(rows) + rows).flatten()

        def reverse(sequence: Sequence) -> Sequence:
            return sequence.flatten(0, 1).index_select(0, mirror).view(sequence.shape)

        for depth, cell in enumerate(self.forwards):
            inputs = self.dropout(x) if depth else x
            if self.backwards:
                directions = (
                    partial(_read, cell, inputs),
                    partial(_read, self.backwards[depth], reverse(inputs)),
                )
                forwards, backwards = side_by_side(directions)
                states = torch.cat([forwards, reverse(backwards)], -1)
            else:
                states = _read(cell, inputs)
            x = x + states if depth and self.residual else states
        half = self.size // 2 if self.backwards else self.size
        return x, torch.cat([x[lengths - 1, rows, :half], x[0, :, half:]], -1)


def _read(cell: Cell | nn.Module, x: Sequence) -> Sequence:
    assert isinstance(cell, Cell)
    return cell(x, cell.start(x.new_zeros(x.shape[1], cell.size)))[0]
