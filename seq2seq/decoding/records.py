"""What goes into a search and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Request:
    """What one input asks for. Where the config also limits the length, the tighter limit holds."""

    max_tokens: int
    """The most new tokens."""
    prefix: Sequence[int] = ()
    """A prompt or forced prefix, without sos."""
    required: Sequence[Sequence[int]] = ()
    """Phrases that beam search's output must hold."""
    seed: int = 0
    """Names the input's own random stream."""
    min_tokens: int = 0
    """The fewest new tokens."""


class Hypothesis(NamedTuple):
    tokens: list[int]
    """The new tokens, without the prefix, sos and eos."""
    log_probs: list[float]
    """The stepper's own score of each new token, and last of eos if it ended."""
    score: float
    """What the strategy ranked it by."""
    ended: bool
    """True if it reached eos, false if the length limit cut it."""
    proved: bool | None = None
    """Under exact search, whether nothing can score higher."""


@dataclass
class Job:
    """A request under way. Positions count the tokens after sos, the prefix among them."""

    index: int
    request: Request
    start: int
    """The position of the first new token."""
    earliest_eos: int
    end: int
    """The position that no token may take."""
