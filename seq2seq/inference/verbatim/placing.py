"""Puts what a translation lacks where the model was looking at it (after Jean et al. 2015)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Float

from seq2seq.data.tokenizer import SPECIAL_PIECES, Tokenizer
from seq2seq.inference.verbatim.copying import Copies, Tag, whole
from seq2seq.inference.verbatim.numbers import NUMBER, in_ascii, value, values_in
from seq2seq.inference.verbatim.spans import PLACE, SPACED
from seq2seq.inference.word_attention import by_word, words_of
from seq2seq.tokens import UNK

_GLANCE, _GAZE = 0.1, 0.4
"""The share of a word's attention that may tie it to a source word, and the share that does."""
_LARGEST_SPELLED = 12
_UNKNOWN = SPECIAL_PIECES[UNK]
_TAG_KINDS = regex.compile(r"<(/?)[^<>]*[^/<>]>")
_CORE = regex.compile(r"\w(?:.*\w)?")


class Trace(NamedTuple):
    """How an output came about."""

    source: Sequence[int]
    prefix: Sequence[int]
    written: Sequence[int]
    """With the prefix."""
    weights: Float[np.ndarray, "written source"] | None


class Draft:
    """An output as words, some of which give way to what it lacks."""

    def __init__(self, text: str, copies: Copies, trace: Trace, tokenizer: Tokenizer) -> None:
        self.copies, self.words = copies, text.replace(PLACE, "").split()
        self.first = len(words_of(tokenizer, trace.prefix)[1])
        source_spans, self.source = words_of(tokenizer, trace.source)
        if len(typed := copies.source.split()) == len(self.source):
            self.source = typed  # a word vocabulary has <unk> for some
        spans, _ = words_of(tokenizer, trace.written)
        self.attention, self.pieced = None, [False] * len(self.words)
        if trace.weights is not None and len(spans) == len(self.words):
            self.attention = by_word(trace.weights, spans, source_spans)
            self.pieced = [span.stop - span.start > 1 for span in spans]
        self.given = copies.given.split()
        self.settled = {i for i, word in enumerate(self.words) if i < self.first or self._is_given(word)}
        self.added: dict[int, list[str]] = {}

    def finished(self) -> str:
        """The text that the user gets."""
        for lost in self.copies.missing(" ".join(self.words)):
            self._place(lost)
        self._mark_tags()
        words = enumerate([*self.words, ""])
        text = " ".join(own for i, word in words for own in [*self.added.get(i, []), word] if own)
        return self.copies.finished(text)

    def _mark_tags(self) -> None:
        self.words = self.words or [""]
        elements = [
            (sorted(int(self._looks_at_word(tag.word).argmax()) for tag in element), element)
            for element in _elements(self.copies.tags)
        ]
        elements.sort(key=lambda own: own[0])
        places = sorted(i for own, _ in elements for i in own)
        self.copies = replace(self.copies, tags=tuple(tag for _, element in elements for tag in element))
        opening, closing = [""] * len(self.words), [""] * len(self.words)
        for tag, i in zip(self.copies.tags, places, strict=True):
            space = " " * tag.stands_apart
            if tag.closes or closing[i] or i < self.first:
                closing[i] += space + PLACE
            else:
                opening[i] += PLACE + space
        self.words = list(map("".join, zip(opening, self.words, closing, strict=True)))

    def _place(self, lost: str) -> None:
        looks, is_term = self._looks_at(lost), lost in self.copies.terms
        free = [i for i in np.argsort(-looks, kind="stable").tolist() if i not in self.settled]
        gazing = [i for i in free if looks[i] >= _GAZE]
        if not is_term:
            lost = in_ascii(lost)
        if unknown := [i for i in free if _UNKNOWN in self.words[i]]:
            self._put(unknown[0], self.words[unknown[0]].replace(_UNKNOWN, lost))
        elif is_term and (attempts := [i for i in gazing if self._is_attempt(i)]):
            self._put(attempts[0], _CORE.sub(lost, self.words[attempts[0]], 1))
        elif not is_term and (spare := self._spare_number(free, looks)):
            i, found = spare
            self._put(i, found.string[: found.start()] + lost + found.string[found.end() :])
        elif is_term or not self._seems_spelled(lost, gazing):
            self._insert(lost, looks)

    def _looks_at(self, text: str) -> Float[np.ndarray, " words"]:
        pattern = (
            whole(text) if text in self.copies.terms else regex.compile(rf"(?<!\d){regex.escape(text)}(?!\d)")
        )
        columns = (j for j, word in enumerate(self.source) if pattern.search(word))
        return self._looks_at_word(next(columns, len(self.source)))

    def _looks_at_word(self, column: int) -> Float[np.ndarray, " words"]:
        """Each word's attention to a source word. Failing that, a guess by place, which is never above 0."""
        if self.attention is not None and len(self.attention) and column < len(self.source):
            return self.attention[:, column]
        return -abs(np.arange(len(self.words)) - len(self.words) * column / max(1, len(self.source)))

    def _put(self, i: int, word: str) -> None:
        self.words[i] = word
        self.settled.add(i)

    def _insert(self, lost: str, looks: Float[np.ndarray, " words"]) -> None:
        """Before the word that looked at it most, but not inside a prefix or a glossary's term."""
        given = [False, *map(self._is_given, self.words)]
        gaps = [i for i in range(self.first, len(self.words)) if not (given[i] and given[i + 1])]
        self.added.setdefault(max(gaps, key=looks.item, default=len(self.words)), []).append(lost)

    def _spare_number(
        self, free: list[int], looks: Float[np.ndarray, " words"]
    ) -> tuple[int, regex.Match[str]] | None:
        """A number that looked there, and that the source lacks or has less often than the output."""
        spare = Counter(map(value, NUMBER.findall(self.copies.without_terms(" ".join(self.words)))))
        ours = self.copies.without_terms(f"{self.copies.source} {self.copies.given}")
        spare.subtract(map(value, NUMBER.findall(ours)))
        numbers, leanings = self.copies.numbers(), {}
        for i in free:
            for found in NUMBER.finditer(self.words[i]) if looks[i] >= _GLANCE else ():
                if spare[own := value(found[0])] > 0 and not self._has_term(self.words[i]):
                    leanings[i, found] = looks[i] - (self._looks_at(numbers[own])[i] if own in numbers else 0)
        return max(leanings, key=leanings.__getitem__, default=None)

    def _is_attempt(self, i: int) -> bool:
        """Whether a word could be the model's own spelling of a term, and holds nothing else that is kept."""
        word = self.words[i]
        kept = self._has_term(word) or values_in(word) & self.copies.numbers().keys()
        letters = regex.findall(r"\w", word)  # in a script without spaces, a word is a whole sentence
        return self.pieced[i] and bool(letters) and all(map(SPACED.match, letters)) and not kept

    def _has_term(self, word: str) -> bool:
        return any(whole(term).search(word) for term in self.copies.terms)

    def _is_given(self, word: str) -> bool:
        return any(given in word for given in self.given)

    def _seems_spelled(self, number: str, gazing: list[int]) -> bool:
        """Whether a small number has been translated as a word, as in "Zwei Mädchen" for "2 girls"."""
        is_small = len(number) <= 2 and int(number) <= _LARGEST_SPELLED
        return is_small and (self.attention is None or any(not NUMBER.search(self.words[i]) for i in gazing))


def _elements(tags: Sequence[Tag]) -> list[list[Tag]]:
    """The groups of tags that may change places with each other and leave the markup well formed."""
    elements: list[list[Tag]] = []
    depth = 0
    for tag in tags:
        if not depth:
            elements.append([])
        elements[-1].append(tag)
        for closes in _TAG_KINDS.findall(tag.text):
            depth += -1 if closes else 1
            if depth < 0:
                return [list(tags)]
    return [list(tags)] if depth else elements
