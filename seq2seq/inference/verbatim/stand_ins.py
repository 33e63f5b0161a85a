"""Short numbers that take the place of spans which the model would garble."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

import regex

from seq2seq.inference.verbatim.numbers import NUMBER, value
from seq2seq.inference.verbatim.spans import PLACE, SPACED

# Urdu writes a year with a hamza after it, and a model may take a stand-in for a year.
_SLOT = regex.compile(rf"({NUMBER.pattern})(?:ء(?!\w))?")
_TOUCHED = regex.compile(rf"(?<=\w|\d[.,٫٬])(?={PLACE})|(?<={PLACE})(?=\w|[.,٫٬]?[\d{PLACE}])")


@dataclass(frozen=True)
class StandIns:
    spans: Mapping[str, str] = field(default_factory=dict)
    """What the user wrote, by its stand-in."""

    def restored(self, text: str) -> str:
        """The text with each stand-in's span in its place."""
        return _SLOT.sub(self._filled, text) if self.spans else text

    def _filled(self, slot: regex.Match[str]) -> str:
        span = self.spans.get(value(slot[1]))
        if span is None:
            return slot[0]
        before, after = slot.string[: slot.start()][-1:], slot.string[slot.end() :][:1]
        return " " * bool(SPACED.match(before)) + span + " " * bool(SPACED.match(after))


def with_stand_ins(sentence: str, spans: list[str], taken: set[str]) -> tuple[str, StandIns]:
    """The sentence with a number for each `PLACE`, and what each stands for. No `taken` number is used."""
    stand_ins = dict(zip((number for number in _candidates() if number not in taken), spans, strict=False))
    numbers = iter(stand_ins)
    return regex.sub(PLACE, lambda _: next(numbers), _TOUCHED.sub(" ", sentence)), StandIns(stand_ins)


def _candidates() -> Iterator[str]:
    """Short numbers that no model would spell out, with no doubled digit to lose count of."""
    return (number for number in map(str, count(23)) if "0" not in number and number[-1] != number[-2])
