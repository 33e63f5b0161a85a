"""Finds the spans of a source that must come through as they were written.

Each pattern consumes what it scans or has a bound, so a line takes time in proportion to its length.
"""

from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

import regex

from seq2seq.data.languages import script_of
from seq2seq.data.tokenizer import Tokenizer

PLACE = "\ue000"
"""Marks where a span was taken out. One in the user's own text is itself taken out."""

SPACED = regex.compile(r"(?![\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])\w")
"""A letter or digit of a script that puts spaces between its words."""

Kind = Literal["tag", "emoji", "literal", "number", "term"]
"""A term, such as a name, is left for the model to read. The others are hidden from it."""

_BRACKETED = r"\([^\s()<>]{0,200}+\)|\[[^\s\[\]<>]{0,200}+\]"
_ADDRESS = r"""[^\s<>"“”«»()\[\]\p{Han}，。、.,;:!?'’،؛؟۔]"""
_REST = rf"(?:[.,;:!?'’]*+(?:{_ADDRESS}++|{_BRACKETED}))*+"  # a sentence's punctuation is not the address's
_ENDINGS = (
    "com|org|net|edu|gov|info|io|ai|app|dev|co|tv|eu|in|pk|uk|de|fr|"
    "txt|pdf|docx?|xlsx?|csv|json|xml|html?|md|py|js|png|jpe?g|zip"
)
_LITERALS = (
    rf"(?:[a-z][a-z0-9+]{{1,15}}+://|www\.|mailto:){_REST}",
    r"[\p{Latin}\d_][\p{Latin}\d_.+%'-]{0,63}+@[\w-]{1,63}+(?:\.[\p{Latin}\d-]++)++",  # e-mail
    rf"(?:[A-Za-z0-9_-]{{1,63}}+\.){{1,8}}(?:{_ENDINGS})\b(?:/{_REST})?",
    rf"(?<![\w/])(?:(?:~|\.\.?)?/|[A-Za-z]:\\|\\\\)(?=[A-Za-z_.]){_REST}",  # paths
    rf"(?:[A-Za-z0-9_.-]{{1,63}}+[/\\]){{1,16}}+[\w-]{{1,63}}+\.[a-z]{_REST}",
    r"[@#]\p{L}\w*+|@\w++|--[a-z][\w-]*+",
    r"\+\d[\d ()-]{6,20}\d++",  # telephone
    r"(?<![^\s(])[-−][0-9]++(?:[.,][0-9]++)*+(?!\w)",  # a model drops a minus sign
)
_PLACEHOLDERS = (
    r"(?<![\w`])`{1,3}+(?!\s)[^`]{1,200}+(?<!\s)`{1,3}+(?![\w`])",  # code, but not ``quotes'' or don`t
    r"&#?\w{1,10}+;|\$?\{\{?[^{}]{0,100}+\}\}?|\$[A-Z_]\w*+",
    r"(?<!\d)%(?:\(\w{1,50}+\)|\d\$)?[-+0-9.]{0,6}+l{0,2}[sdifux@](?![a-z])",
    PLACE,
)
_TAG = r"</?[A-Za-z][^<>]{0,1000}+>"
_PICTURE = r"\p{Extended_Pictographic}\p{Regional_Indicator}"
_EMOJI = rf"(?:[{_PICTURE}]|[\d#*]\ufe0f?\u20e3)[{_PICTURE}\p{{Grapheme_Extend}}\p{{Emoji_Modifier}}\u200d]*+"
_CASED = r"[\p{Lu}\p{Ll}\d_][\p{Lu}\p{Ll}\p{M}\d_]*+"
WORD = regex.compile(rf"{_CASED}(?:(?:[-'’]|(?<=\d)[.,:/٫٬](?=\d)){_CASED})*+")
_SPAN = regex.compile(
    rf"(?P<tag>{_TAG})|(?P<emoji>{_EMOJI})"
    rf"|(?P<literal>(?<![A-Za-z0-9])(?:{'|'.join(_LITERALS)})|{'|'.join(_PLACEHOLDERS)})"
    rf"|(?P<word>{WORD.pattern})"
    r"|(?P<uncased>\p{Lo}[\p{Lo}\p{M}\u200c]*+)"
)
_IDENTIFIER = regex.compile(r"\p{Ll}\p{Lu}|\p{L}\d|\d\p{Lu}|\p{Lu}-\d|\w_\w")
_DIGITS = regex.compile(r"\d++(?:[-.,:/٫٬]\d++)*+")
_SHORT_NUMBER = regex.compile(r"\d{1,4}|\d{1,3}[.,٫٬]\d{1,3}")
_LATIN, _NOT_LATIN = regex.compile(r"\p{Latin}"), regex.compile(r"(?![\p{Latin}\p{Common}])\p{L}")
_NAME = regex.compile(r"\p{Lu}[\p{L}\p{M}]++")
_OPENING = regex.compile(r"""(?<=(?:^|[.!?:] )["“‘'(]?)""")
_LONGEST_TERM, _LONGEST_AFFIX, _SHORTEST_STEM = 16, 3, 5
_CAPITALISE_NOUNS = {"de", "lb"}


class Span(NamedTuple):
    start: int
    end: int
    kind: Kind


class Finder:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.script = script_of(tokenizer.source_lang)
        self.foreign = _LATIN if self.script and not self.script.match("a") else _NOT_LATIN

    def spans(self, text: str, fixed: Collection[str] = ()) -> Iterator[Span]:
        """`fixed` holds the words that a glossary translates, case-folded."""
        mixed = bool(self.script and self.script.search(text) and self.foreign.search(text))
        for found in _SPAN.finditer(text):
            word, (start, end) = found[0], found.span()
            parts = [part in fixed for part in regex.findall(r"\w+", word.casefold())] if fixed else []
            if found.lastgroup in ("tag", "emoji"):
                yield Span(start, end, "tag" if found["tag"] else "emoji")
            elif found.lastgroup == "literal":
                if not (parts and all(parts)):
                    yield Span(start, end, "literal")
            elif word.isalpha() and word.islower() and not mixed:
                continue  # most words, so they take the short way
            elif not any(parts):
                yield from self._in_word(word, start, mixed, bool(_OPENING.match(text, start)))

    def _in_word(self, word: str, start: int, mixed: bool, opens: bool) -> Iterator[Span]:
        stem = _stem(word)
        end = start + len(stem)
        if mixed and self.foreign.match(stem):
            yield Span(start, end, "term" if WORD.match(stem) and not self._unseen(stem) else "literal")
        elif _IDENTIFIER.search(stem) or (self._is_name(word) and not (opens and self._is_derived(word))):
            yield Span(start, end, "term" if len(stem) <= _LONGEST_TERM else "literal")
        else:
            for digits in _DIGITS.finditer(word):
                if not _SHORT_NUMBER.fullmatch(digits[0]):
                    yield Span(start + digits.start(), start + digits.end(), "number")

    def _is_name(self, word: str) -> bool:
        first = _NAME.match(word)
        return (
            first is not None
            and self.tokenizer.source_lang not in _CAPITALISE_NOUNS
            and self._unseen(word)
            and self._unseen(first[0])
        )

    def _is_derived(self, word: str) -> bool:
        """Whether it is a known word with an affix, as Unhappily is."""
        stems = (stem for n in range(1, _LONGEST_AFFIX + 1) for stem in (word[n:], word[:-n]))
        return any(len(stem) >= _SHORTEST_STEM and not self._unseen(stem) for stem in stems)

    def _unseen(self, word: str) -> bool:
        return self.tokenizer.unseen_share(word) > 0


def terms_in(text: str, terms: Collection[str]) -> tuple[str, ...]:
    """Those of a line's terms that are in one part of it."""
    return tuple(dict.fromkeys(w for w in map(_stem, WORD.findall(text)) if w in terms)) if terms else ()


def _stem(word: str) -> str:
    return word.removesuffix("'s").removesuffix("’s")
