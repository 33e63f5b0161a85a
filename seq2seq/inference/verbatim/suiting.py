"""Tells a corpus of translations from one whose very task is to rewrite numbers or names."""

import regex

from seq2seq.data.examples import Examples
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.inference.verbatim.numbers import values_in

_SAMPLE = 1000
_MOST_REWRITTEN = 0.2
_LETTER = regex.compile(r"\p{L}")
_ORDINARY_WORD = regex.compile(r"(?:^|\s)[\p{Ll}\p{Lo}]")


def suits(examples: Examples, tokenizer: Tokenizer) -> bool:
    """Whether a model of these pairs should be repaired. That would undo sorting or transliterating."""
    assert examples.source is not None
    rows = range(0, len(examples), 1 + len(examples) // _SAMPLE)
    sides = (tokenizer.decode(side[i].tolist() for i in rows) for side in (examples.source, examples.target))
    return sum(map(_rewrites, *sides)) <= _MOST_REWRITTEN * len(rows)


def _rewrites(source: str, target: str) -> bool:
    """Whether a pair drops a number, or changes a line that is all numbers or all names."""
    if not (_ORDINARY_WORD.search(source) and _LETTER.search(target)):
        return source != target
    return not values_in(source) <= values_in(target)
