"""Groups the pairs that repeat one another: with the same source, the same target, or nearly the same words.

Nearly the same is judged by MinHash (Broder 1997) over both sides' bigrams, so time and memory are linear.
"""

from collections.abc import Iterable

import numpy as np

from seq2seq.data.words import Words, random_hashes

_HASHES, _NEARLY_EQUAL, _ALIKE = 32, 24, 9  # and how many of them two pairs share
_BANDS = 8  # of two hashes each; nearly equal pairs seldom differ in all
_LEAST_WORDS = 3  # a shorter target may be a label or a sum, which rightly has many sources
_MOST_IN_GROUP = 10
_FEWEST_OTHERS, _HARMLESS_SHARE = 200, 0.02


def find_groups(blocks: Iterable[Words]) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's group, as a number; and its rank, which is low for the typical members of a group."""
    sources, targets, signatures = (np.concatenate(part) for part in zip(*map(_keys, blocks), strict=True))
    keys = sources, targets, *signatures.view(np.uint32).T[:_BANDS]
    buckets = [np.unique(key, return_inverse=True)[1].astype(np.int32) for key in keys]
    order = np.argsort(-sum(np.bincount(bucket)[bucket] for bucket in buckets), kind="stable")
    # From here on a pair is known by its rank, and a group by its most typical pair.
    count, signatures, buckets = len(order), signatures[order], [bucket[order] for bucket in buckets]
    pairs, ranks = np.arange(count), np.argsort(order)

    def least_in(bucket: np.ndarray, values: np.ndarray, rows: np.ndarray = pairs) -> np.ndarray:
        least = np.full(int(bucket.max()) + 1, count)
        np.minimum.at(least, bucket[rows], values[rows])
        return least

    def join(rows: np.ndarray, leads: np.ndarray, bands: Iterable[np.ndarray], least_equal: int) -> None:
        """Put each row in the group of a more typical pair that it is like, among the `leads`."""
        for band in bands:
            leaders = least_in(band, pairs, leads)[band[rows]]
            trying, leaders = (each[leaders < groups[rows]] for each in (rows, leaders))
            alike = (signatures[trying] == signatures[leaders]).sum(1) >= least_equal
            groups[trying[alike]] = leaders[alike]

    # Links are followed no further than this, or a narrow corpus would be chained into one group.
    groups = pairs.copy()
    join(pairs, pairs, buckets[2:], _NEARLY_EQUAL)
    # These two steps unite a verse's several sources and several targets, however they are paired.
    groups = least_in(buckets[0], groups)[buckets[0]]
    groups = np.where(targets[order] > 0, least_in(buckets[1], groups)[buckets[1]], groups)
    # What is often repeated is also reworded more freely.
    is_crowded = np.bincount(groups)[groups] > _MOST_IN_GROUP
    join(pairs[~is_crowded], np.unique(groups[is_crowded]), signatures.T, _ALIKE)
    return groups[ranks], ranks


def _keys(words: Words) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pair a hash of its source, one of its target or else 0, and its MinHash signature."""
    before = np.roll(words.hashes, 1)
    before[words.starts] = 0
    bigrams = (before >> 7 | 1) * words.hashes + before
    wide = bigrams.astype(np.uint64)
    texts = np.add.reduceat(wide * wide, words.starts)
    is_long = words.sum(words.lettered)[1::2] >= _LEAST_WORDS
    least = [np.minimum.reduceat(bigrams * odd, words.starts[::2]) for odd in random_hashes(_HASHES) | 1]
    return texts[::2], texts[1::2] * is_long, (np.stack(least, 1) >> 1).astype(np.uint16)


def surplus(groups: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Which pairs to leave out: all but the most typical of each large group.

    A few repeats do no harm. Where nearly all pairs are repeats, that is the corpus's nature.
    """
    is_crowded = np.bincount(groups)[groups] > _MOST_IN_GROUP
    best = np.full(len(ranks), len(ranks))
    np.minimum.at(best, groups, ranks)
    extra = is_crowded & (ranks > best[groups])
    return extra & (extra.mean() > _HARMLESS_SHARE) & ((~is_crowded).sum() >= _FEWEST_OTHERS)
