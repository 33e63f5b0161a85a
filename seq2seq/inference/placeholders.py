"""Splits a line into the sentences that a model reads, with placeholders for what must not be translated.

A placeholder is a token that the model has learned to carry into its output, and that the search makes it
write exactly once. It stands for an amount, an address, a format field, code, a tag, a name that is to be
copied or a glossary's term. Nothing that the model writes is changed afterwards.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import regex

from seq2seq.data.text import split_sentences, tidy
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.decoding.search import Placeholder
from seq2seq.inference.spans import PLACEHOLDER, Span
from seq2seq.tokens import CLOSINGS, FIELDS, KINDS, NUMBERS, OPENINGS, TERMS

_UNNUMBERED = regex.compile(r"%[-+0-9.*']*+[lhz]*+[a-z@]|\{(?::[^{}]*+)?\}")
_TAG_NAME = regex.compile(r"</?([^\s/>]++)[^>]*+(?<!/)>")
_STOPS = ".!?…۔؟。！？।"
_STOP_INSIDE_TAGS = regex.compile(rf"(?r)([{_STOPS}]+)([{CLOSINGS}]+) ?$")
_BULLET = regex.compile(r"(?:[-–—*•◦▪‣·●■►]|\d{1,2}[.)]) ")


@dataclass(frozen=True)
class Masked:
    """One sentence as the model reads it, and what was hidden from it."""

    source: str = ""
    """Empty if there is nothing to translate."""
    spans: Mapping[str, str] = field(default_factory=dict)
    """What the translation gets for each placeholder."""
    placeholders: tuple[Placeholder, ...] = ()
    before: str = ""
    after: str = ""
    """The bullet, tags and emoji around the sentence, which the model need not see."""

    def restored(self, text: str) -> str:
        """The text with each placeholder's span in its place, not joined to a word, number or full stop."""

        def filled(found: regex.Match[str]) -> str:
            mark = found[0]
            if mark not in self.spans or mark in OPENINGS + CLOSINGS:
                return self.spans.get(mark, "")
            joins_left = _JOINS_LEFT.match(text, 0, found.start())
            joins_right = (_JOINS_A_NUMBER if mark in NUMBERS else _JOINS_A_TERM).match(text, found.end())
            return " " * bool(joins_left) + self.spans[mark] + " " * bool(joins_right)

        return tidy(PLACEHOLDER.sub(filled, text)) if self.spans else text


_SPACED = r"(?![\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])\w"
_TAGS = f"[{OPENINGS}{CLOSINGS}]*"
_JOINS_LEFT = regex.compile(
    rf"(?r)(?:{_SPACED}|[.!?۔؟।]|[\d{NUMBERS}][,،]|[{NUMBERS}{FIELDS}{TERMS}]){_TAGS}"
)
_JOINS_A_NUMBER = regex.compile(rf"{_TAGS}[.,،]?\d")  # it may take an ending, as in 25th
_JOINS_A_TERM = regex.compile(rf"{_TAGS}(?:{_SPACED}|[.,،]\d)")


def masked_sentences(
    text: str, spans: Sequence[Span], tokenizer: Tokenizer, longest: int
) -> Iterator[Masked]:
    """A line's sentences, of at most `longest` tokens. The spans do not overlap."""
    kept = _merged(spans)
    # Spans are masked first, since normalising would alter them and splitting might cut them.
    line = tokenizer.normalise_source(with_placeholders(text, [(span, span.kind[0]) for span in kept]))
    each = iter(kept)
    for sentence in _sentences(line, tokenizer.source_lang):
        for part in _cut(sentence, tokenizer, longest):
            yield _masked(part, [next(each) for _ in PLACEHOLDER.findall(part)], tokenizer)


def _merged(spans: Sequence[Span]) -> list[Span]:
    """The spans in order. Fields and numbers that touch, as in %d%%, become one, so that they stay so."""
    runs: list[list[Span]] = []
    for span in sorted(spans):
        if runs and runs[-1][-1].end == span.start and {runs[-1][-1].kind, span.kind} <= {NUMBERS, FIELDS}:
            runs[-1].append(span)
        else:
            runs.append([span])
    return [run[0]._replace(end=run[-1].end, text="".join(span.text for span in run)) for run in runs]


def blanked(text: str, spans: Sequence[Span]) -> str:
    """The text with a placeholder for each character of the spans, in which to look for further spans."""
    marks = [(span, span.kind[0] * (span.end - span.start)) for span in sorted(spans)]
    return with_placeholders(text, marks)


def with_placeholders(text: str, marks: Sequence[tuple[Span, str]]) -> str:
    """The text with a mark in place of each span. They are in order."""
    parts, end = [], 0
    for span, mark in marks:
        parts += [text[end : span.start], mark]
        end = span.end
    return "".join(parts) + text[end:]


_AS_READ = str.maketrans("".join(kind[0] for kind in KINDS), "0XX  ")
_TRAILING = regex.compile(rf"(?: ?{CLOSINGS[0]}| ?{OPENINGS[0]}(?= ))*+")


def _sentences(line: str, language: str | None) -> list[str]:
    """Closing tags and emoji stay with the sentence before them."""
    read, ends, end = line.translate(_AS_READ), [0], 0
    for sentence in split_sentences(read, language)[:-1]:
        end = read.index(sentence, end) + len(sentence)
        ends.append(_TRAILING.match(line, end).end())
    return [part for start, stop in pairwise([*ends, len(line)]) if (part := line[start:stop].strip())]


def _cut(sentence: str, tokenizer: Tokenizer, longest: int) -> list[str]:
    """Halve a sentence that has too many tokens or spans: after a clause if possible, else between words."""
    fits = all(sentence.count(kind[0]) <= len(kind) for kind in KINDS)
    if fits and len(sentence.encode()) >= longest:  # a token has at least a byte, and hardly ever 50
        fits = len(sentence) <= 50 * longest and len(tokenizer.encode_normalised([sentence])[0]) <= longest
    if fits or len(sentence) == 1:
        return [sentence]
    middle, third = len(sentence) // 2, max(1, len(sentence) // 3)
    cuts = (
        regex.finditer(gap, sentence, pos=third, endpos=2 * third + 1) for gap in (r"[,;:.،؛۔，、]\K ", " ")
    )
    found = next(filter(None, ([gap.start() for gap in gaps] for gaps in cuts)), [middle])
    at = min(found, key=lambda place: abs(place - middle))
    halves = sentence[:at].strip(), sentence[at:].strip()
    return [part for half in halves if half for part in _cut(half, tokenizer, longest)]


def _masked(sentence: str, spans: list[Span], tokenizer: Tokenizer) -> Masked:
    """Give each of a sentence's spans its own placeholder."""
    if not spans:
        return Masked(sentence)
    texts = PLACEHOLDER.split(sentence)  # before each span, and after the last

    def typed(start: int, stop: int) -> str:
        return "".join(spans[i].text + texts[i + 1] for i in range(start, stop))

    if not any(map(str.isalpha, sentence)):
        return Masked(before=texts[0] + typed(0, len(spans)))
    partners = _partners(spans)
    first, last = _without_outer_tags(spans, texts, partners)
    marks = _numbered(spans, range(first, last), partners)
    source = texts[first] + "".join(spans[i].as_read(marks[i]) + texts[i + 1] for i in range(first, last))
    before = typed(0, first).removesuffix(texts[first]) + " " * source.startswith(" ")
    after = " " * source.endswith(" ") + typed(last, len(spans))
    # The space after an emoji or an opening tag goes with it, since its token stands for neither.
    written = {i: spans[i].text + " " * (marks[i] in OPENINGS and texts[i + 1][:1] == " ") for i in marks}
    return Masked(
        _STOP_INSIDE_TAGS.sub(r"\2\1", source).strip(),  # the last word need not be the translation's last
        {marks[i]: text for i, text in written.items()},
        _constraints(spans, texts, marks, partners, tokenizer),
        before,
        after,
    )


def _without_outer_tags(spans: list[Span], texts: list[str], partners: dict[int, int]) -> tuple[int, int]:
    """The start and stop of the spans that the model must see: not the tags and emoji around the sentence.

    A full stop just after an element that holds the whole sentence is moved inside it, in `texts`.
    """
    first, last = 0, len(spans)
    while first < last:
        at_start = spans[first].kind in (OPENINGS, CLOSINGS) and not texts[first].strip()
        at_end = spans[last - 1].kind in (OPENINGS, CLOSINGS) and not texts[last].strip()
        if at_start and first not in partners:
            first += 1
        elif at_start and partners[first] == last - 1 and not texts[last].strip(_STOPS + " "):
            if not at_end:
                texts[last - 1], texts[last] = texts[last - 1] + texts[last], ""
            first, last = first + 1, last - 1
        elif at_end and last - 1 not in partners:
            last -= 1
        else:
            break
    return first, last


def _numbered(spans: list[Span], places: range, partners: dict[int, int]) -> dict[int, str]:
    """A placeholder for the span at each place. An element's two tags share a number, so they go first."""
    marks: dict[int, str] = {}
    unused = {kind: list(kind) for kind in KINDS}
    for i in sorted(places, key=lambda i: i not in partners):
        kind = spans[i].kind
        is_paired = kind == CLOSINGS and i in partners
        marks[i] = CLOSINGS[OPENINGS.index(marks[partners[i]])] if is_paired else unused[kind][0]
        unused[kind].remove(marks[i])
    return marks


def _partners(spans: list[Span]) -> dict[int, int]:
    """Each opening tag's closing tag and the reverse, by their places."""
    partners: dict[int, int] = {}
    unclosed: list[tuple[str, int]] = []
    for i, span in enumerate(spans):
        tag = _TAG_NAME.fullmatch(span.text.lower())
        if tag and span.kind == OPENINGS:
            unclosed.append((tag[1], i))
        elif tag and span.kind == CLOSINGS and tag[1] in dict(unclosed):
            while (opening := unclosed.pop())[0] != tag[1]:
                pass  # such as <br>
            partners |= {i: opening[1], opening[1]: i}
    return partners


def _constraints(
    spans: list[Span], texts: list[str], marks: dict[int, str], partners: dict[int, int], tokenizer: Tokenizer
) -> tuple[Placeholder, ...]:
    """Elements stay nested around their spans, and not empty. Lone tags and fields like %s stay in order."""
    tokens = {i: tokenizer.placeholder_ids[marks[i]] for i in sorted(marks)}
    elements = [range(i, partners[i] + 1) for i in tokens if partners.get(i, i) > i]
    ordered = {
        i
        for i in tokens
        if _UNNUMBERED.search(spans[i].text) or (spans[i].text.startswith("<") and i not in partners)
    }
    ordered |= {element[0] for element in elements if ordered & set(element)}
    placeholders = []
    for i, token in tokens.items():
        after = {j for j in ordered if j < i and i in ordered} | set(range(partners.get(i, i), i))
        inside = {element[0] for element in elements if i in element[1:]}
        before, around = (frozenset(tokens[j] for j in own) for own in (after, inside))
        closes_words = partners.get(i) == i - 1 and any(map(str.isalpha, texts[i]))
        blank = [tokens[i - 1], *tokenizer.encode_letters([""])[0]] if closes_words else []  # or a space
        placeholders.append(Placeholder(token, before, around, frozenset(blank)))
    return tuple(placeholders)


def without_bullet(text: str) -> tuple[str, str]:
    """A line's bullet or number in a list, if it has one, and the rest."""
    found = _BULLET.match(text := tidy(text))
    return (found[0], text[found.end() :]) if found else ("", text)
