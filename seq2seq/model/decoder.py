"""The one decoder. With a memory it translates, and without one it is a language model."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from seq2seq.model.attention import Attention, Memory
from seq2seq.model.cells import CELLS, CellState, Sequence
from seq2seq.model.config import ModelConfig
from seq2seq.model.coverage import Looked
from seq2seq.model.dropout import Dropout
from seq2seq.model.layers import layer_norm


class DecoderState(NamedTuple):
    layers: tuple[CellState, ...]
    memory: Memory | None
    position: int = 0
    """How many tokens have been fed."""
    looked: Looked | None = None

    def select(
        self, rows: Int[Tensor, " new_rows"], inputs: Int[Tensor, " kept"] | None = None
    ) -> "DecoderState":
        layers = tuple(tuple(vector.index_select(0, rows) for vector in layer) for layer in self.layers)
        memory = self.memory.select(inputs) if self.memory and inputs is not None else self.memory
        looked = None if self.looked is None else self.looked.index_select(0, rows)
        return DecoderState(layers, memory, self.position, looked)


class Decoder(nn.Module):
    """h = RNN(E y), context = attention(h), features = readout(h, context).

    The first layer never reads the context. So attention lies outside its loop over time, and under
    teacher forcing runs for all steps at once.
    """

    def __init__(self, config: ModelConfig, size: int, attention: Attention | None, dropout: Dropout) -> None:
        super().__init__()
        with_context = size + (config.embedding_size if attention else 0)
        inputs = [config.embedding_size] + [with_context] * (config.decoder_layers - 1)
        self.cells = nn.ModuleList(CELLS[config.cell](width, size) for width in inputs)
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

    def unroll(self, x: Sequence, state: DecoderState) -> tuple[Sequence, DecoderState, Tensor | None]:
        """Feed embedded tokens. Returns each step's features, the state after the last, and attention."""
        attention, memory, looked = self.attention, state.memory, state.looked
        h, layers, contexts, weights = x, [], [], None
        if attention and memory:
            places = attention.places(state.position, len(x))
            x = attention.with_countdown(x, memory, places)
        for depth, (cell, norm, own) in enumerate(zip(self.cells, self.norms, state.layers, strict=True)):
            outputs, own = self.dropout.run(cell, x, own)
            layers.append(own)
            h = h + norm(outputs) if depth and self.residual else norm(outputs)
            if attention and memory and depth == 0:
                context, weights, looked = attention(h, memory, places, looked)
                contexts = [context]
            x = self.dropout(torch.cat([h, *contexts], -1) if contexts else h)
        features = self.readout(x)
        if self.feedforward:
            features = features + self.feedforward(features)
        state = DecoderState(tuple(layers), memory, state.position + len(x), looked)
        return self.final_norm(features), state, weights

    def step(
        self, x: Float[Tensor, "rows size"], state: DecoderState
    ) -> tuple[Float[Tensor, "rows features"], DecoderState, Float[Tensor, "rows heads source"] | None]:
        features, state, weights = self.unroll(x[None], state)
        return features[0], state, None if weights is None else weights.transpose(1, 2).flatten(0, 1)


def _feedforward(size: int, width: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(size), nn.Linear(size, width), nn.ReLU(), nn.Linear(width, size))
