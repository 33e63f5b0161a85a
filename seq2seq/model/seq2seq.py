"""E, the encoder, the decoder and the output layer, put together."""

from functools import cached_property, partial
from typing import Any, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from seq2seq.kernels import parity
from seq2seq.kernels.int8 import in_int8, replace_layers
from seq2seq.kernels.loss import linear_cross_entropy
from seq2seq.model.attention import MultiHeadAttention
from seq2seq.model.cells import Cell, CellState
from seq2seq.model.config import ModelConfig
from seq2seq.model.custom import Classes, class_named
from seq2seq.model.decoder import Decoder, DecoderState
from seq2seq.model.encoder import Encoder
from seq2seq.model.layers import Dropout, Embedding, TiedOutput, WeightDropout
from seq2seq.stepper import Step
from seq2seq.tokens import PAD, SOS
from seq2seq.types import Batch, Candidates

Carried = tuple[CellState, ...]
"""The decoder's layers at the end of a batch, for a batch that continues it."""


class Seq2Seq(nn.Module):
    """A translator or, without the encoder, a language model."""

    def __init__(
        self,
        config: ModelConfig,
        vocabulary_size: int,
        output_size: int,
        length_ratio: float | None,
        classes: Classes | None = None,
    ) -> None:
        """`length_ratio` is target tokens per source token, or None for a language model."""
        super().__init__()
        self.config = config = config.sized(translates=length_ratio is not None)
        assert config.hidden_size
        self.state_size, self.classes = config.hidden_size, classes or {}
        self.cell: type[Cell] = class_named("cell", config.cell, self.classes)
        self.dropout = Dropout() if length_ratio or config.plain else WeightDropout()
        self.embedding = Embedding(vocabulary_size, config.embedding_size, config.plain)
        self.encoder = attention = None
        if length_ratio is not None:
            self.encoder = Encoder(config, self.cell, self.dropout)
            self.bridge = nn.Linear(self.encoder.size, config.decoder_layers * self.state_size)
            if config.attention:
                kind = class_named("attention_type", config.attention_type, self.classes)
                settings = (config, length_ratio) if issubclass(kind, MultiHeadAttention) else ()
                attention = kind(self.state_size, self.encoder.size, *settings)
        self.decoder = Decoder(config, self.cell, self.state_size, attention, self.dropout)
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
        return DecoderState(tuple(self.cell.start(h.contiguous()) for h in first.chunk(layers, -1)), memory)

    def state_before(self, batch: Batch, carried: Carried) -> DecoderState:
        """The decoder's state before a batch's first step."""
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
        if not self.loss_is_fused:
            return *self.loss(features, batch.targets, smoothing), carried
        return *self.fused_loss(features, batch.targets, smoothing, batch.candidates), carried

    def loss(
        self,
        features: Float[Tensor, "tokens features"],
        targets: Int[Tensor, " tokens"],
        smoothing: float,
    ) -> tuple[Tensor, Tensor]:
        """The summed cross-entropy with label smoothing, to train on, and without it, to report."""
        log_probs = self.scores(features)
        plain = -log_probs.gather(1, targets[:, None])[:, 0]
        smoothed = (1 - smoothing) * plain - smoothing * log_probs.mean(1)
        return smoothed.sum(), plain.sum().detach()

    def fused_loss(
        self, features: Tensor, targets: Tensor, smoothing: float, candidates: Candidates | None = None
    ) -> tuple[Tensor, Tensor]:
        """What `loss` computes, faster. With candidates, the sampled softmax's estimate of it."""
        weight: Tensor = self.output.weight
        bias: Tensor = self.output.bias
        if candidates:
            tokens, log_chances, targets = candidates
            weight = self.embedding.rows(tokens) if self.config.tie_embeddings else weight[tokens]
            bias = bias.index_select(0, tokens) - log_chances
        return linear_cross_entropy(features, weight, bias, targets, smoothing)

    @cached_property
    def loss_is_fused(self) -> bool:
        """Whether `fused_loss` agrees with the equations as they now stand, and so may run in their place."""
        with parity.probing():
            small = ModelConfig(embedding_size=4, hidden_size=4, tie_embeddings=self.config.tie_embeddings)
            probe = Seq2Seq(small, 6, 6, None).double()
            arguments = torch.randn(5, 4).double(), torch.arange(5), 0.1
            equations, fused = partial(probe.loss, *arguments), partial(probe.fused_loss, *arguments)
            return parity.agree(equations, fused, probe, arguments[:1])

    def scores(self, features: Float[Tensor, "rows features"]) -> Float[Tensor, "rows outputs"]:
        """log softmax(W features + b)."""
        logits = self.output(features)
        if logits.requires_grad or logits.dtype != torch.float32:
            return logits.log_softmax(-1, torch.promote_types(logits.dtype, torch.float32))
        return torch.log_softmax(logits, -1, out=logits)  # in place, which spares the cache

    def log_probs(self, batch: Batch, carried: Carried) -> tuple[Float[Tensor, " tokens"], Carried]:
        """Each target's log-probability, and the state to carry."""
        features, carried = self.teacher_forced(batch, carried)
        return self.scores(features).gather(1, batch.targets[:, None])[:, 0], carried

    def quantised(self) -> Self:
        """Turn the linear layers to int8, in place. The network can then only decode."""
        replace_layers(self, nn.Linear | TiedOutput, in_int8)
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
