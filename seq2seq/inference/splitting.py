"""From lines of any length to the parts that are translated one at a time."""

from collections import deque
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from seq2seq.data.normalise import tidy
from seq2seq.data.sentences import split_sentences
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.inference.glossary import Glossary
from seq2seq.inference.verbatim.copying import Copies
from seq2seq.inference.verbatim.hiding import copies_of, hide
from seq2seq.inference.verbatim.numbers import NUMBER
from seq2seq.inference.verbatim.spans import PLACE, Finder, terms_in
from seq2seq.inference.verbatim.stand_ins import StandIns

_CLAUSE_ENDS = tuple(",;:.،؛۔")


class Part(NamedTuple):
    source: list[int]
    copies: Copies


class Splitter:
    def __init__(self, tokenizer: Tokenizer, longest: int) -> None:
        self.tokenizer, self.longest, self.finder = tokenizer, longest, Finder(tokenizer)

    def parts(
        self, texts: list[str], prefix: str = "", glossary: Glossary | None = None, verbatim: bool = True
    ) -> list[list[Part]]:
        """Each text's sentences, the overlong ones cut."""
        split = [
            self._marked(text, prefix, glossary) if verbatim else list(map(Copies, self._sentences(text)))
            for text in texts
        ]
        ids = iter(self.tokenizer.encode_source([sentence.source for own in split for sentence in own]))
        return [
            [part for sentence in own for part in self._cut(next(ids), sentence if verbatim else Copies())]
            for own in split
        ]

    def _sentences(self, text: str) -> list[str]:
        return split_sentences(self.tokenizer.normalise_source(text), self.tokenizer.source_lang)

    def _marked(self, text: str, prefix: str, glossary: Glossary | None) -> list[Copies]:
        """Spans are hidden first, since normalising would alter them and splitting might cut them."""
        text = tidy(text)
        fixed = glossary.terms_in(text) if glossary else {}
        spans = list(self.finder.spans(text, {word for words in fixed for word in words}))
        terms = {self.tokenizer.normalise_source(text[s.start : s.end]) for s in spans if s.kind == "term"}
        masked, hidden = hide(text, [span for span in spans if span.kind != "term"])
        given, each = " ".join([prefix, *fixed.values()]).strip(), iter(hidden)
        sentences: list[Copies] = []
        for sentence in self._sentences(masked):
            own = list(islice(each, sentence.count(PLACE)))
            only_decoration = not sentence.strip(f"{PLACE} ") and all(span.is_decoration for span in own)
            while (
                sentences and sentence.startswith(PLACE) and (only_decoration or own[0].text.startswith("</"))
            ):
                sentences[-1] = replace(sentences[-1], after=sentences[-1].after + own.pop(0).as_ending)
                sentence = sentence[1:].lstrip()
            if sentence:
                sentences.append(copies_of(sentence, own, terms, given))
        return sentences

    def _cut(self, ids: list[int], whole: Copies) -> list[Part]:
        rows = self._shortened(ids)
        if len(rows) == 1 or not whole:
            return [Part(row, whole) for row in rows]
        texts, words = self.tokenizer.decode(rows), iter(whole.source.split())
        if self.tokenizer.kind == "word":  # decoding loses its unknown words
            texts = [" ".join(islice(words, len(row))) for row in rows]
        parts, spans, terms = [], dict(whole.stand_ins.spans), set(whole.terms)
        unmet = terms.difference(*(terms_in(text, terms) for text in texts))
        tags, done = deque(whole.tags), 0
        for row, text in zip(rows, texts, strict=True):
            first, last = row is rows[0], row is rows[-1]
            # The last part takes whatever a cut went through.
            own_spans = spans if last else {n: spans.pop(n) for n in NUMBER.findall(text) if n in spans}
            own_terms = (*terms_in(text, terms), *sorted(unmet if last else ()))
            own_tags, words_here = [], len(text.split())
            while tags and (last or tags[0].word < done + words_here):
                tag = tags.popleft()
                own_tags.append(tag._replace(word=max(0, tag.word - done)))
            done += words_here
            ends = whole.before * first, whole.after * last
            parts.append(
                Part(row, Copies(text, own_terms, StandIns(own_spans), tuple(own_tags), *ends, whole.given))
            )
        return parts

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
