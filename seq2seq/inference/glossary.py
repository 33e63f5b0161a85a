"""Terms whose translations are fixed."""

from collections.abc import Mapping
from pathlib import Path

import regex

from seq2seq.data.config import CorpusConfig
from seq2seq.data.readers import read_rows
from seq2seq.data.tables import TableError
from seq2seq.data.text import looks_swapped, script_of
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.errors import UserError, require

Terms = Mapping[str, str] | str | Path
"""Source terms with their translations, or a file of them."""

_WORD = regex.compile(r"\p{Han}|[^\W\p{Han}]+|\S")


class Glossary:
    def __init__(self, terms: Terms, tokenizer: Tokenizer, encoding: str = "utf-8") -> None:
        self.tokenizer = tokenizer
        self.translations: dict[tuple[str, ...], str] = {}
        for source, target in (
            terms.items() if isinstance(terms, Mapping) else _read(terms, tokenizer, encoding)
        ):
            words, target = self._words(source), tokenizer.normalise_target(target)
            require(words and target, f"The glossary entry {source!r} has an empty side. Fill it in.")
            earlier = self.translations.setdefault(words, target)
            require(
                earlier == target, f"The glossary gives {source!r} as {earlier!r} and {target!r}. Keep one."
            )
        self.longest = max(map(len, self.translations), default=0)

    def required_by(self, source: str) -> list[str]:
        """The translations of the terms in a text."""
        return list(dict.fromkeys(self.terms_in(source).values()))

    def terms_in(self, source: str) -> dict[tuple[str, ...], str]:
        """Each term's words and translation. Whole words match, in any case, the longest term first."""
        words, found, start = self._words(source), {}, 0
        while start < len(words):
            lengths = range(min(self.longest, len(words) - start), 0, -1)
            length = next((n for n in lengths if words[start : start + n] in self.translations), 0)
            if length:
                term = words[start : start + length]
                found[term] = self.translations[term]
            start += length or 1
        return found

    def _words(self, text: str) -> tuple[str, ...]:
        return tuple(_WORD.findall(self.tokenizer.normalise_source(text).casefold()))


def _read(path: str | Path, tokenizer: Tokenizer, encoding: str) -> list[tuple[str, str]]:
    """A glossary is a table of pairs, like a corpus."""
    config = CorpusConfig(
        pairs=(str(path),),
        source_lang=tokenizer.source_lang,
        target_lang=tokenizer.target_lang,
        encoding=encoding,
    )
    try:
        rows = list(read_rows(config))
    except TableError as error:
        raise UserError(
            f"{error.problem}\nEach line of a glossary is a source term, a tab and its translation. "
            'In any other table, name the two columns "source" and "target" on the first line.'
        ) from None
    for line, source, target in rows:
        require(source and target, f"{path}, line {line}: write a source term, a tab and its translation.")
    scripts = script_of(tokenizer.source_lang), script_of(tokenizer.target_lang)
    require(
        sum(looks_swapped(source, target, *scripts) for _, source, target in rows) <= len(rows) / 2,
        f"The columns of {path} look swapped. Put the {tokenizer.source_lang} terms first.",
    )
    return [(source, target) for _, source, target in rows]
