"""All that decoding knows of a model.

A batch of inputs is decoded in `rows = inputs * width` rows: row r belongs to input r // width.
The width (beams, samples, look-ahead candidates) may change at any `select`, but it is the same
for every input, which lets an input's rows share one copy of the encoder's memory.
"""

from typing import Any, NamedTuple, Protocol, Self

from jaxtyping import Float, Int
from torch import Tensor


class State(Protocol):
    """What a model remembers of each row. A value: stepping and selecting make new ones."""

    def select(self, rows: Int[Tensor, " new_rows"], inputs: Int[Tensor, " kept"] | None = None) -> Self:
        """Reorder, repeat or drop rows. When whole inputs are dropped, `inputs` lists those that stay."""
        ...


class Step(NamedTuple):
    features: Float[Tensor, "rows features"]
    state: State
    attention: Float[Tensor, "rows heads source"] | None = None


class Stepper(Protocol):
    """A model bound to a batch of inputs."""

    def start(self) -> State:
        """The state before sos, with one row for each input."""
        ...

    def step(self, tokens: Int[Tensor, " rows"], state: Any) -> Step:
        """Feed each row a token. The vocabulary is not scored, so looking ahead is cheap."""
        ...

    def scores(self, features: Float[Tensor, "rows features"]) -> Float[Tensor, "rows vocabulary"]:
        """Next-token log-probabilities, in a new float32 tensor that the caller may overwrite."""
        ...

    def embed(self, tokens: Int[Tensor, "*shape"]) -> Float[Tensor, "*shape embedding"]:
        """The tokens' rows of E."""
        ...
