"""Lets the decoder look back at the source."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from seq2seq.model.cells import Sequence
from seq2seq.model.config import ModelConfig
from seq2seq.model.coverage import Coverage, Looked
from seq2seq.model.layers import layer_norm

_FARTHEST = 1024  # places beyond this look alike
_PLACE_GAIN, _SLOWEST_WAVE = 0.5, 200


class Memory(NamedTuple):
    """The encoded sentences. Each is held once, however many beams read it."""

    keys: Float[Tensor, "sentences heads size source"]
    values: Float[Tensor, "sentences heads source size"]
    mask: Float[Tensor, "sentences 1 1 source"]
    """0 at tokens and -inf at padding."""
    lengths: Int[Tensor, " sentences"]

    def select(self, sentences: Int[Tensor, " kept"]) -> "Memory":
        return Memory(*(tensor.index_select(0, sentences) for tensor in self))


class Attention(nn.Module):
    """weights = softmax(q·k / √size) over the source, context = Σ weights · v, in each of several heads.

    Three things let a short run find its alignments:
    - Keys and queries carry sinusoids of their places (Vaswani et al. 2017), so heads start diagonal.
    - Values carry the source token's own row of E, a short way from a word to its translation (Nguyen and
      Chiang 2018).
    - The decoder is told how much source would be left, if it were translated at an even pace.
    """

    waves: Tensor

    def __init__(
        self, config: ModelConfig, encoder_size: int, decoder_size: int, length_ratio: float
    ) -> None:
        super().__init__()
        self.heads, self.length_ratio, size = config.heads, length_ratio, config.embedding_size
        self.norm = layer_norm(encoder_size, config.plain)
        self.key_and_value = nn.Linear(encoder_size, 2 * size)
        self.query = nn.Linear(decoder_size, size)
        self.coverage = Coverage(config.heads) if config.coverage else None
        half = (size + 1) // 2
        angles = torch.arange(-_FARTHEST, _FARTHEST + 1)[:, None] * _SLOWEST_WAVE ** -(
            torch.arange(half) / half
        )
        waves = _PLACE_GAIN * torch.cat([angles.sin(), angles.cos()], 1)[:, :size]
        self.register_buffer("waves", waves, persistent=False)

    def remember(self, states: Sequence, embedded: Sequence, is_token: Bool[Tensor, "source rows"]) -> Memory:
        """`states` have been through `norm`."""
        keys, values = self.key_and_value(states).chunk(2, -1)
        keys = keys + self._signal(torch.arange(len(keys), device=keys.device), keys)[:, None]
        keys, values = (x.unflatten(-1, (self.heads, -1)) for x in (keys, values + embedded))
        mask = (
            keys.new_zeros(is_token.shape).masked_fill_(~is_token, -math.inf).t()[:, None, None].contiguous()
        )
        keys, values = keys.permute(1, 2, 3, 0).contiguous(), values.permute(1, 2, 0, 3).contiguous()
        return Memory(keys, values, mask, is_token.sum(0))

    def places(self, position: int, steps: int) -> Int[Tensor, "time 1"]:
        """Where in the source an even pace would be at each of the next steps."""
        time = torch.arange(position, position + steps, device=self.waves.device)
        return (time[:, None] / self.length_ratio + 0.5).long()

    def with_countdown(self, x: Sequence, memory: Memory, places: Int[Tensor, "time 1"]) -> Sequence:
        left = self._signal(memory.lengths - places, x)
        return (x.unflatten(1, (len(memory.lengths), -1)) + left[:, :, None]).flatten(1, 2)

    def forward(
        self, h: Sequence, memory: Memory, places: Int[Tensor, "time 1"], looked: Looked | None
    ) -> tuple[Sequence, Float[Tensor, "sentences heads queries source"], Looked | None]:
        """The contexts, weights and coverage. A sentence's steps and beams are all queries on its memory."""
        queries = self.query(h)
        queries = queries + self._signal(places, queries)
        sentences, heads, size, _ = memory.keys.shape
        by_head = queries.view(len(h), sentences, -1, heads, size).permute(1, 3, 0, 2, 4)
        logits = torch.add(memory.mask, by_head.flatten(2, 3) @ memory.keys, alpha=size**-0.5)
        if self.coverage:
            by_step, looked = self.coverage(logits.unflatten(2, (len(h), -1)), looked)
            logits = by_step.flatten(2, 3)
        weights = logits.softmax(-1)
        contexts = (weights @ memory.values).view(by_head.shape).permute(2, 0, 3, 1, 4)
        return contexts.reshape(queries.shape), weights, looked

    def _signal(self, places: Int[Tensor, "*shape"], like: Tensor) -> Float[Tensor, "*shape size"]:
        return nn.functional.embedding(places.clamp(-_FARTHEST, _FARTHEST) + _FARTHEST, self.waves).to(
            like.dtype
        )
