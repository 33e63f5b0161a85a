"""Steppers made of steppers. Their members must share a vocabulary."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.logits import LogitsProcessors, never_written, require_placeholders
from seq2seq.decoding.search import RULED_OUT, Rows
from seq2seq.decoding.truncation import min_p
from seq2seq.kernels.topk import Scores
from seq2seq.tokens import EOS
from seq2seq.types import State, Step, Stepper


@dataclass(frozen=True)
class States:
    members: tuple[State, ...]

    def select(self, rows: Int[Tensor, " new_rows"], inputs: Int[Tensor, " kept"] | None = None) -> "States":
        return States(tuple(state.select(rows, inputs) for state in self.members))


class _SideBySide:
    """Steps several models on the same tokens. Features are joined; attention and E are the first's."""

    def __init__(self, members: Sequence[Stepper]) -> None:
        self.members = members
        self.layout: list[tuple[int, torch.dtype]] = []

    def start(self) -> States:
        return States(tuple(member.start() for member in self.members))

    def step(self, tokens: Int[Tensor, " rows"], state: States) -> Step:
        steps = [member.step(tokens, own) for member, own in zip(self.members, state.members, strict=True)]
        self.layout = [(step.features.shape[1], step.features.dtype) for step in steps]
        features = torch.cat([step.features for step in steps], dim=1)
        return Step(features, States(tuple(step.state for step in steps)), steps[0].attention)

    def embed(self, tokens: Int[Tensor, "*shape"]) -> Float[Tensor, "*shape embedding"]:
        return self.members[0].embed(tokens)

    def _member_scores(self, features: Float[Tensor, "rows features"]) -> list[Scores]:
        sizes, dtypes = zip(*self.layout, strict=True)
        parts = zip(self.members, features.split(sizes, dim=1), dtypes, strict=True)
        return [member.scores(part.to(dtype).contiguous()) for member, part, dtype in parts]


class Ensemble(_SideBySide):
    """The mean of the members' probabilities."""

    def scores(self, features: Float[Tensor, "rows features"]) -> Scores:
        return torch.stack(self._member_scores(features)).logsumexp(0).sub_(math.log(len(self.members)))


class ExpertMinusAmateur(_SideBySide):
    """Contrastive decoding (Li et al. 2023).

    Tokens with p_expert ≥ α · max p_expert score ln p_expert - ln p_amateur, and the rest -inf. The maximum
    is over the tokens that may be written, so that one of them always stays.
    """

    def __init__(
        self, expert: Stepper, amateur: Stepper, config: DecodingConfig, *, allow_unknown: bool = False
    ) -> None:
        super().__init__([expert, amateur])
        self.plausibility = config.plausibility or 0.1
        self.amateur_temperature = config.amateur_temperature or 0.5
        self.never = never_written(allow_unknown)

    def scores(self, features: Float[Tensor, "rows features"]) -> Scores:
        expert, amateur = self._member_scores(features)
        expert[:, self.never] = -math.inf
        # Finite, since a token that the amateur rules out must not score inf or NaN.
        amateur = amateur.div_(self.amateur_temperature).log_softmax(-1).nan_to_num_(neginf=-1e4)
        return min_p(expert, self.plausibility).sub_(amateur)


class PlausibleOrRequired(LogitsProcessors):
    """The processors under an amateur, whose cut can leave only tokens that the placeholders rule out.

    Such a row writes its next placeholder, or ends if it has written all.
    """

    def __call__(self, rows: Rows) -> tuple[Scores, Scores]:
        log_probs, scores = super().__call__(rows)
        if self.placeholders and (stuck := ~scores.isfinite().any(1)).any():
            way_out = torch.full_like(scores, -math.inf)
            way_out[:, [EOS, *self.placeholders]] = RULED_OUT
            log_probs[stuck] = scores[stuck] = require_placeholders(way_out, rows, self.placeholders)[stuck]
        return log_probs, scores
