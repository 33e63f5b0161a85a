"""Hides addresses, format fields, code, long numbers, tags and emoji from a model, and puts them back.

The model reads a short number, a stand-in, for each such span but a tag or emoji. A span with no stand-in is
inserted where attention was on the word beside it (after Jean et al. 2015). The model's own words and numbers
are never changed: an output that spoils a stand-in is not mended, but searched for again without any.
"""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Float

from seq2seq.data.batching import Examples
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.tokens import UNK

MARKS = FIELD, OPENING, CLOSING = "\ue000", "\ue001", "\ue002"
"""What a span leaves in a masked text: one that gets a stand-in, one that goes with the word after it, and
one that goes with the word before it. A mark in the user's own text is itself a span."""

# Each pattern consumes what it scans or has a bound, so a line takes time in proportion to its length.
_BRACKETED = r"\([^\s()<>]{0,200}+\)|\[[^\s\[\]<>]{0,200}+\]"
_ADDRESS = r"""[^\s<>"“”«»()\[\]\p{Han}，。、.,;:!?'’،؛؟۔]"""
_REST = rf"(?:[.,;:!?'’]*+(?:{_ADDRESS}++|{_BRACKETED}))*+"  # a sentence's punctuation is not the address's
_ENDINGS = (
    "com|org|net|edu|gov|info|io|ai|app|dev|co|tv|eu|in|pk|uk|de|fr|"
    "txt|pdf|docx?|xlsx?|csv|json|xml|html?|md|py|js|png|jpe?g|zip"
)
_ADDRESSES = (
    rf"(?:[a-z][a-z0-9+]{{1,15}}+://|www\.|mailto:){_REST}",
    r"[\p{Latin}\d_][\p{Latin}\d_.+%'-]{0,63}+@[\w-]{1,63}+(?:\.[\p{Latin}\d-]++)++",  # e-mail
    rf"(?:[A-Za-z0-9_-]{{1,63}}+\.){{1,8}}(?:{_ENDINGS})\b(?:/{_REST})?",
    rf"(?<![\w/])(?:(?:~|\.\.?)?/|[A-Za-z]:\\|\\\\)(?=[A-Za-z_.]){_REST}",  # paths
    rf"(?:[A-Za-z0-9_.-]{{1,63}}+[/\\]){{1,16}}+[\w-]{{1,63}}+\.[a-z]{_REST}",
    r"[@#]\p{L}\w*+|@\w++|--[a-z][\w-]*+|[A-Za-z0-9]++(?:_++[A-Za-z0-9]++)++",
    r"\+\d[\d ()-]{6,20}\d++",  # telephone
)
_FIELDS = (
    r"(?<![\w`])`{1,3}+(?!\s)[^`]{1,200}+(?<!\s)`{1,3}+(?![\w`])",  # code, but not ``quotes'' or don`t
    r"\$?\{\{?[^{}]{0,100}+\}\}?|\$[A-Z_]\w*+",
    r"(?<!\d)%(?:\(\w{1,50}+\)|\d\$)?[-+0-9.]{0,6}+l{0,2}[sdifux@](?![a-z])",
    f"[{''.join(MARKS)}]",
)
# A model garbles numbers of four digits or more and drops minus signs, but takes a hidden year for an age.
_LONG_NUMBER = (
    r"(?<![\d.,٫٬:A-Za-z])(?:(?<![^\s(])[-−]\p{Sc}?|\p{Sc}?(?=(?:\d[.,٫٬]?){3}\d|\d++[-/]\d++[-/]\d))"
    r"\d++(?:[-/.,٫٬]\d++)*+(?![A-Za-z]|:\d)"
)
_YEARS = regex.compile(r"(?:1[5-9]|20)\d\d(?:[-/]\d{2,4})?")
_ONE_SEPARATOR = regex.compile(r"\D*\d{1,3}[.,]\d{1,3}")
_DECIMAL_POINT = {"en", "ur", "hi", "bn", "gu", "mr", "ne", "pa", "ta", "te", "he", "ja", "ko", "th", "zh"}
_TITLE = r"[A-Z][a-z]++ [^=<>/]{1,1000}+>"  # <Your name here> is prose
_TAG = rf"</?(?!{_TITLE})[A-Za-z](?:[^=<>]{{0,1000}}+=[^<>]{{0,1000}}+|[\w:. -]{{0,1000}}+/?)>"
_PICTURE = r"\p{Extended_Pictographic}\p{Regional_Indicator}"
_EMOJI = rf"(?:[{_PICTURE}]|[\d#*]\ufe0f?\u20e3)[{_PICTURE}\p{{Grapheme_Extend}}\p{{Emoji_Modifier}}\u200d]*+"
_SPAN = regex.compile(
    rf"(?P<tag>{_TAG})|(?P<emoji>{_EMOJI})|(?P<entity>&#?\w{{1,10}}+;)"
    rf"|(?<![A-Za-z0-9])(?:{'|'.join(_ADDRESSES)})|{'|'.join(_FIELDS)}|(?P<number>{_LONG_NUMBER})"
)
_JOINER = regex.compile(r",? ?|[-/.:_]")
_UNNUMBERED = regex.compile(r"%[-+0-9.]*+l*+[a-z@]|\{(?::[^{}]*+)?\}")
_NESTING = regex.compile(r"<(/?)[^<>]*[^/<>]>")

_MARK = regex.compile(f"[{''.join(MARKS)}]")
_ENDS = regex.compile(rf"([{OPENING}{CLOSING} ]*+)(.*[^{OPENING}{CLOSING} ]|)(.*)")
_RUN = regex.compile(rf"( ?{CLOSING})++|[{OPENING}{FIELD}](?: ?{_MARK.pattern})*+ ?")
_TAG_RUN = regex.compile(rf"( ?{CLOSING})++|{OPENING}(?: ?[{OPENING}{CLOSING}])*+ ?")
_SPACED = regex.compile(r"(?![\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])\w")
_TOUCHED = regex.compile(rf"(?<=\w|\d[.,٫٬])(?={FIELD})|(?<={FIELD})(?=\w|[.,٫٬]?[\d{FIELD}])")

_NUMBER = regex.compile(r"\d++(?:[.,٫٬]\d++|،\d{3}(?!\d))*+")
_GROUPED = regex.compile(r"([1-9]\d{0,2}(?:\.\d{2,3}){0,8}\.\d{3})(\.\d+)?")  # 1,00,000 too
_ASCII_SEPARATORS = str.maketrans("٫٬", ".,")
# A stand-in is a whole number, so not the 26 of 26 000. Urdu writes a hamza after what it takes for a year.
_SLOT = regex.compile(rf"({_NUMBER.pattern}(?: \d{{3}}(?!\d))*+)(?:ء(?!\w))?")


def masked(text: str, tokenizer: Tokenizer, fixed: Collection[str] = ()) -> tuple[str, list[str]]:
    """The text with a mark for each span, and the spans. `fixed` has a glossary's words, which are read."""
    pieces: list[str] = []
    spans: list[str] = []
    end = 0
    for found in _SPAN.finditer(text):
        span, gap = _in_ascii(found[0]) if found["number"] else found[0], text[end : found.start()]
        mark = CLOSING if found["emoji"] or span.startswith("</") else OPENING if found["tag"] else FIELD
        is_term = all(word in fixed for word in regex.split(r"\b[-./]\b", span.casefold()))
        if (is_term and span[0].isalnum()) or _is_read(span, found.lastgroup, tokenizer):
            continue
        if mark == FIELD and pieces[-1:] == [FIELD] and _JOINER.fullmatch(gap):
            spans[-1] += gap + span
        else:
            pieces += [gap, mark]
            spans.append(span)
        end = found.end()
    return "".join(pieces) + text[end:], spans


def _is_read(span: str, kind: str | None, tokenizer: Tokenizer) -> bool:
    """Whether a span is better left to this model."""
    if kind == "entity":  # in text that Moses has escaped, they are the punctuation
        (ids,) = tokenizer.encode_source(["&apos;"])
        return len(ids) <= 3 and UNK not in ids
    if kind == "number" and _ONE_SEPARATOR.fullmatch(span):  # 25,000 as typed is 25 to a German
        return not {tokenizer.source_lang, tokenizer.target_lang} <= _DECIMAL_POINT
    return bool(_YEARS.fullmatch(span))


class Insertion(NamedTuple):
    """Spans in a row that the model does not see."""

    text: str
    word: int
    """The source word that they come before or, if they close, after."""
    closes: bool


@dataclass(frozen=True)
class Placeholders:
    """One sentence as the model reads it, and what was hidden."""

    source: str = ""
    spans: Mapping[str, str] = field(default_factory=dict)
    """What the user wrote, by its stand-in."""
    insertions: Sequence[Insertion] = ()
    ends: tuple[str, str] = ("", "")
    """The tags and emoji before and after the sentence."""
    wordless: str = ""
    """The whole sentence, if it has nothing to translate."""
    fallback: "Placeholders | None" = None
    """The same sentence with insertions in place of the stand-ins."""

    def __bool__(self) -> bool:
        return bool(self.spans or self.insertions or any(self.ends) or self.wordless)

    def fits(self, text: str) -> bool:
        """Whether a translation has each stand-in once, and those of fields such as %s in their order."""
        plain = _in_ascii(text)
        written = [number for number in _SLOT.findall(plain) if number in self.spans]
        ordered = [number for number, span in self.spans.items() if _UNNUMBERED.search(span)]
        once = all(number in written and plain.count(number) == 1 for number in self.spans)
        return once and ordered == [number for number in written if number in ordered]

    def restored(self, text: str) -> str:
        """The text with each stand-in's span in its place."""

        def filled(slot: regex.Match[str]) -> str:
            if (span := self.spans.get(_in_ascii(slot[1]))) is None:
                return slot[0]
            before, after = text[: slot.start()][-1:], text[slot.end() :][:1]
            return " " * bool(_SPACED.match(before)) + span + " " * bool(_SPACED.match(after))

        return _SLOT.sub(filled, text) if self.spans else text

    def finished(
        self,
        text: str,
        attention: Float[np.ndarray, "words source_words"] | None,
        prefix: str = "",
        terms: Sequence[str] = (),
    ) -> str:
        """A translation that fits, with every span. None goes inside its prefix or a glossary's terms.

        Without attention, an insertion goes as far into the translation as it was into the source.
        """
        words = [word.span() for word in regex.finditer(r"\S+", text)] or [(0, 0)]
        columns = len(self.source.split())
        if attention is None or attention.shape != (len(words), columns):
            attention = -abs(np.arange(len(words))[:, None] / len(words) - np.arange(columns) / columns)
        elements = [
            (sorted(int(attention[:, min(each.word, columns - 1)].argmax()) for each in element), element)
            for element in _elements(self.insertions)
        ]
        elements.sort(key=lambda pair: pair[0])
        insertions = [insertion for _, element in elements for insertion in element]
        phrases = [found.span() for term in terms for found in regex.finditer(regex.escape(term), text)]
        result, done = "", 0
        for insertion, row in zip(insertions, sorted(i for rows, _ in elements for i in rows), strict=True):
            at = max(words[row][insertion.closes], done, len(prefix))
            at = max([at, *(end for start, end in phrases if start < at < end)])
            result, done = result + self.restored(text[done:at]) + insertion.text, at
        return " ".join((result + self.restored(text[done:])).split()).join(self.ends)


def placeholders(sentence: str, spans: Sequence[str], given: str = "", stand_in: bool = True) -> Placeholders:
    """The placeholders of a masked sentence. No stand-in is among its digits or those of `given`."""
    each = iter(spans)

    def typed(text: str) -> str:
        return _MARK.sub(lambda _: next(each), text)

    first, middle, last = _ENDS.findall(sentence)[0]
    taken = _in_ascii(f"{sentence} {given}")
    # No model spells these out or means an hour by them, and they have no doubled digit to lose count of.
    numbers = (n for n in map(str, count(26)) if "0" not in n and n[-1] != n[-2] and n not in taken)
    stand_ins: dict[str, str] = {}

    def numbered(_: regex.Match[str]) -> str:
        stand_ins[number := next(numbers)] = next(each)
        return number

    insertions: list[Insertion] = []
    before, source, end = typed(first), "", 0
    for run in [*(_TAG_RUN if stand_in else _RUN).finditer(middle), None]:
        piece = _MARK.sub(numbered, _TOUCHED.sub(" ", middle[end : run and run.start()]))
        parted = insertions and middle[end - 1] == " " and piece[:1].isalnum()
        source += " " * bool(parted or (_SPACED.match(source[-1:]) and _SPACED.match(piece))) + piece
        if run:
            closes, text, end = bool(run[1]), typed(run[0]), run.end()
            word = max(0, len(source.split()) - closes)
            insertions.append(Insertion(f" {text} " if FIELD in run[0] else text, word, closes))
    ends, each = (before, typed(last)), iter(spans)
    wordless = "" if any(map(str.isalpha, sentence)) else typed(_in_ascii(sentence))
    fallback = placeholders(sentence, spans, stand_in=False) if stand_ins else None
    return Placeholders(" ".join(source.split()) or ".", stand_ins, insertions, ends, wordless, fallback)


def _elements(insertions: Sequence[Insertion]) -> list[list[Insertion]]:
    """The groups that may change places, and leave the markup well formed and fields such as %s in order."""
    elements: list[list[Insertion]] = []
    depth = 0
    for insertion in insertions:
        if not depth:
            elements.append([])
        elements[-1].append(insertion)
        for closes in _NESTING.findall(insertion.text):
            depth += -1 if closes else 1
            if depth < 0:
                return [list(insertions)]
    ordered = sum(bool(_UNNUMBERED.search(insertion.text)) for insertion in insertions)
    return [list(insertions)] if depth or ordered > 1 else elements


def _in_ascii(text: str) -> str:
    """The text with the digits that readers of any language know."""
    if text.isascii():
        return text
    return "".join(str(unicodedata.decimal(char, char)) for char in text.translate(_ASCII_SEPARATORS))


def values_in(text: str) -> set[str]:
    """A text's numbers, with one spelling for 1,500 and ۱۵۰۰, and one for 2.5 and 2,5."""
    values = set()
    for number in _NUMBER.findall(text):
        plain = regex.sub("[,،]", ".", _in_ascii(number))
        if grouped := _GROUPED.fullmatch(plain):
            plain = grouped[1].replace(".", "") + (grouped[2] or "")
        values.add(regex.sub(r"^0+(?=\d)", "", plain))
    return values


def suits(examples: Examples, tokenizer: Tokenizer) -> bool:
    """Whether placeholders suit a model of these pairs. They would undo sorting digits or rewriting dates."""
    assert examples.source is not None
    rows = range(0, len(examples), 1 + len(examples) // 1000)
    sides = (tokenizer.decode(side[i].tolist() for i in rows) for side in (examples.source, examples.target))
    return sum(map(_rewrites, *sides)) <= len(rows) / 5


def _rewrites(source: str, target: str) -> bool:
    """Whether a pair drops a number, or changes a line that is all numbers or all names."""
    if not (regex.search(r"(?:^|\s)[\p{Ll}\p{Lo}]", source) and regex.search(r"\p{L}", target)):
        return source != target
    return not values_in(source) <= values_in(target)
