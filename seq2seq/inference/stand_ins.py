"""Short numbers that take the place of spans which the model would garble."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import regex

_DIGITS = regex.compile(r"\d+")


@dataclass(frozen=True)
class StandIns:
    spans: Mapping[str, str] = field(default_factory=dict)
    """What the user wrote, by its stand-in."""

    def restored(self, text: str) -> str:
        return _DIGITS.sub(lambda found: self.spans.get(found[0], found[0]), text)
