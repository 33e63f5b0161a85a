"""Terms whose translations are fixed."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import regex

from seq2seq.data.config import CorpusConfig
from seq2seq.data.readers import Row, read_rows
from seq2seq.data.tables import TableError
from seq2seq.data.text import looks_swapped, script_of, tidy
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.errors import UserError, require
from seq2seq.inference.spans import PLACEHOLDER, Span
from seq2seq.tokens import TERMS

Terms = Mapping[str, str] | str | Path
"""Source terms with their translations, or a file of them."""

_WORD = regex.compile(r"\p{Han}|[^\W\p{Han}]+|\S")
_LONGEST_ACRONYM = 4  # a longer one is seldom also a word
_PLURALS = ("s", ""), ("ses", "s"), ("xes", "x"), ("hes", "h"), ("oes", "o"), ("ies", "y")


class Glossary:
    def __init__(self, terms: Terms, tokenizer: Tokenizer, encoding: str = "utf-8") -> None:
        self.tokenizer = tokenizer
        self.translations: dict[tuple[str, ...], str] = {}
        entries = terms.items() if isinstance(terms, Mapping) else _read(terms, tokenizer, encoding)
        for source, target in entries:
            words, target = tuple(map(self._key, _WORD.findall(source))), tokenizer.normalise_target(target)
            require(words and target, f"The glossary entry {source!r} has an empty side. Fill it in.")
            earlier = self.translations.setdefault(words, target)
            require(
                earlier == target, f"The glossary gives {source!r} as {earlier!r} and {target!r}. Keep one."
            )
        self.longest = max(map(len, self.translations), default=0)

    def spans(self, text: str) -> list[Span]:
        """A text's terms, each with its translation. Whole words match, the longest term first."""
        found = list(_WORD.finditer(text))
        words, spans, start = [self._key(word[0]) for word in found], [], 0
        while start < len(words):
            ends = range(min(start + self.longest, len(words)), start, -1)
            translations = ((end, self._translation(words[start:end])) for end in ends)
            end, translation = next((pair for pair in translations if pair[1]), (start + 1, None))
            if translation:
                left, right = found[start].start(), found[end - 1].end()
                label = self.tokenizer.normalise_source(PLACEHOLDER.sub("", text[left:right]))
                spans.append(Span(left, right, TERMS, translation, label))
            start = end
        return spans

    def is_kept(self, text: str, translation: str) -> bool:
        """Whether a translation has each of a text's terms, as whole words and as often as the text."""
        wanted = Counter(term.text for term in self.spans(tidy(text)))
        written = f" {'  '.join(_WORD.findall(translation))} "
        return all(
            written.count(f" {'  '.join(_WORD.findall(term))} ") == count for term, count in wanted.items()
        )

    def _translation(self, words: list[str]) -> str | None:
        """The term may be written in capitals, or with an English plural's ending."""
        for *first, last in (words, map(str.casefold, words)):
            endings = _PLURALS if len(last) > 3 and self.tokenizer.source_lang in ("en", None) else ()
            for form in (
                last,
                *(last.removesuffix(end) + stem for end, stem in endings if last.endswith(end)),
            ):
                if translation := self.translations.get((*first, form)):
                    return translation
        return None

    def _key(self, word: str) -> str:
        """An acronym keeps its capitals, so that WHO is not found in "who"."""
        word = self.tokenizer.normalise_source(word)
        return (
            word
            if word.removesuffix("s").isupper() and 2 <= len(word) <= _LONGEST_ACRONYM
            else word.casefold()
        )


def read_terms(path: str | Path, tokenizer: Tokenizer, encoding: str) -> list[Row]:
    """A glossary or a dictionary is a table of pairs, like a corpus."""
    config = CorpusConfig(
        pairs=(str(path),),
        source_lang=tokenizer.source_lang,
        target_lang=tokenizer.target_lang,
        encoding=encoding,
    )
    try:
        rows = [row for row in read_rows(config) if any(row[1:])]
    except TableError as error:
        raise UserError(
            f"{error.problem}\nEach line of a glossary or dictionary is a term, a tab and its translation. "
            'In any other table, name the two columns "source" and "target" on the first line.'
        ) from None
    scripts = script_of(tokenizer.source_lang), script_of(tokenizer.target_lang)
    require(
        sum(looks_swapped(source, target, *scripts) for _, source, target in rows) <= len(rows) / 2,
        f"The columns of {path} look swapped. Put the {tokenizer.source_lang} terms first.",
    )
    return rows


def _read(path: str | Path, tokenizer: Tokenizer, encoding: str) -> Iterator[tuple[str, str]]:
    for line, source, target in read_terms(path, tokenizer, encoding):
        require(source and target, f"{path}, line {line}: write a source term, a tab and its translation.")
        yield source, target
