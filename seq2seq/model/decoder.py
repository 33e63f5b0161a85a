"""The one decoder. With a source to attend to it translates, and without one it is a language model."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from seq2seq.model.attention import Attention, Weights
from seq2seq.model.cells import Cell, CellState
from seq2seq.model.config import ModelConfig
from seq2seq.model.layers import Dropout, layer_norm
from seq2seq.types import State, Steps


class DecoderState(NamedTuple):
    layers: tuple[CellState, ...]
    memory: State | None
    """Whatever the attention keeps."""

    def select(
        self, rows: Int[Tensor, " new_rows"], inputs: Int[Tensor, " kept"] | None = None
    ) -> "DecoderState":
        layers = tuple(tuple(vector.index_select(0, rows) for vector in layer) for layer in self.layers)
        return DecoderState(layers, self.memory and self.memory.select(rows, inputs))


class Decoder(nn.Module):
    """h = RNN(E y), context = attention(h), features = readout(h, context).

    The first layer never reads the context. So attention lies outside its loop over time, and under
    teacher forcing runs for all steps at once.
    """

    def __init__(
        self, config: ModelConfig, cell: type[Cell], size: int, attention: Attention | None, dropout: Dropout
    ) -> None:
        super().__init__()
        with_context = size + (attention.size if attention else 0)
        inputs = [config.embedding_size] + [with_context] * (config.decoder_layers - 1)
        self.cells = nn.ModuleList(cell(width, size) for width in inputs)
        self.norms = nn.ModuleList(layer_norm(size, config.plain) for _ in inputs)
        self.attention, self.dropout, self.residual = attention, dropout, not config.plain
        self.size = config.embedding_size if config.tie_embeddings else size
        fits = config.plain and with_context == self.size
        self.readout = nn.Identity() if fits else nn.Linear(with_context, self.size)
        self.feedforward = (
            _feedforward(self.size, config.feedforward_size) if config.feedforward_size else None
        )
        self.final_norm = layer_norm(self.size, config.plain)
        if isinstance(self.final_norm, nn.LayerNorm):
            nn.init.constant_(self.final_norm.weight, 0.5)

    def unroll(self, x: Steps, state: DecoderState) -> tuple[Steps, DecoderState, Weights | None]:
        """Feed embedded tokens. Returns each step's features, the state after the last, and attention."""
        h, memory, layers, contexts, weights = x, state.memory, [], [], None
        if self.attention:
            x = self.attention.decoder_inputs(x, memory)
        for depth, (cell, norm, layer) in enumerate(zip(self.cells, self.norms, state.layers, strict=True)):
            outputs, layer = self.dropout.run(cell, x, layer)
            layers.append(layer)
            h = h + norm(outputs) if depth and self.residual else norm(outputs)
            if self.attention and depth == 0:
                context, weights, memory = self.attention(h, memory)
                contexts = [context]
            x = self.dropout(torch.cat([h, *contexts], -1) if contexts else h)
        features = self.readout(x)
        if self.feedforward:
            features = features + self.feedforward(features)
        return self.final_norm(features), DecoderState(tuple(layers), memory), weights

    def step(
        self, x: Float[Tensor, "rows size"], state: DecoderState
    ) -> tuple[Float[Tensor, "rows features"], DecoderState, Float[Tensor, "rows heads source"] | None]:
        """`unroll` for one token."""
        features, state, weights = self.unroll(x[None], state)
        return features[0], state, None if weights is None else weights.transpose(1, 2).flatten(0, 1)


def _feedforward(size: int, width: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(size), nn.Linear(size, width), nn.ReLU(), nn.Linear(width, size))
