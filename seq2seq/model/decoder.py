"""The one decoder. With a source to attend to it translates, and without one it is a language model."""

from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from seq2seq.model.attention import Attention, Weights
from seq2seq.model.cells import Cell, CellState
from seq2seq.model.config import ModelConfig
from seq2seq.model.layers import Dropout, layer_norm
from seq2seq.stepper import Indices, Packing, parent_places
from seq2seq.types import Steps


class DecoderState(NamedTuple):
    layers: tuple[CellState, ...]
    memory: Any
    """Whatever the attention keeps."""
    packing: Packing | None = None

    def select(
        self, rows: Indices, inputs: Indices | None = None, packing: Packing | None = None
    ) -> "DecoderState":
        """The indices may be NumPy's."""
        rows, inputs = torch.as_tensor(rows), None if inputs is None else torch.as_tensor(inputs)
        packing = packing and Packing(*map(torch.as_tensor, packing))
        layers = tuple(tuple(vector.index_select(0, rows) for vector in layer) for layer in self.layers)
        memory = self.memory and self.memory.select(parent_places(rows, self.packing, packing), inputs)
        return DecoderState(layers, memory, packing)

    def spread(self, x: Steps) -> Steps:
        """The rows as attention takes them, the same number for each sentence."""
        return x[0].index_select(0, self.packing.rows)[None] if self.packing else x

    def packed(self, x: Steps) -> Steps:
        """Undoes `spread`."""
        return x[0].index_select(0, self.packing.places)[None] if self.packing else x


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
            x = state.packed(self.attention.decoder_inputs(state.spread(x), memory))
        for depth, (cell, norm, layer) in enumerate(zip(self.cells, self.norms, state.layers, strict=True)):
            outputs, layer = self.dropout.run(cell, x, layer)
            layers.append(layer)
            h = h + norm(outputs) if depth and self.residual else norm(outputs)
            if self.attention and depth == 0:
                context, weights, memory = self.attention(state.spread(h), memory)
                contexts = [state.packed(context)]
            x = self.dropout(torch.cat([h, *contexts], -1) if contexts else h)
        features = self.readout(x)
        if self.feedforward:
            features = features + self.feedforward(features)
        return self.final_norm(features), DecoderState(tuple(layers), memory, state.packing), weights

    def step(
        self, x: Float[Tensor, "rows size"], state: DecoderState
    ) -> tuple[Float[Tensor, "rows features"], DecoderState, Float[Tensor, "places heads source"] | None]:
        """`unroll` for one token."""
        features, state, weights = self.unroll(x[None], state)
        return features[0], state, None if weights is None else weights.transpose(1, 2).flatten(0, 1)


def _feedforward(size: int, width: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(size), nn.Linear(size, width), nn.ReLU(), nn.Linear(width, size))
