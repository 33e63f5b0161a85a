"""E, the encoder, the decoder and the output layer, put together."""

from typing import Any, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from seq2seq.batch import Batch
from seq2seq.kernels.int8 import Int8Linear
from seq2seq.kernels.loss import linear_cross_entropy
from seq2seq.model.attention import Attention
from seq2seq.model.cells import CELLS, CellState
from seq2seq.model.config import ModelConfig
from seq2seq.model.decoder import Decoder, DecoderState
from seq2seq.model.dropout import Dropout, HeavyDropout
from seq2seq.model.encoder import Encoder
from seq2seq.model.layers import Embedding, TiedOutput
from seq2seq.stepper import Step
from seq2seq.tokens import PAD, SOS

Carried = tuple[CellState, ...]
"""The decoder's layers at the end of a batch, for a batch that continues it."""


class Seq2Seq(nn.Module):
    def __init__(
        self, config: ModelConfig, vocabulary_size: int, output_size: int, length_ratio: float | None
    ) -> None:
        """`length_ratio` is target tokens per source token, or None for a language model."""
        super().__init__()
        self.config = config = config.sized(translates=length_ratio is not None)
        assert config.hidden_size
        self.state_size = config.hidden_size
        self.dropout = Dropout() if length_ratio or config.plain else HeavyDropout()
        self.embedding = Embedding(vocabulary_size, config.embedding_size, config.plain)
        self.encoder = attention = None
        if length_ratio is not None:
            self.encoder = Encoder(config, self.dropout)
            self.bridge = nn.Linear(self.encoder.size, config.decoder_layers * self.state_size)
            if config.attention:
                attention = Attention(config, self.encoder.size, self.state_size, length_ratio)
        self.decoder = Decoder(config, self.state_size, attention, self.dropout)
        self.output: TiedOutput | nn.Linear = (
            TiedOutput(self.embedding, output_size)
            if config.tie_embeddings
            else nn.Linear(self.decoder.size, output_size)
        )

    def start(self, source: Int[Tensor, "source rows"] | None, rows: int) -> DecoderState:
        """The decoder's state before sos: made from the source if there is one, and otherwise zero."""
        layers, memory = self.config.decoder_layers, None
        if self.encoder is None or source is None:
            first = self.embedding.weight.new_zeros(rows, layers * self.state_size)
        else:
            embedded, is_token = self.dropout(self.embedding(source)), source != PAD
            states, sentence = self.encoder(embedded, is_token.sum(0))
            first = self.bridge(sentence).tanh()
            if attention := self.decoder.attention:
                memory = attention.remember(self.dropout(attention.norm(states)), embedded, is_token)
        start = CELLS[self.config.cell].start
        return DecoderState(tuple(start(h.contiguous()) for h in first.chunk(layers, -1)), memory)

    def state_before(self, batch: Batch, carried: Carried) -> DecoderState:
        if batch.continues:
            return DecoderState(carried, None)
        return self.start(batch.source, batch.inputs.shape[1])

    def fed(self, tokens: Int[Tensor, "*shape"]) -> Float[Tensor, "*shape size"]:
        """What the decoder is fed after it has produced these tokens."""
        return self.embedding(tokens if self.config.feedback else torch.full_like(tokens, SOS))

    def teacher_forced(
        self, batch: Batch, carried: Carried
    ) -> tuple[Float[Tensor, "tokens features"], Carried]:
        """The features that predict each target, given the true tokens before it."""
        state = self.state_before(batch, carried)
        features, state, _ = self.decoder.unroll(self.dropout.inputs(self.fed(batch.inputs)), state)
        return self.dropout.outputs(features).flatten(0, 1).index_select(0, batch.positions), state.layers

    def forward(self, batch: Batch, carried: Carried, smoothing: float) -> tuple[Tensor, Tensor, Carried]:
        """The summed cross-entropy with label smoothing and without, and the state to carry."""
        features, carried = self.teacher_forced(batch, carried)
        losses = linear_cross_entropy(
            features, self.output.weight, self.output.bias, batch.targets, smoothing, batch.counted
        )
        return *losses, carried

    def scores(self, features: Float[Tensor, "rows features"]) -> Float[Tensor, "rows outputs"]:
        """log softmax(W features + b)."""
        logits = self.output(features).float()
        return logits.log_softmax(-1) if logits.requires_grad else torch.log_softmax(logits, -1, out=logits)

    def log_probs(self, batch: Batch, carried: Carried) -> tuple[Float[Tensor, " tokens"], Carried]:
        features, carried = self.teacher_forced(batch, carried)
        return self.scores(features).gather(1, batch.targets[:, None])[:, 0], carried

    def quantised(self) -> Self:
        """Turn every linear layer to int8, in place. The network can then only decode."""
        for module in list(self.modules()):
            for name, layer in list(module.named_children()):
                if isinstance(layer, nn.Linear | TiedOutput):
                    setattr(module, name, Int8Linear(layer.weight, layer.bias))
        return self


class BoundNetwork:
    """A network and a batch of inputs, as the `Stepper` that decoding sees."""

    def __init__(self, network: Seq2Seq, source: Int[Tensor, "source rows"] | None, rows: int) -> None:
        self.network, self.source, self.rows = network, source, rows

    def start(self) -> DecoderState:
        return self.network.start(self.source, self.rows)

    def step(self, tokens: Int[Tensor, " rows"], state: Any) -> Step:
        return Step(*self.network.decoder.step(self.network.fed(tokens), state))

    def scores(self, features: Float[Tensor, "rows features"]) -> Float[Tensor, "rows outputs"]:
        return self.network.scores(features)

    def embed(self, tokens: Int[Tensor, "*shape"]) -> Float[Tensor, "*shape size"]:
        return self.network.embedding(tokens)
