"""Steppers made of steppers. Their members must share a vocabulary."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, pairwise

from seq2seq.arrays import Array, Scores, Shaped, beside, log_softmax, namespace, row_max
from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.logits import LogitsProcessors, never_written
from seq2seq.decoding.search import RULED_OUT, Rows
from seq2seq.decoding.truncation import min_p
from seq2seq.stepper import Indices, Packing, State, Step, Stepper
from seq2seq.tokens import EOS


@dataclass(frozen=True)
class States:
    members: tuple[State, ...]

    def select(
        self, rows: Indices, inputs: Indices | None = None, packing: Packing | None = None
    ) -> "States":
        return States(tuple(state.select(rows, inputs, packing) for state in self.members))


class _SideBySide:
    """Steps several models on the same tokens. Features are joined; attention and E are the first's."""

    def __init__(self, members: Sequence[Stepper]) -> None:
        self.members = members
        self.sizes: list[int] = []

    def start(self) -> States:
        return States(tuple(member.start() for member in self.members))

    def step(self, tokens: Shaped[Array, " rows"], state: States) -> Step:
        steps = [member.step(tokens, own) for member, own in zip(self.members, state.members, strict=True)]
        self.sizes = [step.features.shape[1] for step in steps]
        features = namespace(tokens).concatenate([step.features for step in steps], 1)
        return Step(features, States(tuple(step.state for step in steps)), steps[0].attention)

    def embed(self, tokens: Shaped[Array, "*shape"]) -> Shaped[Array, "*shape embedding"]:
        return self.members[0].embed(tokens)

    def _member_scores(self, features: Shaped[Array, "rows features"]) -> list[Scores]:
        parts = (features[:, start:stop] for start, stop in pairwise([0, *accumulate(self.sizes)]))
        return [member.scores(part) for member, part in zip(self.members, parts, strict=True)]


class Ensemble(_SideBySide):
    """The mean of the members' probabilities."""

    def scores(self, features: Shaped[Array, "rows features"]) -> Scores:
        return mean_probability(self._member_scores(features))


def mean_probability(log_probs: Sequence[Array]) -> Array:
    """The logarithm of the mean of some probabilities, from theirs."""
    xp = namespace(log_probs[0])
    best = reduce(xp.maximum, log_probs).clip(min=-1e30)  # finite, since inf - inf is NaN
    return best + xp.log(sum(xp.exp(own - best) for own in log_probs) / len(log_probs))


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

    def scores(self, features: Shaped[Array, "rows features"]) -> Scores:
        expert, amateur = self._member_scores(features)
        expert[:, beside(expert, self.never)] = -math.inf
        # Finite, since a token that the amateur rules out must not score inf or NaN.
        amateur = namespace(amateur).nan_to_num(log_softmax(amateur / self.amateur_temperature), neginf=-1e4)
        return min_p(expert, self.plausibility) - amateur


class PlausibleOrRequired(LogitsProcessors):
    """The processors under an amateur, whose cut can leave only tokens that the placeholders rule out.

    Such a row writes its next placeholder, or ends if it has written all.
    """

    def __call__(self, rows: Rows) -> tuple[Scores, Scores]:
        log_probs, scores = super().__call__(rows)
        if self.placeholders:
            xp, stuck = namespace(scores), row_max(scores) == -math.inf
            way_out = xp.full_like(scores, -math.inf)
            way_out[:, EOS] = way_out[:, self.placeholders.tokens] = RULED_OUT
            way_out = self.placeholders(way_out, rows)
            return xp.where(stuck, way_out, log_probs), xp.where(stuck, way_out, scores)
        return log_probs, scores
