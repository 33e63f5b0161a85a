"""Terms whose translations are fixed."""

from collections.abc import Mapping
from pathlib import Path

import regex

from seq2seq.data.lines import read_lines
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.errors import require

Terms = Mapping[str, str] | str | Path
"""Source terms with their translations, or a file of them."""

_WORD = regex.compile(r"\p{Han}|[^\W\p{Han}]+|\S")


class Glossary:
    def __init__(self, terms: Terms, tokenizer: Tokenizer, encoding: str = "utf-8") -> None:
        self.tokenizer = tokenizer
        self.translations: dict[tuple[str, ...], str] = {}
        for source, target in terms.items() if isinstance(terms, Mapping) else _read(terms, encoding):
            words, target = self._words(source), tokenizer.normalise_target(target)
            require(words and target, f"The glossary entry {source!r} has an empty side. Fill it in.")
            earlier = self.translations.setdefault(words, target)
            require(
                earlier == target, f"The glossary gives {source!r} as {earlier!r} and {target!r}. Keep one."
            )
        self.longest = max(map(len, self.translations), default=0)

    def required_by(self, source: str) -> list[str]:
        """The translations of the terms in a text. Whole words match, in any case, the longest term first."""
        words, found, start = self._words(source), [], 0
        while start < len(words):
            lengths = range(min(self.longest, len(words) - start), 0, -1)
            length = next((n for n in lengths if words[start : start + n] in self.translations), 0)
            if length:
                found.append(self.translations[words[start : start + length]])
            start += length or 1
        return list(dict.fromkeys(found))

    def _words(self, text: str) -> tuple[str, ...]:
        return tuple(_WORD.findall(self.tokenizer.normalise_source(text).casefold()))


def _read(path: str | Path, encoding: str) -> list[tuple[str, str]]:
    entries = []
    for number, line in enumerate(read_lines(path, encoding), 1):
        if cells := [cell.strip() for cell in line.split("\t") if cell.strip()]:
            require(
                len(cells) == 2, f"{path}, line {number}: write a source term, a tab and its translation."
            )
            entries.append((cells[0], cells[1]))
    return entries
