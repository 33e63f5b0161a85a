"""Attention, which lets the decoder look back at the source: three classic kinds, and the default."""

import math
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional as F

from seq2seq.errors import require
from seq2seq.model.config import ModelConfig
from seq2seq.model.layers import layer_norm
from seq2seq.types import Steps

Queries = Float[Tensor, "sentences queries decoder_size"]
"""The decoder's states h. All of a sentence's steps and beams are queries on its one memory."""
Keys = Float[Tensor, "sentences source size"]
Scores = Float[Tensor, "sentences queries source"]
Weights = Float[Tensor, "sentences heads queries source"]


class Memory(NamedTuple):
    """The encoded sentences. Each is held once, however many beams read it."""

    keys: Float[Tensor, "sentences ..."]
    values: Float[Tensor, "sentences ..."]
    mask: Float[Tensor, "sentences 1 1 source"]
    """0 at tokens and -inf at padding."""

    def select(self, rows: Int[Tensor, " new_rows"], inputs: Int[Tensor, " kept"] | None = None) -> "Memory":
        return self if inputs is None else Memory(*(tensor.index_select(0, inputs) for tensor in self))


class Attention(nn.Module):
    """weights = softmax(score(h, sⱼ)) over the encoder's states s, and context = Σⱼ weightsⱼ · sⱼ.

    A new attention writes `score`. If part of that depends on the source alone, it can go in `keys`.
    """

    def __init__(self, decoder_size: int, encoder_size: int) -> None:
        super().__init__()
        self.size = encoder_size
        """The context's."""
        self.norm: nn.Module = nn.Identity()
        """What the encoder's states pass through first."""

    def keys(self, states: Keys) -> Keys:
        """What `score` is given of the encoder's states. It is computed once for a sentence."""
        return states

    def score(self, h: Queries, keys: Keys) -> Scores:
        raise NotImplementedError

    def remember(self, states: Steps, embedded: Steps, is_token: Bool[Tensor, "source rows"]) -> Any:
        """The memory of a batch of sources, from the encoder's states and the tokens' rows of E."""
        values = states.transpose(0, 1).contiguous()
        return Memory(self.keys(values), values, _mask(is_token, values))

    def decoder_inputs(self, x: Steps, memory: Any) -> Steps:
        """What the decoder's first layer reads, given the embedded tokens."""
        return x

    def forward(self, h: Steps, memory: Any) -> tuple[Steps, Weights, Any]:
        """The contexts, the weights, and the memory for the next step."""
        sentences = len(memory.mask)
        queries = h.unflatten(1, (sentences, -1)).transpose(0, 1).flatten(1, 2)
        weights = (self.score(queries, memory.keys) + memory.mask[:, 0]).softmax(-1)
        contexts = (weights @ memory.values).unflatten(1, (len(h), -1)).transpose(0, 1).flatten(1, 2)
        return contexts, weights[:, None], memory


def _mask(is_token: Bool[Tensor, "source rows"], like: Tensor) -> Float[Tensor, "sentences 1 1 source"]:
    return like.new_zeros(is_token.shape).masked_fill_(~is_token, -math.inf).t()[:, None, None].contiguous()


class AdditiveAttention(Attention):
    """Bahdanau et al. 2015: score = vᵀ tanh(W h + U s)."""

    def __init__(self, decoder_size: int, encoder_size: int) -> None:
        super().__init__(decoder_size, encoder_size)
        self.W = nn.Linear(decoder_size, decoder_size, bias=False)
        self.U = nn.Linear(encoder_size, decoder_size, bias=False)
        self.v = nn.Parameter(torch.randn(decoder_size) * decoder_size**-0.5)

    def keys(self, states: Keys) -> Keys:
        return self.U(states)

    def score(self, h: Queries, keys: Keys) -> Scores:
        return (self.W(h)[:, :, None] + keys[:, None]).tanh() @ self.v


class DotAttention(Attention):
    """Luong et al. 2015: score = hᵀ s."""

    def __init__(self, decoder_size: int, encoder_size: int) -> None:
        super().__init__(decoder_size, encoder_size)
        require(
            decoder_size == encoder_size,
            f"Dot attention needs states of one size, but the decoder's is {decoder_size} and the encoder's "
            f"{encoder_size}. Change --hidden-size or --encoder-size, or use --attention-type general.",
        )

    def score(self, h: Queries, keys: Keys) -> Scores:
        return h @ keys.mT


class GeneralAttention(Attention):
    """Luong et al. 2015: score = hᵀ W s."""

    def __init__(self, decoder_size: int, encoder_size: int) -> None:
        super().__init__(decoder_size, encoder_size)
        self.W = nn.Linear(encoder_size, decoder_size, bias=False)

    def keys(self, states: Keys) -> Keys:
        return self.W(states)

    def score(self, h: Queries, keys: Keys) -> Scores:
        return h @ keys.mT


_MAX_POSITION = 1024  # positions beyond this look alike
_POSITION_GAIN, _LONGEST_WAVELENGTH = 0.5, 200
_COVERAGE_GAIN = 8.0  # these few weights must move further than the learning rate would take them
_MAX_COVERAGE = 2.0

CoverageState = Float[Tensor, "rows double_heads source"]
"""For each head, the sum of its weights so far; then each head's last weights."""


class MultiHeadMemory(NamedTuple):
    source: Memory
    lengths: Int[Tensor, " sentences"]
    step: int = 0
    """How many tokens the decoder has been fed."""
    coverage: CoverageState | None = None

    def select(
        self, rows: Int[Tensor, " new_rows"], inputs: Int[Tensor, " kept"] | None = None
    ) -> "MultiHeadMemory":
        lengths = self.lengths if inputs is None else self.lengths.index_select(0, inputs)
        coverage = None if self.coverage is None else self.coverage.index_select(0, rows)
        return MultiHeadMemory(self.source.select(rows, inputs), lengths, self.step, coverage)


class MultiHeadAttention(Attention):
    """weights = softmax(q·k / √size) over the source, context = Σ weights · v, in each of several heads.

    Four things let a short run find its alignments:
    - Keys and queries carry a positional encoding (Vaswani et al. 2017), so heads start diagonal.
    - Values carry the source token's own row of E, a short way from a word to its translation (Nguyen and
      Chiang 2018).
    - A countdown tells the decoder how much source would be left, at the corpus's length ratio.
    - Coverage shifts the scores away from what has been translated.
    """

    positional_encoding: Tensor

    def __init__(
        self, decoder_size: int, encoder_size: int, config: ModelConfig, length_ratio: float
    ) -> None:
        super().__init__(decoder_size, encoder_size)
        self.heads, self.length_ratio, self.size = config.heads, length_ratio, config.embedding_size
        self.norm = layer_norm(encoder_size, config.plain)
        self.key_and_value = nn.Linear(encoder_size, 2 * self.size)
        self.query = nn.Linear(decoder_size, self.size)
        self.coverage = Coverage(config.heads) if config.coverage else None
        half = (self.size + 1) // 2
        frequencies = _LONGEST_WAVELENGTH ** -(torch.arange(half) / half)
        angles = torch.arange(-_MAX_POSITION, _MAX_POSITION + 1)[:, None] * frequencies
        sinusoids = _POSITION_GAIN * torch.cat([angles.sin(), angles.cos()], 1)[:, : self.size]
        self.register_buffer("positional_encoding", sinusoids, persistent=False)

    def remember(
        self, states: Steps, embedded: Steps, is_token: Bool[Tensor, "source rows"]
    ) -> MultiHeadMemory:
        keys, values = self.key_and_value(states).chunk(2, -1)
        keys = keys + self._encoded(torch.arange(len(keys), device=keys.device), keys)[:, None]
        keys, values = (x.unflatten(-1, (self.heads, -1)) for x in (keys, values + embedded))
        keys = keys.permute(1, 2, 3, 0).contiguous()  # sentences heads size source
        values = values.permute(1, 2, 0, 3).contiguous()  # sentences heads source size
        return MultiHeadMemory(Memory(keys, values, _mask(is_token, keys)), is_token.sum(0))

    def decoder_inputs(self, x: Steps, memory: MultiHeadMemory) -> Steps:
        countdown = self._encoded(memory.lengths - self._positions(memory, len(x)), x)
        return (x.unflatten(1, (len(memory.lengths), -1)) + countdown[:, :, None]).flatten(1, 2)

    def forward(self, h: Steps, memory: MultiHeadMemory) -> tuple[Steps, Weights, MultiHeadMemory]:
        (keys, values, mask), lengths, step, coverage = memory
        queries = self.query(h)
        queries = queries + self._encoded(self._positions(memory, len(h)), queries)
        sentences, heads, size, _ = keys.shape
        by_head = queries.view(len(h), sentences, -1, heads, size).permute(1, 3, 0, 2, 4)
        scores = torch.add(mask, by_head.flatten(2, 3) @ keys, alpha=size**-0.5)
        if self.coverage:
            by_step, coverage = self.coverage(scores.unflatten(2, (len(h), -1)), coverage)
            scores = by_step.flatten(2, 3)
        weights = scores.softmax(-1)
        contexts = (weights @ values).view(by_head.shape).permute(2, 0, 3, 1, 4).reshape(queries.shape)
        return contexts, weights, MultiHeadMemory(memory.source, lengths, step + len(h), coverage)

    def _positions(self, memory: MultiHeadMemory, steps: int) -> Int[Tensor, "time 1"]:
        """Where in the source the length ratio would put each of the next steps."""
        time = torch.arange(steps, device=memory.lengths.device) + memory.step
        return (time[:, None] / self.length_ratio + 0.5).long()

    def _encoded(self, positions: Int[Tensor, "*shape"], like: Tensor) -> Float[Tensor, "*shape size"]:
        rows = positions.clamp(-_MAX_POSITION, _MAX_POSITION) + _MAX_POSITION
        return F.embedding(rows, self.positional_encoding).to(like.dtype)


class Coverage(nn.Module):
    """aₜ = softmax(scoresₜ), and scoresₜ += M [Σ earlier a; aₜ₋₁; aₜ₋₁ one token on].

    The sum is the coverage of Tu et al. 2016, and aₜ₋₁ the location of Chorowski et al. 2015. They take these
    from the final weights, which needs a loop over time. Here a depends on no earlier step, so a cumulative
    sum serves all steps at once.
    """

    def __init__(self, heads: int) -> None:
        super().__init__()
        avoiding = -0.1 * torch.eye(heads) - 0.02
        self.mix = nn.Parameter(F.pad(avoiding, (0, 2 * heads)))

    def forward(
        self, scores: Float[Tensor, "sentences heads time beams source"], state: CoverageState | None
    ) -> tuple[Tensor, CoverageState]:
        weights = scores.softmax(-1)
        if state is None:
            covered = last = torch.zeros_like(weights[:, :, :1])
        else:
            covered, last = state.unflatten(0, (len(scores), 1, -1)).permute(0, 3, 1, 2, 4).chunk(2, 1)
        if weights.shape[2] > 1:
            covered = torch.cat([covered, weights[:, :, :-1]], 2).cumsum(2)
            last = torch.cat([last, weights[:, :, :-1]], 2)
        signals = torch.cat([covered.clamp(max=_MAX_COVERAGE), last, F.pad(last, (1, -1))], 1)
        shifts = (_COVERAGE_GAIN * self.mix).expand(len(scores), -1, -1) @ signals.flatten(2)
        newest = weights[:, :, -1]
        state = torch.cat([covered[:, :, -1] + newest, newest], 1).transpose(1, 2).flatten(0, 1)
        return scores + shifts.view(scores.shape), state


ATTENTIONS: dict[str, type[Attention]] = {
    "multihead": MultiHeadAttention,
    "additive": AdditiveAttention,
    "dot": DotAttention,
    "general": GeneralAttention,
}
