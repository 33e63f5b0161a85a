"""Tokenised text as flat arrays on disk, so that memory does not grow with the corpus."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np


@dataclass(frozen=True, eq=False)
class Sequences:
    """Sequence i is `ids[offsets[i] : offsets[i + 1]]`. Neither sos nor eos is stored."""

    ids: np.ndarray
    offsets: np.ndarray

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        index = range(len(self))[index]
        return self.ids[self.offsets[index] : self.offsets[index + 1]]

    def first(self, count: int) -> "Sequences":
        return Sequences(self.ids[: self.offsets[count]], self.offsets[: count + 1])


@dataclass(frozen=True, eq=False)
class Examples:
    """Aligned sequences. A language model's examples have no source."""

    source: Sequences | None
    target: Sequences

    def __len__(self) -> int:
        return len(self.target)

    def first(self, count: int) -> "Examples":
        return Examples(self.source.first(count) if self.source else None, self.target.first(count))


class SequenceFile:
    """Where `Sequences` are kept: a file of ids and a file of offsets."""

    _BLOCK = 1 << 22  # ids handled at a time

    def __init__(self, stem: Path, vocabulary_size: int) -> None:
        self._ids, self._offsets = Path(f"{stem}.ids"), Path(f"{stem}.offsets")
        self._dtype = np.dtype("<i2" if vocabulary_size <= 2**15 else "<i4")

    def write(self, batches: Iterable[list[list[int]]]) -> None:
        lengths = [np.zeros(1, np.int64)]
        with self._ids.open("wb") as file:
            for rows in batches:
                file.write(np.fromiter(chain.from_iterable(rows), self._dtype).tobytes())
                lengths.append(np.fromiter(map(len, rows), np.int64))
        self._offsets.write_bytes(np.concatenate(lengths).cumsum().astype("<i8").tobytes())

    def read(self) -> Sequences:
        offsets = np.fromfile(self._offsets, "<i8")
        ids = np.memmap(self._ids, self._dtype, "r")
        if len(ids) != offsets[-1]:
            raise ValueError(f"{self._ids} or its offsets are cut short")
        return Sequences(np.asarray(ids), offsets)  # a plain view of the map is much quicker to slice

    def used_ids(self) -> set[int]:
        used: set[int] = set()
        with self._ids.open("rb") as file:
            while len(block := np.fromfile(file, self._dtype, self._BLOCK)):
                used.update(np.bincount(block).nonzero()[0].tolist())
        return used

    def renumber(self, new_ids: list[int]) -> None:
        table = np.array(new_ids, self._dtype)
        with self._ids.open("rb") as reader, self._ids.open("r+b") as writer:
            while len(block := np.fromfile(reader, self._dtype, self._BLOCK)):
                writer.write(table[block].tobytes())
