"""Takes out of a source what the model should not see."""

from collections.abc import Collection
from typing import NamedTuple

import regex

from seq2seq.inference.verbatim.copying import Copies, Tag
from seq2seq.inference.verbatim.numbers import in_ascii, values_in
from seq2seq.inference.verbatim.spans import PLACE, SPACED, Kind, Span, terms_in
from seq2seq.inference.verbatim.stand_ins import with_stand_ins

_GAP = regex.compile(r",? ?|[-/.:_]")


class Hidden(NamedTuple):
    """One or more spans in a row, as the user wrote them."""

    text: str
    kind: Kind
    space_before: bool
    space_after: bool

    @property
    def is_decoration(self) -> bool:
        return self.kind in ("tag", "emoji")

    @property
    def as_ending(self) -> str:
        return " " * self.space_before + self.text


def hide(text: str, spans: list[Span]) -> tuple[str, list[Hidden]]:
    """The text with `PLACE` for each run of spans, and what each of those hides."""
    runs: list[Span] = []
    letters = list(text)
    for span in spans:
        if span.kind == "number":
            letters[span.start : span.end] = in_ascii(text[span.start : span.end])
        if runs and _is_one_run(text, runs[-1], span):
            last = runs.pop()
            span = Span(last.start, span.end, span.kind if span.kind == last.kind else "literal")
        runs.append(span)
    hidden = [
        Hidden("".join(letters[start:end]), kind, text[start - 1 : start] == " ", text[end : end + 1] == " ")
        for start, end, kind in runs
    ]
    between = zip([0, *(run.end for run in runs)], [*(run.start for run in runs), len(text)], strict=True)
    return PLACE.join(text[start:end] for start, end in between), hidden


def _is_one_run(text: str, first: Span, second: Span) -> bool:
    if "tag" not in (first.kind, second.kind):
        return bool(_GAP.fullmatch(text, first.end, second.start))
    between_words = text.startswith("</", first.start) and not text.startswith("</", second.start)
    return first.kind == second.kind and first.end == second.start and not between_words


def copies_of(sentence: str, hidden: list[Hidden], terms: Collection[str], given: str) -> Copies:
    """A sentence's end tags and emoji are set aside, its other tags left out, and the rest stood in for."""
    if not hidden:
        return Copies(sentence, terms_in(sentence, terms), given=given)
    before, after, hidden = "", "", list(hidden)
    while len(sentence) > 1 and sentence.startswith(PLACE) and hidden[0].is_decoration:
        first = hidden.pop(0)
        before, sentence = before + first.text + " " * first.space_after, sentence[1:].lstrip()
    while len(sentence) > 1 and sentence.endswith(PLACE) and hidden[-1].is_decoration:
        after, sentence = hidden.pop().as_ending + after, sentence[:-1].rstrip()
    tags: list[Tag] = []
    if any(map(str.isalpha, sentence)):
        sentence, tags = _without_tags(sentence, hidden)
        hidden = [span for span in hidden if span.kind != "tag"]
    taken = values_in(f"{sentence} {given}")
    source, stand_ins = with_stand_ins(sentence, [span.text for span in hidden], taken)
    return Copies(source, terms_in(source, terms), stand_ins, tuple(tags), before, after, given)


def _without_tags(sentence: str, hidden: list[Hidden]) -> tuple[str, list[Tag]]:
    """A number in a tag's place would be translated as one, so each tag is tied to a word instead."""
    first, *rest = sentence.split(PLACE)
    pieces, tags, spaces = [first], [], first.count(" ")
    for span, piece in zip(hidden, rest, strict=True):
        if span.kind != "tag":
            piece = PLACE + piece
        else:
            after_space = pieces[-1].endswith(" ")
            if after_space:
                piece = piece.lstrip()
            elif SPACED.match(pieces[-1][-1:]) and SPACED.match(piece):
                piece = f" {piece}"
            closes = span.text.startswith("</")
            word = spaces - after_space if closes else spaces + piece.startswith(" ")
            tags.append(Tag(span.text, word, closes, span.space_before if closes else span.space_after))
        pieces += [piece] * bool(piece)
        spaces += piece.count(" ")
    return "".join(pieces).strip(), tags
