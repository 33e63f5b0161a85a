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

    def __init__(self, path: Path, by_target: bool = False) -> None:
        """A pair is known by its source; and `by_target`, also by its target."""
        self.path, self.by_target = path, by_target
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
                if self.held_out.isdisjoint(self.keys(source, target)):
                    yield source, target

    def keys(self, source: str, target: str) -> tuple[str, ...]:
        return (source, target) if self.by_target else (source or target,)

    def keys_of(self, examples: list[Example]) -> set[str]:
        return {key for example in examples for key in self.keys(example.source, example.target)}


def split(
    examples: Iterable[Example], valid: list[Example], path: Path, report: Report, both_directions: bool
) -> tuple[TrainingText, list[Example]]:
    """The training and validation sets. If `valid` is empty, examples are held out to fill it."""
    train = TrainingText(path, by_target=both_directions)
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
    wanted = train.keys_of(valid)
    copies = Counter(keys for pair in train if not wanted.isdisjoint(keys := train.keys(*pair)))
    # A text that only repeats a few lines would lose them all. It is left whole, and the overlap is reported.
    if holding_out and copies.total() <= train.count / 2:
        train.held_out = wanted
        train.count -= copies.total()
        if repeats := copies.total() - len(valid):
            report.notes.append(f"{repeats:,} more {report.unit} were left out as repeats of held-out ones")
    else:
        copied = {key for keys in copies for key in keys}
        report.overlap = sum(not copied.isdisjoint(train.keys_of([example])) for example in valid)
    report.train.used, report.valid.used = train.count, len(valid)
    return train, valid


def synthetic_text(
    examples: Iterable[Example], valid: list[Example], path: Path, report: Report
) -> TrainingText:
    """Synthetic pairs are never held out, and none may share a side with a validation pair."""
    text = TrainingText(path, by_target=True)
    wanted, leaks = text.keys_of(valid), 0

    def safe() -> Iterator[Example]:
        nonlocal leaks
        for example in examples:
            if wanted.isdisjoint(text.keys_of([example])):
                yield example
            else:
                leaks += 1

    report.synthetic.used = sum(1 for _ in text.record(safe()))
    if leaks:
        report.notes.append(f"{leaks:,} synthetic pairs were left out as repeats of validation text")
    return text
