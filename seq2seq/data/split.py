"""Settles which of the cleaned examples are trained on, and which are held out for validation."""

import json
import zlib
from array import array
from collections.abc import Iterable, Iterator
from itertools import compress, islice
from pathlib import Path

import numpy as np

from seq2seq.data import noise
from seq2seq.data.clean import Example, Report
from seq2seq.data.repeats import find_groups, surplus
from seq2seq.data.words import hash_words

_FEWEST_TO_FILTER = 500  # fewer pairs show too little of what is usual in them
_SHORTEST_SENTENCE = 20  # characters
_HELD_OUT_SHARE, _MAX_HELD_OUT = 0.05, 1000
_BLOCK = 4000  # pairs


class TrainingText:
    """Normalised (source, target) pairs in a file, to be read as often as needed.

    Only a few numbers for each are held in memory. An example's row is its line in the file, from 0.
    """

    def __init__(self, path: Path, examples: Iterable[Example]) -> None:
        self.path, self._raw_path = path, path.with_suffix(".raw")
        numbers = array("q")
        with path.open("w", encoding="utf-8") as file, self._raw_path.open("w", encoding="utf-8") as raw:
            for row, (source, target, raw_source, raw_target, origin, line) in enumerate(examples):
                file.write(f"{source}\t{target}\n")  # normalised text has no tabs or line ends to escape
                checksum = zlib.crc32(source.encode())
                numbers.extend((origin, line, checksum, len(source), len(target), hash(source), hash(target)))
                if source != raw_source or target != raw_target:
                    raw.write(f"{row} {json.dumps([raw_source, raw_target])}\n")
        table = np.array(numbers).reshape(-1, 7)
        self.origins, self.lines, self.checksums = table.T[:3]
        self.lengths, self.hashes = table[:, 3:5], table[:, 5:]
        self.sizes = self.lengths.sum(1) + 2
        self.kept = np.ones(len(table), bool)
        self.groups = np.arange(len(table))
        """Equal for pairs that repeat one another."""

    @property
    def count(self) -> int:
        return int(self.kept.sum())

    @property
    def characters(self) -> int:
        return int(self.sizes[self.kept].sum())

    def __iter__(self) -> Iterator[tuple[str, str]]:
        for line in self._lines(self.kept):
            source, _, target = line[:-1].partition("\t")
            yield source, target

    def _lines(self, chosen: np.ndarray) -> Iterator[str]:
        with self.path.open(encoding="utf-8") as file:
            yield from compress(file, chosen.tobytes())

    def blocks(self, chosen: np.ndarray) -> Iterator[str]:
        """The chosen rows as text, many lines at a time."""
        lines = self._lines(chosen)
        return iter(lambda: "".join(islice(lines, _BLOCK)), "")

    def examples(self, rows: np.ndarray) -> list[Example]:
        chosen = np.isin(np.arange(len(self.kept)), rows)
        pairs = dict(zip(sorted(rows), (line[:-1].split("\t") for line in self._lines(chosen)), strict=True))
        with self._raw_path.open(encoding="utf-8") as file:
            entries = (line.split(" ", 1) for line in file)
            raw = pairs | {int(row): json.loads(pair) for row, pair in entries if int(row) in pairs}
        return [Example._make([*pairs[row], *raw[row], self.origins[row], self.lines[row]]) for row in rows]

    def drop(self, rows: np.ndarray, reason: str, report: Report) -> None:
        self.kept[rows] = False
        for origin, line in zip(self.origins[rows].tolist(), self.lines[rows].tolist(), strict=True):
            report.train.drop(reason, origin, line)
        for source, target, *_ in self.examples(rows[len(rows) // 2 :][:1]) if len(rows) else ():
            report.train.examples[reason] = f"{_shortened(source)} → {_shortened(target)}"


def _shortened(text: str) -> str:
    return text if len(text) <= 70 else text[:67] + "..."


def drop_repeats_and_noise(text: TrainingText, report: Report) -> None:
    """A file of words or names is exempt: it rightly has many senses, and no sentences to compare."""
    short = np.bincount(text.origins, text.lengths.max(1) < _SHORTEST_SENTENCE)
    has_sentences = (short <= np.bincount(text.origins) / 2)[text.origins]
    for drop in (_drop_repeats, _drop_noise):
        if (judged := text.kept & has_sentences).sum() >= _FEWEST_TO_FILTER:
            drop(text, judged, report)


def _drop_repeats(text: TrainingText, judged: np.ndarray, report: Report) -> None:
    rows, (groups, ranks) = np.flatnonzero(judged), find_groups(map(hash_words, text.blocks(judged)))
    text.groups[rows] = rows[groups]
    text.drop(rows[surplus(groups, ranks)], "repeated too often", report)


def _drop_noise(text: TrainingText, judged: np.ndarray, report: Report) -> None:
    rows, in_sample = np.flatnonzero(judged), np.zeros_like(judged)
    share = min(1.0, noise.SAMPLE_CHARACTERS / text.sizes[rows].sum())
    in_sample[rows[np.linspace(0, len(rows) - 1, round(share * len(rows))).astype(int)]] = True
    judge = noise.NoiseFilter("".join(text.blocks(in_sample)))
    flags = np.split(in_sample[rows], range(_BLOCK, len(rows), _BLOCK))
    reasons = np.concatenate([*map(judge.reasons, text.blocks(judged), flags)])
    for number, reason in enumerate(noise.REASONS[1:], 1):
        text.drop(rows[reasons == number], reason, report)


def hold_out(text: TrainingText, valid: list[Example], report: Report, by_target: bool) -> list[Example]:
    """The validation set, which is taken out of `text` if `valid` is empty.

    A pair is known by its source; and `by_target`, also by its target.
    """
    rows, is_pairs, holding_out = np.flatnonzero(text.kept), report.unit == "pairs", not valid
    if is_pairs:  # a checksum's order is as good as random, and the same on every run
        rows = rows[np.argsort(-text.checksums[rows], kind="stable")[:_MAX_HELD_OUT]]
    # A language model gives the end of its text, so that a document's lines stay together.
    rows = rows[-min(_MAX_HELD_OUT, max(1, round(text.count * _HELD_OUT_SHARE))) :]
    valid = valid or text.examples(rows)

    sides = [0, 1] if by_target else [0] if is_pairs else [1]
    wanted, keys = (
        np.array([[hash(example[side]) for side in sides] for example in valid]),
        text.hashes[:, sides],
    )
    copies = text.kept & np.isin(keys, wanted).any(1)
    reworded = copies | text.kept & np.isin(text.groups, text.groups[rows])
    # A text that only repeats a few lines would lose them all. It is left whole, and the overlap is reported.
    leaving = next((each for each in (reworded, copies) if each.sum() <= text.count / 2), None)
    if holding_out and leaving is not None:
        text.kept &= ~leaving
        if repeats := int(leaving.sum()) - len(valid):
            report.notes.append(f"{repeats:,} more {report.unit} were left out as repeats of held-out ones")
    else:
        report.overlap = int(np.isin(wanted, keys[copies]).any(1).sum())
    return valid
