"""Gives training sources the slips of real typing: a wrong letter, or no full stop.

The sources stay token ids. Only the words that get a typo are turned into text and encoded again.
"""

import string
from collections import Counter
from collections.abc import Sequence

import numpy as np
import regex

from seq2seq.data.batching import Sequences
from seq2seq.data.tokenizer import Tokenizer

_TYPOS_BY_EPOCH = 0.05, 0.15, 0.3, 0.4  # shares of the sources; text that is still new gains nothing
_NO_STOP, _STOPS = 0.08, ".?!۔؟。"
_MARKS = string.punctuation + _STOPS + "،"
_LETTER = regex.compile(r"(?V1)[[\p{L}\p{M}]--\p{Han}]")
_THREE_LETTERS = regex.compile(_LETTER.pattern + "{3}")


class Slips:
    def __init__(self, tokenizer: Tokenizer, sample: Sequence[tuple[str, str]]) -> None:
        self.tokenizer = tokenizer
        pieces = tokenizer.decode([token] for token in range(tokenizer.size))
        self.starts_word = np.array([*map(tokenizer.starts_word, range(tokenizer.size))])
        self.letters = np.array([len(_LETTER.findall(piece)) for piece in pieces], np.int32)
        self.is_stop = np.array([bool(piece) and not piece.strip(_STOPS) for piece in pieces])
        self.is_space = self.starts_word & np.array([not piece for piece in pieces])
        translated: Counter[str] = Counter()
        for source, target in sample:
            lower = target.lower()
            for word in source.split():
                translated[word] += -1 if len(word) > 3 and word.strip(_MARKS) in lower else 1
        self.mendable = {word: at for word, n in translated.items() if n > 0 and (at := _inner_letters(word))}
        """Where each word can slip. No model could mend a rare word, or a name that the target copies."""

    def added(self, sources: Sequences, epoch: int, chance: np.random.Generator) -> Sequences:
        share = _TYPOS_BY_EPOCH[min(epoch, len(_TYPOS_BY_EPOCH) - 1)]
        sources = self._with_typos(sources, np.flatnonzero(chance.random(len(sources)) < share), chance)
        ends = sources.offsets[1:][(chance.random(len(sources)) < _NO_STOP) & (sources.lengths > 2)]
        ends = ends[self.is_stop[sources.ids[ends - 1]]]
        is_space = self.is_space[sources.ids[ends - 2]]
        return sources.spliced(ends - 1 - is_space, ends, [()] * len(ends))

    def _with_typos(self, sources: Sequences, rows: np.ndarray, chance: np.random.Generator) -> Sequences:
        """One word of each row has a letter left out, doubled, swapped with the next or replaced."""
        is_first = np.append(self.starts_word[sources.ids], True)
        is_first[sources.offsets] = True
        bounds = np.flatnonzero(is_first)
        # Each letter inside a word is as likely as any other.
        inner = (np.add.reduceat(self.letters[sources.ids], bounds[:-1]) - 2).clip(0)
        totals = np.insert(inner.cumsum(), 0, 0)
        low, high = (totals[np.searchsorted(bounds, sources.offsets[each])] for each in (rows, rows + 1))
        words = np.searchsorted(totals, chance.integers(low[low < high], high[low < high]), side="right") - 1
        texts = self.tokenizer.decode(Sequences(sources.ids, bounds).take(words).tolist())

        chosen = [n for n, text in enumerate(texts) if text in self.mendable]
        typos, other = [], ""
        for n, draw in zip(chosen, chance.integers(2**30, size=len(chosen)).tolist(), strict=True):
            text, places = texts[n], self.mendable[texts[n]]
            at = places[draw // 4 % len(places)]
            this, following = text[at], text[at + 1]
            slip = (following, this + this + following, following + this, other + following)[draw % 4]
            typos.append(text[:at] + slip + text[at + 2 :])
            other = this  # so wrong letters are as common as right ones
        return sources.spliced(bounds[words[chosen]], bounds[words[chosen] + 1], self.tokenizer.encode(typos))


def _inner_letters(word: str) -> list[int]:
    """The places of the letters that stand between two others."""
    return [match.start() + 1 for match in _THREE_LETTERS.finditer(word, overlapped=True)]
