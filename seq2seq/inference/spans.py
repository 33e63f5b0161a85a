"""Finds what a translation must carry over: amounts, addresses, format fields, code, tags and names."""

import unicodedata
from functools import lru_cache
from typing import NamedTuple

import regex

from seq2seq.data.batching import Examples
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.tokens import CLOSINGS, FIELDS, NUMBERS, OPENINGS, PLACEHOLDERS, TERMS, UNK

PLACEHOLDER = regex.compile(f"[{''.join(PLACEHOLDERS)}]")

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
    r"(?<!\d)%(?:\(\w{1,50}+\)|\d\$)?[-+0-9.*']{0,6}+[lhz]{0,2}[sdifuxcg@](?![a-z])|%%",
    PLACEHOLDER.pattern,
)
_TITLE = r"[A-Z][a-z]++ [^=<>/]{1,1000}+>"  # <Your name here> is prose
_TAG = rf"</?(?!{_TITLE})[A-Za-z](?:[^=<>]{{0,1000}}+=[^<>]{{0,1000}}+|[\w:. -]{{0,1000}}+/?)>"
_PICTURE = r"\p{Extended_Pictographic}\p{Regional_Indicator}"
_EMOJI = rf"(?:[{_PICTURE}]|[\d#*]\ufe0f?\u20e3)[{_PICTURE}\p{{Grapheme_Extend}}\p{{Emoji_Modifier}}\u200d]*+"
_AMOUNT = (
    r"(?<![\d\p{Latin}])(?:(?<![^\s(])[-−+])?\p{Sc}?"
    r"\d++(?:[-–/.,:٫٬]\d++)*+(?:[%‰]|°[CF]?|\p{Sc}(?!\d)| €(?! ?\d))?"
)
_SPAN = regex.compile(
    rf"(?P<tag>{_TAG})|(?P<emoji>{_EMOJI})|(?P<entity>&#?\w{{1,10}}+;)"
    rf"|(?<![A-Za-z0-9])(?:{'|'.join(_ADDRESSES)})|{'|'.join(_FIELDS)}|(?P<amount>{_AMOUNT})"
)
_NOT_ONLY_PROSE = regex.compile(r"[^\p{L}\p{M} ,;?!'\"۔،؟.]|\.\w")  # a quick test, which spares most lines
_INTEGER_FIELD = regex.compile(r"%.*[difu]")
_CAPITALISED = regex.compile(r"(?<![\w'’])[\p{Lu}\p{Lt}][\p{L}\p{M}]{2,30}+(?!\w|['’]t)")
_LOWER_CASE_WORD, _IN_A_SENTENCE = regex.compile(r"\b\p{Ll}{2}"), regex.compile(r"(?r)[\w,] ")
_MOST_WORDS_IN_A_NAME = 4
_SCRAPS, _SCRAPS_INSIDE = 2.7, 4.0
"""The letters for each piece under which a word is unknown; and the same where its capital marks it out."""

_DECIMAL_POINT, _DECIMAL_COMMA = (
    set(languages.split())
    for languages in (
        "en ur hi bn gu mr ne pa ta te he ja ko th zh ms tl sw ha yo so sd",
        "af be bg ca cs da de el es et fi fr hr hu id it lt lv nl no pl pt ro ru sk sl sq sv tr uk vi",
    )
)
_WITH_DECIMAL_POINT = regex.compile(r"\D*(?:\d{1,3}(?:,\d{2,3})*,\d{3}|\d+)(?:\.\d+)?\D*")
_OTHER_SEPARATORS = str.maketrans(".,", ",.")
_NUMBER, _NOT_OF_THE_VALUE = regex.compile(r"\d++(?:[.,٫٬،]\d++)*+"), regex.compile(r"^0+(?=\d)|\D")
_AM_OR_PM = regex.compile(r" ?[ap]\.?m\b", regex.IGNORECASE)


class Span(NamedTuple):
    """A stretch of a text that a placeholder stands for."""

    start: int
    end: int
    kind: str
    """The placeholders that can stand for it: one of KINDS."""
    text: str
    """What the translation gets."""
    label: str = ""
    """A term's own words. The model reads them between two of its placeholder, to know what it means."""

    def as_read(self, mark: str) -> str:
        return f"{mark} {self.label}{mark}" if self.label else mark


def verbatim_spans(text: str, tokenizer: Tokenizer) -> list[Span]:
    """A text's amounts, addresses, fields, code, tags and emoji."""
    spans = []
    for found in _SPAN.finditer(text) if _NOT_ONLY_PROSE.search(text) else ():
        span, kind = found[0], NUMBERS if _INTEGER_FIELD.fullmatch(found[0]) else FIELDS
        if found["tag"] or found["emoji"]:
            kind = CLOSINGS if span.startswith("</") else OPENINGS
        elif found["entity"] and _reads_entities(tokenizer):
            continue
        elif found["amount"]:
            if tokenizer.target_lang not in _DECIMAL_POINT and _AM_OR_PM.match(text, found.end()):
                continue  # 5 pm is 17 Uhr
            span, kind = _localised(_in_ascii(span), tokenizer), NUMBERS
        spans.append(Span(found.start(), found.end(), kind, span))
    return spans


def _reads_entities(tokenizer: Tokenizer) -> bool:
    """In text that Moses has escaped, they are the punctuation."""
    (ids,) = tokenizer.encode(["&apos;"])
    return len(ids) <= 3 and UNK not in ids


def _in_ascii(text: str) -> str:
    """The text with the digits that readers of any language know."""
    if text.isascii():
        return text
    return "".join(str(unicodedata.decimal(char, char)) for char in text).replace("٫", ".").replace("٬", ",")


def _localised(amount: str, tokenizer: Tokenizer) -> str:
    """The amount with the target language's separators, since a German reads 25,000 as 25."""
    source, target, swapped = (
        tokenizer.source_lang,
        tokenizer.target_lang,
        amount.translate(_OTHER_SEPARATORS),
    )
    to_comma = source in _DECIMAL_POINT and target in _DECIMAL_COMMA and _WITH_DECIMAL_POINT.fullmatch(amount)
    to_point = (
        source in _DECIMAL_COMMA and target in _DECIMAL_POINT and _WITH_DECIMAL_POINT.fullmatch(swapped)
    )
    return swapped if to_comma or to_point else amount


def name_spans(text: str, tokenizer: Tokenizer) -> list[Span]:
    """The capitalised words that the vocabulary spells in scraps. A few in a row are one name."""
    if tokenizer.kind != "subword":
        return []
    has_lower_case = _LOWER_CASE_WORD.search(text)
    spans: list[Span] = []
    for word in _CAPITALISED.finditer(text):
        if not (word[0].istitle() or (word[0].isupper() and not has_lower_case)):
            continue
        pieces, start = _count_pieces(word[0], tokenizer), word.start()
        stands_out = has_lower_case and _IN_A_SENTENCE.match(text, 0, start)
        if pieces > 1 and len(word[0]) / pieces < (_SCRAPS_INSIDE if stands_out else _SCRAPS):
            follows_name = spans and spans[-1].end == start - 1 and text[start - 1] == " "
            if follows_name and len(spans[-1].text.split()) < _MOST_WORDS_IN_A_NAME:
                start = spans.pop().start
            name = text[start : word.end()]
            spans.append(Span(start, word.end(), TERMS, name, name))
    return spans


def may_be_words(text: str, names: list[Span]) -> list[Span]:
    """The names whose capital says nothing, as at the start of a sentence or in a title."""
    has_lower_case = _LOWER_CASE_WORD.search(text)
    return [name for name in names if not (has_lower_case and _IN_A_SENTENCE.match(text, 0, name.start))]


@lru_cache(maxsize=2**12)
def _count_pieces(word: str, tokenizer: Tokenizer) -> int:
    return len(tokenizer.encode_source([word])[0])


def suits(examples: Examples, tokenizer: Tokenizer) -> bool:
    """Whether placeholders suit a model of these pairs. They would undo sorting digits or rewriting dates."""
    assert examples.source is not None
    rows = range(0, len(examples), 1 + len(examples) // 1000)
    sides = (tokenizer.decode(side[i].tolist() for i in rows) for side in (examples.source, examples.target))
    return bool(tokenizer.placeholder_ids) and sum(map(_rewrites, *sides)) <= len(rows) / 5


def _rewrites(source: str, target: str) -> bool:
    """Whether a pair drops a number, or changes a line that has only numbers."""
    if not (regex.search(r"\p{L}", source) and regex.search(r"\p{L}", target)):
        return source != target
    return not values_in(source) <= values_in(target)


def values_in(text: str) -> set[str]:
    """The digits of each of a text's numbers, so that 1,500 and ۱۵۰۰ are the same."""
    return {_NOT_OF_THE_VALUE.sub("", _in_ascii(number)) for number in _NUMBER.findall(text)}
