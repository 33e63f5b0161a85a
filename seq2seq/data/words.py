"""Texts as arrays of word hashes, in which whole corpora are compared at numpy's speed."""

from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import shake_128

import numpy as np
import regex

_SPACE, _END, _ALONE, _JOINING = range(4)
_LONGEST_WORD = 64


@dataclass(frozen=True)
class Words:
    """The words of several texts, one text after another. Each ends in a word that marks its end."""

    hashes: np.ndarray
    starts: np.ndarray
    """Each text's first word."""
    characters: np.ndarray
    """Each text's length."""
    stopped: np.ndarray
    """Whether each text ends in a full stop, a question mark or the like."""

    @cached_property
    def lettered(self) -> np.ndarray:
        """Which words begin with a letter."""
        return self.hashes & 1 > 0

    @cached_property
    def texts(self) -> np.ndarray:
        """The number of each word's text."""
        return np.repeat(np.arange(len(self.starts)), np.diff(self.starts, append=len(self.hashes)))

    def sum(self, values: np.ndarray) -> np.ndarray:
        """For each text, the sum of its words' values."""
        return np.add.reduceat(values, self.starts, dtype=np.result_type(values, np.int32))


def hash_words(texts: str, letters: int = _LONGEST_WORD) -> Words:
    """Cut up texts that each end in a tab or a line feed. Only a word's first `letters` count, in any case.

    A punctuation mark is a word, and so is each character of a script that is written without spaces.
    """
    kind_of, hash_of, is_letter, is_stop = _character_tables()
    codes = np.frombuffer(texts.encode("utf-16-le"), np.uint16)
    kinds = kind_of.take(codes)
    joins = np.append(False, (kinds[1:] == _JOINING) & (kinds[:-1] == _JOINING))
    firsts = np.flatnonzero((kinds != _SPACE) & ~joins)
    lengths = np.flatnonzero((kinds != _SPACE) & ~np.append(joins[1:], False)) + 1 - firsts
    hashes, longer = hash_of.take(codes[firsts]), np.flatnonzero(lengths > 1)
    for place in range(1, min(letters, int(lengths.max()))):
        hashes[longer] = hashes[longer] * 0x9E3779B1 + hash_of.take(codes[firsts[longer] + place])
        longer = longer[lengths[longer] > place + 1]
    ends = np.flatnonzero(kinds[firsts] == _END)
    hashes = hashes << 1 | is_letter.take(codes[firsts])
    starts, stopped = np.append(0, ends[:-1] + 1), is_stop[codes[firsts[ends] - 1]]
    return Words(hashes, starts, np.diff(firsts[ends], prepend=-1) - 1, stopped)


def random_hashes(count: int) -> np.ndarray:
    """The same on every machine and with every numpy, so that a corpus is always filtered alike."""
    return np.frombuffer(shake_128().digest(4 * count), "<u4")


@cache
def _character_tables() -> tuple[np.ndarray, ...]:
    """For each UTF-16 code: its part in a word, its hash, and whether it is a letter, or a stop."""
    characters = "".join(map(chr, range(2**16)))
    kinds = np.full(len(characters), _ALONE, np.uint8)
    for kind, pattern in (
        (_JOINING, r"[\p{L}\p{M}\p{N}\p{Cs}]+"),
        (_ALONE, r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]+"),
        (_SPACE, " "),
        (_END, "[\t\n]"),
    ):
        for match in regex.finditer(pattern, characters):
            kinds[match.start() : match.end()] = kind
    lower = [ord(character.lower()[0]) for character in characters]
    is_stop = np.zeros(len(characters), bool)
    is_stop[[*map(ord, regex.findall(r"\p{Sentence_Terminal}", characters))]] = True
    return kinds, random_hashes(len(characters))[lower], np.array([*map(str.isalpha, characters)]), is_stop
