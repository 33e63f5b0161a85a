"""What goes into a search and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from seq2seq.tokens import EOS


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


@dataclass(frozen=True)
class Hypothesis:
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


Path = tuple["Path", int, float] | None
"""A back-pointer, a token and its log-probability. Paths share their beginnings, so no step copies them."""


def unwind(path: Path, length: int) -> tuple[list[int], list[float]]:
    """A path's last `length` tokens, less any eos, and their log-probabilities."""
    tokens: list[int] = []
    log_probs: list[float] = []
    while path and len(log_probs) < length:
        path, token, log_prob = path
        log_probs.append(log_prob)
        if token != EOS:
            tokens.append(token)
    return tokens[::-1], log_probs[::-1]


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
    finished: list[Hypothesis] = field(default_factory=list)
