"""From lines of any length to the parts that are translated one at a time."""

from itertools import accumulate, islice, pairwise
from typing import NamedTuple

import regex

from seq2seq.data.text import split_sentences, tidy
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.inference.glossary import Glossary
from seq2seq.inference.placeholders import CLOSING, FIELD, MARKS, OPENING, Placeholders, masked, placeholders

_CLAUSE_ENDS = tuple(",;:.،؛۔")
_TAG = regex.compile(f"[{OPENING}{CLOSING}]")
_CHARACTER = regex.compile(rf"[^ {OPENING}{CLOSING}][ {CLOSING}]*+")


class Part(NamedTuple):
    source: list[int]
    copies: Placeholders


class Splitter:
    def __init__(self, tokenizer: Tokenizer, longest: int) -> None:
        self.tokenizer, self.longest = tokenizer, longest

    def parts(
        self, texts: list[str], prefix: str = "", glossary: Glossary | None = None, verbatim: bool = True
    ) -> list[list[Part]]:
        """Each text's sentences, the overlong ones cut."""
        split = [self._sentences(text, prefix, glossary, verbatim) for text in texts]
        ids = iter(self.tokenizer.encode_source([sentence.source for line in split for sentence in line]))
        return [
            [
                Part(row, sentence)
                for sentence in line
                for row in ([next(ids)] if sentence else self._shortened(next(ids)))
            ]
            for line in split
        ]

    def _sentences(
        self, text: str, prefix: str, glossary: Glossary | None, verbatim: bool
    ) -> list[Placeholders]:
        """Those that hide anything are already cut, so that each part has its own spans."""
        language = self.tokenizer.source_lang
        if not verbatim:
            return list(map(Placeholders, split_sentences(self.tokenizer.normalise_source(text), language)))
        # Spans are masked first, since normalising would alter them and splitting might cut them.
        terms = glossary.terms_in(text) if glossary else {}
        text, spans = masked(tidy(text), self.tokenizer, {word for words in terms for word in words})
        text, each = self.tokenizer.normalise_source(text), iter(spans)
        given, found = " ".join([prefix, *terms.values()]), []
        sentences = split_sentences(_TAG.sub(" ", text), language)
        for sentence in _divided(text, sentences) if spans else sentences:
            if any(map(str.isalpha, sentence)) and not any(mark in sentence for mark in MARKS):
                found.append(Placeholders(sentence))
                continue
            for part in self._cut(sentence):
                found.append(placeholders(part, list(islice(each, sum(map(part.count, MARKS)))), given))
        return found

    def _cut(self, sentence: str) -> list[str]:
        """A masked sentence in parts, with a digit counted for each field."""
        read = tidy(_TAG.sub("", sentence).replace(FIELD, "0"))
        rows, words = self._shortened(self.tokenizer.encode_source([read])[0]), iter(read.split())
        if self.tokenizer.kind == "word":  # decoding loses its unknown words
            return _divided(sentence, ["".join(islice(words, len(row))) for row in rows])
        return _divided(sentence, self.tokenizer.decode(rows))

    def _shortened(self, ids: list[int]) -> list[list[int]]:
        """Cut a sentence longer than the model has seen: after a clause if possible, else between words."""
        parts, start = [], 0
        while len(ids) - start > self.longest:
            latest = start + min(self.longest, (len(ids) - start) * 2 // 3)  # leaves no scrap at the end
            cuts = [i for i in range(latest, (start + latest) // 2, -1) if self.tokenizer.starts_word(ids[i])]
            clauses = [i for i in cuts if self.tokenizer.pieces([ids[i - 1]])[0].endswith(_CLAUSE_ENDS)]
            end = (clauses or cuts or [max(latest, start + 1)])[0]
            parts.append(ids[start:end])
            start = end
        return [*parts, ids[start:]] if ids else []


def _divided(text: str, pieces: list[str]) -> list[str]:
    """A masked text, cut where these pieces of it end. They lack its tags, which stay beside their words."""
    ends = [0, *(character.end() for character in _CHARACTER.finditer(text))]
    counts = accumulate(len(piece.replace(" ", "")) for piece in pieces[:-1])
    bounds = [0, *(ends[count] for count in counts if count < len(ends) - 1), len(text)]
    return [part for start, end in pairwise(bounds) if (part := text[start:end].strip())]
