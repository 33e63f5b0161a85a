"""How much of each input is read, and how often an epoch uses it.

An epoch holds each example that was read once, and then some of them again.
"""

from pathlib import Path

import numpy as np

from seq2seq.data.clean import Report
from seq2seq.data.config import CorpusConfig
from seq2seq.data.lines import text_bytes
from seq2seq.data.readers import Input
from seq2seq.data.split import TrainingText
from seq2seq.errors import require

Span = tuple[int, int]
"""The first example of a stretch, and the one after its last."""

LARGE = 1_000_000
"""The characters from which an input can drown the others."""
_MOST_BY_DEFAULT = 8  # uses of an example in an epoch
_MOST_GROWTH, _SMALL_EPOCH = 20, 100_000_000  # times the corpus; characters
_STRETCHES = 200  # over which part of an input is spread
_WORTH_SAMPLING = 1.5  # times the sample
_VALID_BYTES = 2_000_000  # beside a sample; far more than a validation reads


def with_shares(inputs: list[Input], megabytes: float | None) -> list[Input]:
    """The inputs, with the largest cut down to one size, so that together they hold so much text."""
    numbers, sizes = np.array([each.number for each in inputs]), np.array([*map(_size, inputs)])
    is_train, is_valid = (np.array([each.split == split for each in inputs]) for split in ("train", "valid"))
    totals = np.bincount(numbers[is_train], sizes[is_train])
    if not megabytes or totals.sum() <= _WORTH_SAMPLING * 1e6 * megabytes:
        return inputs
    ordered = np.sort(totals)
    level = max((1e6 * megabytes - ordered.cumsum() + ordered) / np.arange(len(ordered), 0, -1))
    shares = np.select(
        [is_train, is_valid], [level / totals[numbers].clip(1), _VALID_BYTES / max(1, sizes @ is_valid)], 1
    )
    return [
        each._replace(share=share) for each, share in zip(inputs, shares.clip(1e-6, 1).tolist(), strict=True)
    ]


def share_read(inputs: list[Input]) -> float:
    """Of the training text."""
    sizes = [(_size(each), each.share) for each in inputs if each.split == "train"]
    return 1 - sum(size * (1 - share) for size, share in sizes) / max(1, sum(size for size, _ in sizes))


def _size(given: Input) -> int:
    return sum(text_bytes(path, Path(path).stat().st_size) for path in given.paths if Path(path).is_file())


def mixed(text: TrainingText, numbers: list[int], config: CorpusConfig, report: Report) -> list[Span]:
    """An epoch of the kept examples. `numbers` says which of the user's inputs each file belongs to."""
    inputs, spans = np.array(numbers)[text.origins[text.kept]], [(0, text.count)]
    counts = np.bincount(inputs, minlength=max(numbers) + 1)
    sizes = np.bincount(inputs, text.sizes[text.kept], len(counts))
    uses = _uses(sizes, config)
    for end, count, own in zip(counts.cumsum().tolist(), counts.tolist(), uses, strict=True):
        spans += [(end - count, end)] * (int(own) - 1) + _spread(end - count, end, own % 1)
    if len(counts) > 1:
        shares = uses * sizes / (uses @ sizes)
        report.mixture = np.stack([counts, uses, shares], 1).tolist()
    return spans


def _uses(sizes: np.ndarray, config: CorpusConfig) -> np.ndarray:
    """How often an epoch uses each input."""
    if config.weights:
        uses = np.array(config.weights) / sizes.clip(1)
        uses = (uses / uses[sizes > 0].min()).round(3)
        require(
            uses @ sizes <= max(_SMALL_EPOCH, _MOST_GROWTH * sizes.sum()),
            f"With these --weights an epoch would repeat one input {uses[sizes > 0].max():,.0f} times. "
            "A weight is an input's share of the text, so give the small input a lower one.",
        )
    elif config.balance and sizes.max() >= LARGE:
        # Shares follow the square roots of the sizes: sampling at a temperature of 2. An input counts
        # together with the smaller ones, or many small files would drown the large one in their turn.
        ordered = np.sort(sizes)
        with_smaller = ordered.cumsum()[np.searchsorted(ordered, sizes, side="right") - 1]
        uses = np.sqrt(sizes.max() / with_smaller.clip(1)).astype(int).clip(1, _MOST_BY_DEFAULT)
    else:
        uses = np.ones(len(sizes))
    return uses * (sizes > 0)


def _spread(start: int, end: int, share: float) -> list[Span]:
    """That share of a span, in stretches from all over it."""
    cuts = np.linspace(start, end, _STRETCHES + 1).astype(int)
    lengths = np.diff(((cuts - start) * share).round().astype(int))
    return [(first, first + n) for first, n in zip(cuts[:-1].tolist(), lengths.tolist(), strict=True) if n]
