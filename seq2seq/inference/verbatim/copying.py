"""Checks a translation for what it must copy from its source, and repairs it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

import regex

from seq2seq.inference.verbatim.numbers import NUMBER, in_ascii, value, values_in
from seq2seq.inference.verbatim.spans import PLACE, SPACED, WORD
from seq2seq.inference.verbatim.stand_ins import StandIns

_LIKENESS = 0.6
_SPACE_AND_NUMBER = regex.compile(rf" ?({NUMBER.pattern})")
_SCALES = "thousand|[mb]illi|trilli|lakh|crore|ہزار|لاکھ|کروڑ|ارب|ملین|लाख|करोड़|万|亿"
_SCALED = regex.compile(rf"({NUMBER.pattern}) ?(?:{_SCALES})|{NUMBER.pattern}", regex.IGNORECASE)


class Tag(NamedTuple):
    text: str
    word: int
    """The source word that it comes before or, if it closes, after."""
    closes: bool
    stands_apart: bool
    """Whether a space is between it and that word."""


@dataclass(frozen=True)
class Copies:
    """What one source's translation must hold."""

    source: str = ""
    """As the model reads it."""
    terms: tuple[str, ...] = ()
    stand_ins: StandIns = StandIns()
    tags: tuple[Tag, ...] = ()
    before: str = ""
    after: str = ""
    """The tags and emoji at either end, which the model never sees."""
    given: str = ""
    """What the user asked for in the output: a prefix and a glossary's terms."""

    def __bool__(self) -> bool:
        held = self.terms or self.tags or self.before or self.after or NUMBER.search(self.source)
        return bool(held or (self.source and self.is_wordless))

    def missing(self, text: str) -> list[str]:
        """The terms, numbers and stand-ins that a text lacks."""
        return [term for term in self.terms if not whole(term).search(text)] + self._missing_numbers(text)

    def respelled(self, text: str, is_common: Callable[[str], bool] = lambda _: False) -> str:
        """The text with its near misses put right, such as 18600 for 1860. A common word is no miss."""
        ours = f"{self.source} {self.given}"
        words = set(WORD.findall(ours))
        for term in self.terms:
            if not whole(term).search(text):
                strange = [w for w in WORD.findall(text) if w[0].isupper() == term[0].isupper()]
                for word in _nearest(term, (w for w in strange if w not in words and not is_common(w))):
                    text = whole(word).sub(term, text)
        known = values_in(ours)
        for number in self._missing_numbers(text):
            strange = [n for n in NUMBER.findall(text) if value(n) not in known]
            for wrong in _nearest(value(number), map(value, strange)):
                text = _renumbered(text, wrong, in_ascii(number))
        return text

    @property
    def is_wordless(self) -> bool:
        """Whether there is nothing to translate."""
        return not any(map(str.isalpha, self.source))

    def finished(self, text: str) -> str:
        """The text that the user gets, from one that lacks nothing and has `PLACE` for each tag."""
        first, *rest = self._each_once(text).strip().split(PLACE, len(self.tags))
        restored = self.stand_ins.restored
        tagged = (tag.text + restored(piece) for tag, piece in zip(self.tags, rest, strict=True))
        return "".join([self.before, restored(first), *tagged, self.after])

    def numbers(self) -> dict[str, str]:
        """The source's numbers and stand-ins, by value."""
        numbers = [*NUMBER.findall(self.without_terms(self.source)), *self.stand_ins.spans]
        return {value(number): number for number in numbers}

    def _missing_numbers(self, text: str) -> list[str]:
        written = values_in(self.without_terms(text))
        # 5 million is rightly 50 lakh, so only such a number's leading digits must be kept.
        scaled = {value(number) for number in _SCALED.findall(self.source) if number}
        leads = set(map(_leading_digits, written))
        return [
            number
            for own, number in self.numbers().items()
            if own not in written
            and not (own in scaled and number not in self.stand_ins.spans and _leading_digits(own) in leads)
        ]

    def without_terms(self, text: str) -> str:
        """The 19 of COVID-19 is not the 19 of a date."""
        for term in self.terms:
            text = whole(term).sub(" ", text)
        return text

    def _each_once(self, text: str) -> str:
        """Drop a stand-in's repeats and its garbled copies. A lone digit is a number word, translated."""
        spans, seen = self.stand_ins.spans, set()
        known = values_in(f"{self.source} {self.given}") | spans.keys()

        def once(found: regex.Match[str]) -> str:
            number = value(found[1])
            if number in seen or (number not in known and len(number) > 1 and _nearest(number, spans)):
                return " " * (found[0].startswith(" ") and bool(SPACED.match(text, found.end())))
            if number in spans:
                seen.add(number)
            return found[0]

        return _SPACE_AND_NUMBER.sub(once, text) if spans else text


def _leading_digits(number: str) -> str:
    return number.replace(".", "").strip("0")


def _nearest(word: str, others: Iterable[str]) -> list[str]:
    return get_close_matches(word, list(others), 1, _LIKENESS)


def _renumbered(text: str, wrong: str, right: str) -> str:
    return NUMBER.sub(lambda found: right if value(found[0]) == wrong else found[0], text)


@lru_cache(maxsize=1024)
def whole(term: str) -> regex.Pattern[str]:
    """Finds a term that is not part of a longer one."""
    inside = r"[\p{Lu}\p{Ll}\d]"
    return regex.compile(rf"(?<!{inside}){regex.escape(term)}(?!{inside})", regex.IGNORECASE)
