"""Varies a translator's training pairs, anew in each epoch, to teach what the corpus alone does not.

Some pairs get placeholders, in slots where a word and its translation are both known. Some get a slip of the
finger, or lose their full stop. A dictionary's entries come alone, and in slots of the corpus's sentences.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np
import regex

from seq2seq.data.batching import Examples, Sequences, in_memory
from seq2seq.data.config import CorpusConfig
from seq2seq.data.dataset import PreparedCorpus
from seq2seq.data.tokenizer import SPECIAL_PIECES, Tokenizer
from seq2seq.data.vocabulary import respells
from seq2seq.errors import require
from seq2seq.inference.glossary import read_terms
from seq2seq.inference.placeholders import with_placeholders
from seq2seq.inference.spans import Span, values_in, verbatim_spans
from seq2seq.tokens import CLOSINGS, EOS, FIELDS, NUMBERS, OPENINGS, SOS, TERMS, UNK
from seq2seq.training.init import commonest, expected_alignments, spread_sample
from seq2seq.training.slips import Slips

SHARD = 100_000
"""The pairs that are varied at once."""

# Shares of the pairs. Verbatim spans are hidden wherever both sides have them, in that share of the pairs.
_VERBATIM, _TERM, _TAG = 0.8, 0.1, 0.05
_AS_FIELD, _WORD_ALONE, _ENTRY_AS_TERM = 0.25, 0.05, 0.25
# Dictionary entries for each pair of the corpus: in sentences, alone and spelled. And the most for an entry.
_IN_SENTENCES, _ALONE, _SPELLED, _MOST_REPEATS = 0.4, 0.7, 1.0, 3
_ALIGNED_PAIRS, _LEAST_ALIGNED = 15_000, 0.2
_COMMON = 10  # times in the corpus; such a word needs no dictionary, whose senses are often rare ones
_MOST_CARRIER_WORDS, _FEWEST_CARRIERS = 12, 30
_LONGEST_ENTRY = 200  # characters
_FEWEST_NAMES = 200  # from fewer, a model cannot learn to spell others, and does better to copy them
_VERSIONS, _MOST_KEPT = 4, 1_000_000  # of a corpus with placeholders, at least; pairs, or none is kept

_WORD = regex.compile(r"(?V1)[[\p{L}\p{M}]--\p{Han}]++|\p{Han}")
_SENTENCE = regex.compile(r".* .*[.?!۔؟。]")
_NOT_PROSE = regex.compile(r"[\d<{%@`$_/#]")

Pair = tuple[str, str]
Lexicon = Mapping[str, Sequence[str]]
"""Each source word's translations, all in lower case."""


class Slot(NamedTuple):
    """A source word and its translation, in a pair that has each once."""

    source: Span
    target: Span


class Augmenter:
    def __init__(
        self, corpus: PreparedCorpus, verbatim: bool, dictionaries: Sequence[Sequence[Pair]]
    ) -> None:
        """Only a `verbatim` model is taught placeholders."""
        self.tokenizer, self.verbatim = corpus.tokenizer, verbatim
        sample = self._sample(corpus.train, _ALIGNED_PAIRS)
        self.lexicon = aligned_words(sample) if verbatim else {}
        self.dictionary = Dictionary(dictionaries, self._sample(corpus.real, SHARD)) if dictionaries else None
        # Where the task is to respell a text, each letter and stop of the source counts.
        self.slips = Slips(self.tokenizer, sample) if self.tokenizer.folds and not respells(sample) else None
        # One word in, one word out, which few corpora show. A tag would be needed for a reverse direction.
        teaches_words = self.slips and not (self.tokenizer.two_way or dictionaries)
        self.words = _word_pairs(self.lexicon, sample) if teaches_words else []
        pieces = self.tokenizer.decode([token] for token in range(self.tokenizer.size))
        self._not_prose = np.array([bool(_NOT_PROSE.search(piece)) for piece in pieces])
        self._masked: dict[tuple[int, ...], Examples] = {}

    def _sample(self, examples: Examples, most: int) -> list[Pair]:
        return self._pairs(examples.take(np.arange(0, len(examples), math.ceil(len(examples) / most))))

    def _pairs(self, examples: Examples) -> list[Pair]:
        return list(zip(*(self.tokenizer.decode(side.tolist()) for side in _sides(examples)), strict=True))

    def shards(self, examples: Examples, seed: int, epoch: int) -> Iterator[Examples]:
        """One epoch: each pair once, as it is or varied, among the dictionary's.

        Placeholders are costly to place, so a few versions of the corpus are made, and the epochs take turns.
        """
        is_kept = len(examples) <= _MOST_KEPT
        version = epoch % max(_VERSIONS, _VERSIONS * SHARD // len(examples)) if is_kept else epoch
        order = np.random.default_rng((seed, version)).permutation(len(examples))
        for number, rows in enumerate(np.array_split(order, math.ceil(len(order) / SHARD))):
            key = seed, version, number, len(examples)
            shard = self._masked.get(key) or self._with_placeholders(examples.take(np.sort(rows)), key)
            if is_kept:
                self._masked[key] = shard
            sources, targets = _sides(shard)
            if self.slips:
                sources = self.slips.added(sources, epoch, np.random.default_rng((seed, epoch, number, 1)))
            more = self._extra(len(rows), random.Random(str([seed, epoch, number])))
            yield Examples(sources.extended(more[0]), targets.extended(more[1]))

    def _with_placeholders(self, examples: Examples, seed: tuple[int, ...]) -> Examples:
        """Only the pairs that are drawn are turned back into text."""
        if not self.verbatim:
            return examples
        sides, chance = _sides(examples), random.Random(str(seed))
        for_spans, draws = np.random.default_rng(seed).random((2, len(examples)))
        hides_spans = for_spans < _VERBATIM
        for side in sides:
            hides_spans &= (
                np.diff(np.searchsorted(np.flatnonzero(self._not_prose[side.ids]), side.offsets)) > 0
            )
        rows = np.flatnonzero(hides_spans | (draws < _TERM + _TAG))
        masked = {
            row: _with_placeholders(pair, hidden, chance)
            for row, pair in zip(rows.tolist(), self._pairs(examples.take(rows)), strict=True)
            if (hidden := self._slots_to_hide(pair, hides_spans.item(row), draws.item(row), chance))
        }
        rows, varied = np.fromiter(masked, int), []
        for is_target, side in zip((False, True), sides, strict=True):
            ids = self.tokenizer.encode_normalised([pair[is_target] for pair in masked.values()], is_target)
            tags = np.isin(side.ids[side.offsets[rows]], (SOS, EOS))  # a source keeps its tag
            varied.append(side.spliced(side.offsets[rows] + tags, side.offsets[rows + 1], ids))
        return Examples(*varied)

    def _extra(self, count: int, chance: random.Random) -> list[list[list[int]]]:
        """The sources and the targets of the words and names that go with so many pairs."""
        tokenizer = self.tokenizer
        pairs = self.dictionary.pairs(count, self.verbatim, chance) if self.dictionary else []
        pairs += chance.sample(self.words, min(len(self.words), int(_WORD_ALONE * count)))
        sources, targets = (tokenizer.encode_normalised([pair[n] for pair in pairs], bool(n)) for n in (0, 1))
        if self.dictionary and (names := self.dictionary.names):
            for name in chance.choices(names, k=min(int(_SPELLED * count), _MOST_REPEATS * len(names))):
                source, target = tokenizer.encode_letters(list(name))
                if UNK not in source + target and max(target) < tokenizer.output_size:
                    sources.append(source)
                    targets.append(target)
        return [sources, targets]

    def _slots_to_hide(self, pair: Pair, hides_spans: bool, draw: float, chance: random.Random) -> list[Slot]:
        """Mostly the verbatim spans that both sides have. Now and then also words, or tags around them."""
        hidden = _shared_spans(pair, self.tokenizer) if hides_spans else []
        if draw >= _TERM + _TAG:
            return hidden
        found = slots(pair, self.lexicon, chance)
        free = (slot for slot in found if not any(_overlap(slot, other) for other in hidden))
        words = list(islice(free, chance.choice((1, 1, 2, 3))))
        if draw < _TERM * _AS_FIELD:
            return hidden + [Slot(source._replace(kind=FIELDS, label=""), target) for source, target in words]
        if draw < _TERM:
            return hidden + words
        return hidden + [tag for slot in words for tag in _tags_around(slot, chance)]


def _sides(examples: Examples) -> tuple[Sequences, Sequences]:
    assert examples.source is not None
    return examples.source, examples.target


def _with_placeholders(pair: Pair, hidden: list[Slot], chance: random.Random) -> Pair:
    """The pair with a placeholder in each slot, drawn at random so that the model learns them all."""
    unused = {kind: list(kind) for kind in (NUMBERS, FIELDS, TERMS, OPENINGS)}
    marks: list[tuple[Slot, str]] = []
    unclosed: list[str] = []
    for slot in sorted(hidden, key=lambda slot: slot.source[:2]):
        kind = slot.source.kind
        if kind == CLOSINGS and unclosed:
            marks.append((slot, CLOSINGS[OPENINGS.index(unclosed.pop())]))
        elif free := unused.get(kind):
            mark = free.pop(chance.randrange(len(free)))
            marks.append((slot, mark))
            if kind == OPENINGS:
                unclosed.append(mark)

    def masked(side: int) -> str:
        own = [(slot[side], slot[side].as_read(mark)) for slot, mark in marks]
        return with_placeholders(pair[side], sorted(own, key=lambda each: each[0][:2]))

    return masked(0), masked(1)


@lru_cache(maxsize=2**15)  # they are the same in each epoch
def _shared_spans(pair: Pair, tokenizer: Tokenizer) -> list[Slot]:
    """The amounts, fields, addresses and tags that both sides have."""

    def key(span: Span) -> object:
        return (span.kind == NUMBERS and frozenset(values_in(span.text))) or span.text.lower()

    sources = [span for span in verbatim_spans(pair[0], tokenizer) if span.text != SPECIAL_PIECES[UNK]]
    targets = defaultdict(list)
    for span in verbatim_spans(pair[1], tokenizer) if sources else ():
        targets[key(span)].append(span)
    return [Slot(source, same.pop(0)) for source in sources if (same := targets[key(source)])]


def _overlap(one: Slot, other: Slot) -> bool:
    return any(a.start < b.end and b.start < a.end for a, b in zip(one, other, strict=True))


def _tags_around(slot: Slot, chance: random.Random) -> list[Slot]:
    """An element around the slot's words, or now and then a lone tag before them."""
    opening = Slot(*(Span(span.start, span.start, OPENINGS, "") for span in slot))
    closing = Slot(*(Span(span.end, span.end, CLOSINGS, "") for span in slot))
    return [opening, closing] if chance.random() < 0.85 else [opening]


def slots(pair: Pair, lexicon: Lexicon, chance: random.Random | None = None) -> Iterator[Slot]:
    """The words of a pair that the lexicon aligns beyond doubt.

    Given `chance`, also those that are on both sides, and in a random order that favours content words.
    """
    source, target = pair[0].lower(), pair[1].lower()
    if (len(source), len(target)) != (len(pair[0]), len(pair[1])):  # as for Turkish İ
        return
    every = _WORD.findall(source)
    words = [word for word in every if word in lexicon or (chance and len(word) > 3 and word in target)]
    if chance:
        words.sort(key=lambda word: -len(word) * chance.random())
    taken: list[Span] = []
    for word in (word for word in words if every.count(word) == 1):
        for translation in lexicon.get(word, [word]):
            start = target.find(translation)
            if target.count(translation) == 1 and _is_whole(target, start, end := start + len(translation)):
                if not any(start < other.end and other.start < end for other in taken):
                    at = next(match.start() for match in _WORD.finditer(source) if match[0] == word)
                    taken.append(Span(start, end, TERMS, translation))
                    yield Slot(Span(at, at + len(word), TERMS, word, word), taken[-1])
                break


def _is_whole(text: str, start: int, end: int) -> bool:
    return not any(place and _WORD.fullmatch(text[place - 1 : place + 1].ljust(2)) for place in (start, end))


def aligned_words(pairs: Sequence[Pair]) -> Lexicon:
    """The common words that IBM Model 1 finds to be each other's translations."""
    ids: dict[str, int] = defaultdict(lambda: EOS + 1 + len(ids))
    sides = ([[ids[word] for word in _WORD.findall(pair[side].lower())] for pair in pairs] for side in (0, 1))
    examples = spread_sample(Examples(*map(in_memory, sides)))
    assert examples.source is not None
    sources, targets = commonest(examples.source), commonest(examples.target)
    counts = expected_alignments(examples, sources, targets, EOS + 1 + len(ids))
    larger_total = counts.sum(1, keepdim=True).maximum(counts.sum(0))
    words, lexicon = [""] * (EOS + 1) + list(ids), defaultdict(list)
    for row, column in (counts > _LEAST_ALIGNED * (larger_total + 1)).nonzero().tolist():
        if sources[row] > EOS and targets[column] > EOS:
            lexicon[words[sources[row]]].append(words[targets[column]])
    return lexicon


def _word_pairs(lexicon: Lexicon, pairs: Sequence[Pair]) -> list[Pair]:
    """Each word that has one translation, with that in its commonest letter case."""
    counts = Counter(_WORD.findall(" ".join(target for _, target in pairs)))
    usual = {form.lower(): form for form, _ in reversed(counts.most_common())}
    return [(word, usual.get(own[0], own[0])) for word, own in lexicon.items() if len(own) == 1]


class Entry(NamedTuple):
    source: str
    target: str
    carriers: Sequence[tuple[Pair, Slot]]
    """Pairs of the corpus with a slot that suits it. A common word has none, nor has a sentence."""


class Dictionary:
    """Each word with its best translation, and sentences in which another entry of its kind stands."""

    def __init__(self, tables: Sequence[Sequence[Pair]], corpus: Sequence[Pair]) -> None:
        source_counts, target_counts = (
            Counter(_WORD.findall(" ".join(pair[side] for pair in corpus).lower())) for side in (0, 1)
        )
        senses: dict[tuple[str, bool], Counter[str]] = defaultdict(Counter)
        lexicons: list[dict[str, list[str]]] = [defaultdict(list), defaultdict(list)]
        for table in tables:
            is_name = has_names(table)
            for source, target in table:
                senses[source.lower(), is_name][target] += 1
                lexicons[is_name][source.lower()].append(target.lower())
        for word, _ in source_counts.most_common(min(100, len(source_counts) // 20)):  # the function words
            for lexicon in lexicons:
                lexicon.pop(word, None)

        carriers = defaultdict(list)
        for pair in (pair for pair in corpus if 2 <= pair[0].count(" ") < _MOST_CARRIER_WORDS):
            for is_name, lexicon in zip((False, True), lexicons, strict=True):
                for slot in slots(pair, lexicon):
                    for kind in _kinds(slot.source.text, slot.target.text, is_name):
                        carriers[kind].append((pair, slot))

        self.names = [
            (source.lower(), target)
            for table in tables
            if teaches_spelling(table)
            for source, target in table
        ]
        self.entries, weights = [], []
        for (source, is_name), targets in senses.items():
            if is_name and (source, False) in senses and source_counts[source] >= _COMMON:
                continue
            # The sense that most tables give, and then the one whose words the corpus uses most.
            target = max(
                targets, key=lambda t: (targets[t], min(target_counts[w] for w in t.lower().split()))
            )
            suited = (carriers[kind] for kind in _kinds(source, target, is_name))
            own = next((own for own in suited if len(own) >= _FEWEST_CARRIERS), carriers[is_name,])
            needs_carriers = source_counts[source] < _COMMON and not _SENTENCE.fullmatch(source)
            self.entries.append(Entry(source, target, own if needs_carriers else ()))
            # A word that several tables or the corpus have is likelier to be met. Names are spelled besides.
            weights.append(0.3 if is_name else min(targets.total(), 3) + 2 * bool(source_counts[source]))
        self.cumulative_weights = list(accumulate(weights))

    def pairs(self, corpus_pairs: int, verbatim: bool, chance: random.Random) -> list[Pair]:
        """Entries drawn at random, to go with so many pairs of the corpus."""

        def drawn(share: float) -> list[Entry]:
            count = min(math.ceil(share * corpus_pairs), _MOST_REPEATS * len(self.entries))
            return chance.choices(self.entries, cum_weights=self.cumulative_weights, k=count)

        pairs = [(entry.source, entry.target) for entry in drawn(_ALONE)]
        for entry in (entry for entry in drawn(_IN_SENTENCES) if entry.carriers):
            (source, target), slot = chance.choice(entry.carriers)
            read, written = entry.source, entry.target
            if verbatim and chance.random() < _ENTRY_AS_TERM:
                written = chance.choice(TERMS)
                read = slot.source._replace(label=entry.source).as_read(written)
            pairs.append(
                (
                    with_placeholders(source, [(slot.source, read)]),
                    with_placeholders(target, [(slot.target, written)]),
                )
            )
        return pairs


def has_names(table: Sequence[Pair]) -> bool:
    """Whether most of a table's entries have a capital on each side that can. A German noun has only one."""
    initials = (source[0] + target[0] for source, target in table)
    return sum(map(str.isupper, initials)) > len(table) / 2


def teaches_spelling(table: Sequence[Pair]) -> bool:
    """Whether it has names enough to show how others are spelled."""
    return len(table) >= _FEWEST_NAMES and has_names(table)


def _kinds(source: str, target: str, is_name: bool) -> list[tuple[object, ...]]:
    """From narrow to wide. Words that end alike are often the same part of speech."""
    if is_name:
        return [(True,)]
    return [(False, source[-2:], target[-2:]), (False, source[-2:]), (False,)]


def read_dictionaries(config: CorpusConfig, corpus: PreparedCorpus) -> list[list[Pair]]:
    """The normalised pairs of each of --dictionary's tables."""
    require(corpus.train.source or not config.dictionary, "A language model has no use for --dictionary.")
    return [_read_dictionary(path, corpus.tokenizer, config.encoding) for path in config.dictionary]


def _read_dictionary(path: str, tokenizer: Tokenizer, encoding: str) -> list[Pair]:
    rows = read_terms(path, tokenizer, encoding)
    pairs = [
        (tokenizer.normalise_source(source), tokenizer.normalise_target(target)) for _, source, target in rows
    ]
    pairs = [pair for pair in pairs if all(0 < len(side) <= _LONGEST_ENTRY for side in pair)]
    require(
        pairs,
        f"{path} has no usable entry. Each line of a dictionary is a term, a tab and its translation, "
        f"each of at most {_LONGEST_ENTRY} characters.",
    )
    if tokenizer.kind == "word":  # <unk> for <unk> would teach nothing
        sources, targets = map(list, zip(*pairs, strict=True))
        ids = zip(pairs, tokenizer.encode_source(sources), tokenizer.encode_target(targets), strict=True)
        pairs = [pair for pair, source, target in ids if UNK not in source + target]
        require(pairs, f"The corpus lacks the words of {path}. Leave out --vocabulary word, to learn them.")
    return pairs
