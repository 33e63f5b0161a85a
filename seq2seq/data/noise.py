"""Finds the pairs that are not translations, from the corpus alone: copies, other languages, false pairs.

In a translation, most words find on the other side a word that they often occur with. How telling a find or
a miss is, is learned by comparing the corpus with its own pairs mismatched (as in Bicleaner,
Sánchez-Cartagena et al. 2018). So where words tell little, as in a dialogue, no pair is called mismatched.
"""

from collections.abc import Iterator

import numpy as np

from seq2seq.data.words import Words, hash_words

REASONS = ("", "copied", "in another language", "cut short", "mismatched")
SAMPLE_CHARACTERS = 8_000_000
"""As much as a filter needs to learn from."""

_STEM = 5  # letters
_VOCABULARY, _SLOTS = 3000, 2**20  # stems of each side, and the size of their hash table
_LEVELS = [0.03, 0.06, 0.1, 0.16, 0.25, 0.4, 0.6]  # of a correlation
_SIZES = [3, 6, 10, 16, 25, 40]  # of a text, in known stems; a longer one offers more chance matches
_FINDINGS = len(_SIZES) + 2, len(_LEVELS) + 1, len(_LEVELS) + 1
_BATCH, _CALIBRATION = 256, 8000  # pairs
_MOST_WORDS = 60  # of a text, in matching
_LEAST_WORDS = 3  # a shorter copy is a name or a term
_TEMPER = 0.5  # the words of a sentence are not independent witnesses
_LEAST_CLEAR = 0.4  # the share of pairs that must match better than nearly all mismatched ones
_LEAST_NOISE = 0.002  # in a corpus with a smaller share of false pairs, what looks like one is an idiom
_SHORTFALLS, _FAR_TOO_SHORT = [0.1, 0.2, 0.3, 0.4, 0.55], 0.75  # logarithms of a ratio of lengths

Sides = list[np.ndarray]
"""An array for the sources and one for the targets."""


class NoiseFilter:
    def __init__(self, sample: str) -> None:
        """Learn from lines of a source, a tab and a target."""
        words = hash_words(sample, _STEM)
        is_copy, shared = _copies(words)
        self.edits = is_copy.mean() > 0.9 or np.median(shared[~is_copy]) > 0.5
        """Whether the task is to copy or correct, so that nothing is noise."""
        if self.edits:
            return
        of_pairs, side = ~is_copy[words.texts // 2], words.texts % 2
        self.stems = [_commonest(words.hashes[of_pairs & (side == own)]) for own in (0, 1)]
        ids = [own[~is_copy] for own in self._ids(words)]
        self.foreignness = [_foreignness(own, stems) for own, stems in zip(ids, self.stems, strict=True)]
        self.correlations = _correlations(*ids)
        self.reach = [self.correlations[0].max(1), self.correlations[0].max(0)]

        lengths = words.characters.reshape(-1, 2)[~is_copy]
        self.ratio = np.median(lengths[:, 1] / lengths[:, 0])
        shortfalls = self._shortfalls(lengths)
        self.most_shortfall = max(_FAR_TOO_SHORT, 6 * np.median(abs(shortfalls)))
        self.stops_tell = np.stack([*map(_stops_tell, shortfalls.T, _unfinished(words)[~is_copy].T)], 1)

        rows = np.arange(0, len(lengths), 1 + len(lengths) // _CALIBRATION)
        rows = rows[np.argsort(lengths[rows, 1], kind="stable")]
        others = np.roll(rows, 1 + len(rows) // 100)  # of like length
        real = self._findings(ids[0][rows], ids[1][rows], np.ones(len(rows), bool))
        self._calibrate(real, self._findings(ids[0][rows], ids[1][others], np.zeros(len(rows), bool)))

    def reasons(self, text: str, in_sample: np.ndarray) -> np.ndarray:
        """For each line, the number of its reason. A pair that was learned from cannot vouch for itself."""
        if self.edits:
            return np.zeros(len(in_sample), int)
        words = hash_words(text, _STEM)
        ids = self._ids(words)
        source, target = (votes[own].sum(1) >= 3 for votes, own in zip(self.foreignness, ids, strict=True))
        shortfalls = self._shortfalls(words.characters.reshape(-1, 2))
        stop_tells = self.stops_tell[np.searchsorted(_SHORTFALLS, shortfalls), [0, 1]]
        is_cut = (shortfalls > self.most_shortfall) | (_unfinished(words) & stop_tells)
        is_false = self._evidence(self._findings(ids[0], ids[1], in_sample)) < self.threshold
        return np.select([_copies(words)[0], source | target, is_cut.any(1), is_false], [1, 2, 3, 4])

    def _calibrate(self, real: Sides, false: Sides) -> None:
        """Learn each finding's log odds of a true pair, and from the share of false ones, the threshold."""

        def frequencies(findings: np.ndarray, weights: np.ndarray) -> np.ndarray:
            rows, columns = findings.nonzero()
            counts = np.bincount(findings[rows, columns], weights[rows], np.prod(_FINDINGS))
            counts = counts.reshape(_FINDINGS) + 2
            return (counts / counts.sum(-1, keepdims=True)).ravel()

        trust = np.ones(len(real[0]))
        by_chance = [frequencies(side, trust) for side in false]
        for _ in range(3):  # of EM, since the "real" pairs hold false ones
            self.weights = [
                _TEMPER * np.log(frequencies(side, trust) / chance)
                for side, chance in zip(real, by_chance, strict=True)
            ]
            scores, false_scores = self._evidence(real), self._evidence(false)
            # Hardly a true pair scores as low as the worst 30% of the false ones do.
            noise = np.clip(np.mean(scores < np.quantile(false_scores, 0.3)) / 0.3, 0.001, 0.5)
            self.threshold = np.log(noise / (1 - noise))
            trust = 0.5 + 0.5 * np.tanh((scores - self.threshold) / 2)
        if noise < _LEAST_NOISE or np.mean(scores > np.quantile(false_scores, 0.99)) < _LEAST_CLEAR:
            self.threshold = -np.inf

    def _evidence(self, findings: Sides) -> np.ndarray:
        return self.weights[0][findings[0]].sum(1) + self.weights[1][findings[1]].sum(1)

    def _shortfalls(self, lengths: np.ndarray) -> np.ndarray:
        """For each pair and side, how much shorter it is than expected. Short texts get some slack."""
        slack = 3 * (1 + self.ratio)
        return np.log((lengths[:, 1] + slack) / (self.ratio * lengths[:, 0] + slack))[:, None] * [1, -1]

    def _ids(self, words: Words) -> Sides:
        """A row for each pair: the numbers of its distinct known stems, and then zeros."""
        texts, sides = words.texts, []
        places = np.arange(len(texts)) - words.starts[texts]
        for side, stems in enumerate(self.stems):
            own = np.flatnonzero((texts & 1 == side) & (places < _MOST_WORDS))
            hashes = words.hashes[own]
            table = np.zeros(_SLOTS, np.int16)
            table[stems % _SLOTS] = np.arange(len(stems))
            found = table.take(hashes % _SLOTS)
            ids = np.zeros((len(words.starts) // 2, places[own].max() + 1), np.int32)
            ids[texts[own] >> 1, places[own]] = -(found + 1) * (stems.take(found) == hashes)
            ids.sort(1)
            ids[:, 1:] *= ids[:, 1:] != ids[:, :-1]
            ids.sort(1)
            sides.append(-ids)
        return sides

    def _findings(self, sources: np.ndarray, targets: np.ndarray, in_sample: np.ndarray) -> Sides:
        """For each stem, one number for the other side's size, its best match ever and its best one here."""
        best = [np.zeros_like(sources), np.zeros_like(targets)]
        for rows, left, right in _batches(sources, targets):
            left += in_sample[rows] * self.correlations.shape[1]
            levels = self.correlations.take(left[:, None] * self.correlations.shape[2] + right)
            best[0][rows, : len(left)] = levels.max(1, initial=0).T
            best[1][rows, : len(right)] = levels.max(0, initial=0).T
        findings = []
        for own, other, found, reach in zip(
            (sources, targets), (targets, sources), best, self.reach, strict=True
        ):
            size = np.searchsorted(_SIZES, np.count_nonzero(other, 1)).astype(own.dtype) + 1
            findings.append(((size[:, None] * _FINDINGS[1] + reach[own]) * _FINDINGS[2] + found) * (own > 0))
        return findings


def _unfinished(words: Words) -> np.ndarray:
    """For each pair and side, whether it lacks the full stop that the other side has."""
    stops = words.stopped.reshape(-1, 2)
    return ~stops & stops[:, ::-1]


def _stops_tell(shortfalls: np.ndarray, unfinished: np.ndarray) -> np.ndarray:
    """For each range of shortfalls, whether a missing stop is far commoner than in texts of full length."""
    ranges = np.searchsorted(_SHORTFALLS, shortfalls)
    lacking, others = (np.bincount(ranges, own, len(_SHORTFALLS) + 1) for own in (unfinished, ~unfinished))
    return lacking > 3 * (others + 1) * (lacking[0] + 1) / (others[0] + 1) + 3


def _copies(words: Words) -> tuple[np.ndarray, np.ndarray]:
    """Which pairs are copies; and the share of each pair's words that both sides have."""
    texts, hashes = words.texts[words.lettered], words.hashes[words.lettered].astype(np.int64)
    keys = np.sort((texts >> 1 << 33) + (hashes << 1) + (texts & 1))
    pairs, steps, count = keys >> 33, np.diff(keys, prepend=-2), len(words.starts) // 2
    both, distinct = (np.bincount(pairs[chosen], minlength=count) for chosen in (steps == 1, steps > 0))
    shared = 2 * both / distinct.clip(1)
    return (shared > 0.9) & (both >= _LEAST_WORDS), shared


def _commonest(hashes: np.ndarray) -> np.ndarray:
    """The commonest stems, each with a slot of its own in a hash table."""
    stems, counts = np.unique(hashes, return_counts=True)
    stems = stems[np.argsort(-counts, kind="stable")[:_VOCABULARY]]
    return stems[np.sort(np.unique(stems % _SLOTS, return_index=True)[1])]


def _foreignness(ids: np.ndarray, stems: np.ndarray) -> np.ndarray:
    """For each stem: 1 if it shuns the commonest words, as another language's do; -1 if not; 0 if unknown."""
    counts = np.bincount(ids.ravel(), minlength=len(stems) + 1) * np.insert(stems & 1, 0, 0)
    commonest = np.argsort(-counts, kind="stable")[:20]
    anchors = np.isin(np.arange(len(counts)), commonest[:1]) & (counts > 0)
    for _ in range(2):  # first the commonest word, and then all the common ones that go with it
        native = ids[anchors[ids].any(1)]
        expected = counts * np.count_nonzero(native) / np.count_nonzero(ids)
        shuns = np.bincount(native.ravel(), minlength=len(counts)) < 0.1 * expected
        anchors[commonest] = ~shuns[commonest] & (counts[commonest] > 0)
    return np.where(shuns, expected >= 3, -1 * (expected > 0)).astype(np.int8)


def _batches(sources: np.ndarray, targets: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Pairs of like size: their rows, and each side's stems with a column for each pair."""
    heights, widths = np.count_nonzero(sources, 1), np.count_nonzero(targets, 1)
    order = np.lexsort((widths, heights))
    for rows in np.array_split(order, 1 + len(order) // _BATCH):
        left, right = sources[rows, : heights[rows].max()].T, targets[rows, : widths[rows].max()].T
        yield rows, left.astype(np.intp, order="C"), right.astype(np.intp, order="C")


def _correlations(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """How strongly each source stem goes with each target stem, as a level; and so with one pair left out."""
    left, right = np.bincount(sources.ravel()), np.bincount(targets.ravel())
    counts = np.zeros((len(left), len(right)), np.int32)
    for _, rows, columns in _batches(sources, targets):
        np.add.at(counts.ravel(), (rows[:, None] * len(right) + columns).ravel(), np.int32(1))
    counts[0] = counts[:, 0] = 0
    levels = np.zeros((2, *counts.shape), np.uint8)
    rows, columns = np.divmod(np.flatnonzero(counts > 0), len(right))
    together = counts[rows, columns]
    for out in (0, 1):  # the phi coefficient, smoothed
        a, b, total = left - out, right - out, max(1, len(sources) - out)
        spread_a, spread_b = (np.sqrt((n + 1) * (1 - n / (total + 1)).clip(1e-9) + 1e-9) for n in (a, b))
        phi = (together - out - 0.5 - a[rows] * b[columns] / total) / (spread_a[rows] * spread_b[columns])
        telling = phi > _LEVELS[0]
        levels[out, rows[telling], columns[telling]] = np.searchsorted(_LEVELS, phi[telling])
    return levels
