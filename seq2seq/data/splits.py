"""Dividing the examples into a training set, which waits on disk, and a validation set."""

import heapq
import zlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from seq2seq.data.cleaning import Example
from seq2seq.data.report import Report
from seq2seq.errors import require

_HELD_OUT_SHARE = 0.05
_MAX_HELD_OUT = 1000


class TrainingText:
    """Normalised (source, target) pairs in a file, to be read as often as needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.count = self.characters = 0
        self.held_out: set[str] = set()

    def record(self, examples: Iterable[Example]) -> Iterator[Example]:
        """Write the examples as they pass. Normalised text has no tabs or line ends to escape."""
        with self.path.open("w", encoding="utf-8") as file:
            for example in examples:
                self.characters += file.write(f"{example.source}\t{example.target}\n")
                self.count += 1
                yield example

    def __iter__(self) -> Iterator[tuple[str, str]]:
        with self.path.open(encoding="utf-8") as file:
            for line in file:
                source, _, target = line[:-1].partition("\t")
                if (source or target) not in self.held_out:
                    yield source, target


def split(
    examples: Iterable[Example], valid: list[Example], path: Path, report: Report
) -> tuple[TrainingText, list[Example]]:
    """The training and validation sets. If `valid` is empty, examples are held out to fill it."""
    train = TrainingText(path)
    recorded = train.record(examples)
    if report.unit == "pairs":  # a checksum's order is as good as random, and the same on every run
        candidates = heapq.nlargest(
            _MAX_HELD_OUT, recorded, key=lambda pair: zlib.crc32(pair.source.encode())
        )
    else:  # the end of the text, so that a document's lines stay together
        candidates = list(deque(recorded, _MAX_HELD_OUT))
    require(train.count, f"No text is left to train on in {', '.join(report.names)}. Check the contents.")

    holding_out = not valid
    valid = valid or candidates[-max(1, round(train.count * _HELD_OUT_SHARE)) :]
    keys = [example.source or example.target for example in valid]
    wanted = set(keys)
    copies = Counter(key for source, target in train if (key := source or target) in wanted)
    # A text that only repeats a few lines would lose them all. It is left whole, and the overlap is reported.
    if holding_out and copies.total() <= train.count / 2:
        train.held_out = wanted
        train.count -= copies.total()
        if repeats := copies.total() - len(valid):
            report.notes.append(f"{repeats:,} more {report.unit} were left out as repeats of held-out ones")
    else:
        report.overlap = sum(key in copies for key in keys)
    report.train.used, report.valid.used = train.count, len(valid)
    return train, valid
