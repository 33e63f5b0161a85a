"""Tokenised examples as flat arrays, and their batches of about the same number of tokens.

The targets are read as one long stream in which every example ends in eos. A row of a batch is a
span of that stream: a whole example, a window on a long one, or a stretch of running text.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from seq2seq.tokens import EOS, PAD, SOS

if TYPE_CHECKING:  # torch is imported late, since preparing a corpus does not need it
    from torch import Tensor

    from seq2seq.types import Batch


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

    def take(self, rows: np.ndarray) -> "Sequences":
        starts, ends = self.offsets[rows], self.offsets[rows + 1]
        return Sequences(_joined(self.ids, starts, ends), np.insert((ends - starts).cumsum(), 0, 0))

    def tolist(self) -> list[list[int]]:
        ids = self.ids.tolist()
        return [ids[start:end] for start, end in pairwise(self.offsets.tolist())]

    def extended(self, rows: Sequence[Sequence[int]]) -> "Sequences":
        more = in_memory(rows)
        ids = np.concatenate([self.ids, more.ids.astype(self.ids.dtype)])
        return Sequences(ids, np.concatenate([self.offsets, self.offsets[-1] + more.offsets[1:]]))

    def spliced(self, starts: np.ndarray, ends: np.ndarray, parts: Sequence[Sequence[int]]) -> "Sequences":
        """A copy with a part in place of each `ids[start:end]`. They are in order, each in a sequence."""
        pool = self.extended(parts)
        bounds = pool.offsets[len(self) :]
        # What is kept and what is new come by turns.
        firsts = np.insert(np.stack([bounds[:-1], ends], 1), 0, 0)
        lasts = np.concatenate([np.stack([starts, bounds[1:]], 1).ravel(), bounds[:1]])
        growth = np.insert((np.diff(bounds) - (ends - starts)).cumsum(), 0, 0)
        offsets = self.offsets + growth[np.searchsorted(starts, self.offsets)]
        return Sequences(_joined(pool.ids, firsts, lasts), offsets)

    @cached_property
    def bounds(self) -> np.ndarray:
        """The offsets in the stream, where each sequence is followed by eos."""
        return self.offsets + np.arange(len(self.offsets))

    def read(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Spans of the stream as padded columns, at least two long. Position -1 reads as eos."""
        places = starts + np.arange((ends - starts).max(initial=2))[:, None]
        inside = places < ends
        sequence = np.searchsorted(self.bounds, places + 1, side="right") - 1
        is_token = inside & (self.bounds[sequence] != places + 1)
        tokens = np.where(inside, EOS, PAD).astype(np.int64)
        tokens[is_token] = self.ids[(places - sequence)[is_token]]
        return tokens


def _joined(ids: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Each `ids[start:end]`, one after another."""
    lengths = ends - starts
    return ids[np.repeat(ends - lengths.cumsum(), lengths) + np.arange(lengths.sum())]


@dataclass(frozen=True, eq=False)
class Examples:
    """Aligned sequences. A language model's examples have no source."""

    source: Sequences | None
    target: Sequences

    def __len__(self) -> int:
        return len(self.target)

    def first(self, count: int) -> "Examples":
        return Examples(self.source.first(count) if self.source else None, self.target.first(count))

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples(self.source.take(rows) if self.source else None, self.target.take(rows))


class SequenceFile:
    """Where `Sequences` are kept: a file of ids and a file of offsets."""

    def __init__(self, stem: Path, vocabulary_size: int) -> None:
        self._ids, self._offsets = Path(f"{stem}.ids"), Path(f"{stem}.offsets")
        self._dtype = np.dtype("<i2" if vocabulary_size <= 2**15 else "<i4")

    def write(self, batches: Iterable[list[list[int]]]) -> set[int]:
        """Write batches of sequences, and return the ids that occur in them."""
        lengths, used = [], set[int]()
        with self._ids.open("wb") as file:
            for rows in batches:
                ids = np.fromiter(chain.from_iterable(rows), self._dtype)
                file.write(ids.tobytes())
                used.update(np.bincount(ids).nonzero()[0].tolist())
                lengths.append(np.fromiter(map(len, rows), np.int64))
        self._write_offsets(lengths)
        return used

    def read(self) -> Sequences:
        offsets = np.fromfile(self._offsets, "<i8")
        ids = np.memmap(self._ids, self._dtype, "r")
        if len(ids) != offsets[-1]:
            raise ValueError(f"{self._ids} or its offsets are cut short")
        return Sequences(np.asarray(ids), offsets)  # a plain view of the map is much quicker to slice

    def renumber(self, new_ids: list[int]) -> None:
        table = np.array(new_ids, self._dtype)
        with self._ids.open("rb") as reader, self._ids.open("r+b") as writer:
            while len(block := np.fromfile(reader, self._dtype, count=1 << 22)):
                writer.write(table[block].tobytes())

    def rearrange(self, spans: Sequence[tuple[int, int]]) -> None:
        """Replace the sequences by these spans of them, which may overlap."""
        ids, offsets = np.fromfile(self._ids, self._dtype), np.fromfile(self._offsets, "<i8")
        with self._ids.open("wb") as file:
            file.writelines(ids[offsets[start] : offsets[end]].tobytes() for start, end in spans)
        self._write_offsets([np.diff(offsets[start : end + 1]) for start, end in spans])

    def _write_offsets(self, lengths: list[np.ndarray]) -> None:
        self._offsets.write_bytes(np.concatenate([[0], *lengths]).cumsum().astype("<i8").tobytes())


LONGEST_SPAN = 4096
"""A longer line starts afresh after this many tokens, so that it can fill several rows of a batch."""


class BatchPlan(NamedTuple):
    """Which spans make up a batch."""

    starts: np.ndarray
    ends: np.ndarray
    continues: bool

    @property
    def tokens(self) -> int:
        return int((self.ends - self.starts).sum())

    def part(self, index: int, parts: int) -> "BatchPlan":
        """One of several shares of the rows. A share with no rows gets an empty one, to stay in step."""
        if index >= len(self.starts):
            return BatchPlan(self.starts[:1], self.starts[:1], self.continues)
        return BatchPlan(self.starts[index::parts], self.ends[index::parts], self.continues)


class Batches:
    """Cuts examples into batches. An epoch depends only on the seed, so a run can resume at any batch."""

    def __init__(self, examples: Examples, batch_tokens: int, window: int, carry_state: bool) -> None:
        """A language model's rows are cut every `window` tokens. `carry_state` joins its lines up."""
        self.source, self.target = examples.source, examples.target
        self.batch_tokens, self.carry_state = batch_tokens, carry_state
        self.tokens = int(self.target.bounds[-1])
        self.window = sys.maxsize if self.source else window

    def plan(self, seed: Sequence[int] = (0,)) -> list[BatchPlan]:
        """The batches of one epoch, which hold every target token once."""
        if self.carry_state:
            rows = max(1, min(self.batch_tokens, self.tokens) // self.window)
            cuts = np.linspace(0, self.tokens, rows + 1).astype(np.int64)
            return list(self._windows(cuts[:-1], cuts[1:]))
        random = np.random.default_rng(seed)
        groups = list(self._groups(random))
        return [plan for i in random.permutation(len(groups)) for plan in self._windows(*groups[i])]

    def build(self, plan: BatchPlan) -> "Batch":
        """The tensors of a planned batch."""
        import torch

        from seq2seq.types import Batch

        source, inputs, positions, targets = self.arrays(plan)
        fed, places, wanted = map(torch.from_numpy, (inputs, positions, targets))
        return Batch(
            None if source is None else torch.from_numpy(source), fed, places, wanted, plan.continues
        )

    def arrays(self, plan: BatchPlan) -> tuple[np.ndarray | None, np.ndarray, np.ndarray, np.ndarray]:
        """A `Batch`'s source, inputs, positions and targets."""
        tokens = self.target.read(plan.starts - 1, plan.ends)
        inputs, targets = np.where(tokens[:-1] == EOS, SOS, tokens[:-1]), tokens[1:]
        positions = np.flatnonzero(np.arange(len(targets))[:, None] < plan.ends - plan.starts)
        source = None
        if self.source:
            examples = self.example_at(plan.starts)
            bounds = self.source.bounds
            source = self.source.read(bounds[examples], bounds[examples + 1])
        return source, inputs, positions, targets.ravel()[positions]

    def example_at(self, places: np.ndarray) -> np.ndarray:
        """The example that each place in the target stream belongs to."""
        return np.searchsorted(self.target.bounds, places, side="right") - 1

    def _groups(self, random: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Bucket the spans by length, as many in each group as the token budget takes."""
        cuts = self.target.bounds if self.source else _with_long_spans_cut(self.target.bounds)
        lengths = np.diff(cuts)
        key = lengths
        if self.source:
            # A pair is as long as its longer side, the source counted in target tokens. The lean to one side
            # rises and falls by turns, so it stays alike where a batch spans two lengths.
            source_lengths = np.diff(self.source.bounds) * self.tokens // self.source.bounds[-1]
            lean, lengths = source_lengths - lengths, np.maximum(source_lengths, lengths)
            key = (lengths << 32) + np.where(lengths % 2, lean, -lean)
        order = random.permutation(len(key))
        order = order[np.argsort(-key[order], kind="stable")]
        while len(order):
            rows = max(1, self.batch_tokens // self._window_length(int(lengths[order[0]])))
            group, order = order[:rows], order[rows:]
            yield cuts[group], cuts[group + 1]

    def _window_length(self, length: int) -> int:
        """Equal windows, so that the last is not a sliver."""
        count = -(-length // self.window)
        return -(-length // count)

    def _windows(self, starts: np.ndarray, ends: np.ndarray) -> Iterator[BatchPlan]:
        longest = int((ends - starts).max())
        step = self._window_length(longest)
        for offset in range(0, longest, step):
            yield BatchPlan(
                np.minimum(starts + offset, ends), np.minimum(starts + offset + step, ends), offset > 0
            )


def _with_long_spans_cut(bounds: np.ndarray) -> np.ndarray:
    long = np.flatnonzero(np.diff(bounds) > LONGEST_SPAN)
    extra = [np.arange(bounds[i] + LONGEST_SPAN, bounds[i + 1], LONGEST_SPAN) for i in long]
    return np.sort(np.concatenate([bounds, *extra]))


def in_memory(rows: Sequence[Sequence[int] | np.ndarray]) -> Sequences:
    return Sequences(np.fromiter(chain.from_iterable(rows), np.int64), np.cumsum([0, *map(len, rows)]))


def padded(rows: Sequence[Sequence[int]]) -> np.ndarray:
    """Sentences as the encoder takes them: one to a column, with eos and then padding."""
    sources = in_memory(rows)
    return sources.read(sources.bounds[:-1], sources.bounds[1:])


def padded_source(rows: Sequence[Sequence[int]]) -> "Tensor":
    import torch

    return torch.from_numpy(padded(rows))
