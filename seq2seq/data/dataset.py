"""From raw corpora to token ids on disk: read, clean, split, learn a vocabulary, encode. It is done once."""

import heapq
import json
import math
import shutil
import zlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from seq2seq.data import cache
from seq2seq.data.batching import Examples, SequenceFile
from seq2seq.data.cleaning import Cleaner, Example, Language, settle_languages
from seq2seq.data.config import CorpusConfig, VocabularyConfig
from seq2seq.data.readers import Input, list_inputs, open_input
from seq2seq.data.report import Report, Tally
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.data.vocabulary import SAMPLE_CHARACTERS, learn_vocabulary
from seq2seq.errors import require
from seq2seq.tokens import REVERSE_TAG, SYNTHETIC_TAG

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


_SYNTHETIC_PER_REAL = 2
"""The real pairs are repeated until the synthetic ones have at most this many times their text."""
_BATCH_CHARACTERS = 500_000


class Part(NamedTuple):
    pairs: Iterable[tuple[str, str]]
    """Normalised, and readable more than once."""
    tag: tuple[int, ...] = ()


def training_parts(real: TrainingText, synthetic: TrainingText, both: bool, report: Report) -> list[Part]:
    if both:
        report.notes.append("Both directions: each training pair is also used turned round")
        return [Part(real), Part(real, REVERSE_TAG)]
    if not report.synthetic.used:
        return [Part(real)]
    repeats = math.ceil(synthetic.characters / (_SYNTHETIC_PER_REAL * real.characters))
    share = repeats * real.characters / (repeats * real.characters + synthetic.characters)
    often = f"{repeats} times" if repeats > 1 else "once"
    report.notes.append(f"Each real pair is used {often} an epoch, which makes {share:.0%} of the text real")
    return [*[Part(real)] * repeats, Part(synthetic, SYNTHETIC_TAG)]


def encode(
    parts: Sequence[Part], sides: tuple[str, ...], tokenizer: Tokenizer, stem: Path
) -> list[SequenceFile]:
    files = [SequenceFile(stem.with_suffix(f".{side}"), tokenizer.size) for side in sides]
    for side, file in zip(sides, files, strict=True):
        file.write(rows for part in parts for rows in _encoded(part, side == "target", tokenizer))
    return files


def _encoded(part: Part, is_target: bool, tokenizer: Tokenizer) -> Iterator[list[list[int]]]:
    column = is_target != (part.tag == REVERSE_TAG)
    for batch in in_batches((pair[column] for pair in part.pairs), _BATCH_CHARACTERS):
        rows = tokenizer.encode_normalised(batch, as_output=is_target)
        yield [[*part.tag, *row] for row in rows] if part.tag and not is_target else rows


def in_batches(texts: Iterable[str], most_characters: int) -> Iterator[list[str]]:
    batch, characters = [], 0
    for text in texts:
        batch.append(text)
        characters += len(text)
        if characters >= most_characters:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


VERSION = 6
"""Part of every cache key. Raise it when a change to this package changes what is prepared."""

_SUMMARY_FILE = "summary.json"


@dataclass(frozen=True)
class PreparedCorpus:
    tokenizer: Tokenizer
    train: Examples
    valid: Examples
    valid_sources: list[str]
    """The validation sources as the user wrote them. A language model has none."""
    valid_targets: list[str]
    """The references as the user wrote them."""
    report: Report
    fingerprint: str
    """Equal for two corpora when their token ids are."""

    @property
    def real(self) -> Examples:
        """The training examples as the user gave them: once each, and none turned round or synthetic."""
        return self.train.first(self.report.train.used)


def prepare(
    corpus: CorpusConfig, vocabulary: VocabularyConfig, tokenizer: Tokenizer | None = None
) -> PreparedCorpus:
    """The corpus as token ids, from the cache if it is there. A given tokenizer is used exactly as it is."""
    inputs = list_inputs(corpus)
    names = [given.name for given in inputs]
    # The options that are tuples name the inputs, which count by their contents instead.
    options = {name: value for name, value in asdict(corpus).items() if not isinstance(value, tuple)}
    text = [VERSION, options, [given.signature() for given in inputs]]

    def key_with(tokenizer: Tokenizer) -> str:
        return cache.digest([text, tokenizer.fingerprint, tokenizer.source_lang, tokenizer.target_lang])

    folder = cache.entry(key_with(tokenizer) if tokenizer else cache.digest([text, asdict(vocabulary)]))
    with cache.locked(folder):
        try:
            return _load(folder, names, tokenizer)
        except (OSError, ValueError, LookupError):  # not there, or damaged
            pass
        with cache.writing(folder) as draft:
            _build(draft, inputs, corpus, vocabulary, tokenizer)
        prepared = _load(folder, names, tokenizer)
        cache.add_alias(key_with(prepared.tokenizer), folder)  # so that resuming finds it
        return prepared


def _build(
    folder: Path,
    inputs: list[Input],
    config: CorpusConfig,
    vocabulary: VocabularyConfig,
    tokenizer: Tokenizer | None,
) -> None:
    scratch = folder / "scratch"
    scratch.mkdir()
    parts, valid, languages, report = _read(scratch, inputs, config, tokenizer)
    sides = ("source", "target") if report.unit == "pairs" else ("target",)
    if tokenizer:
        encode(parts, sides, tokenizer, folder / "train")
    else:
        tokenizer = _learn_and_encode(
            parts, sides, vocabulary, languages, config.both_directions, folder / "train"
        )
    encode(
        [Part([(example.source, example.target) for example in valid])], sides, tokenizer, folder / "valid"
    )
    shutil.rmtree(scratch)
    report.notes.append(
        f"Vocabulary: {tokenizer.size:,} {tokenizer.kind} tokens, {tokenizer.output_size:,} of them outputs"
    )
    summary = {
        "fingerprint": cache.digest([cache.file_digest(path) for path in sorted(folder.iterdir())]),
        "valid_sources": [example.raw_source for example in valid if "source" in sides],
        "valid_targets": [example.raw_target for example in valid],
        "report": asdict(report) | {"names": []},
    }
    (folder / _SUMMARY_FILE).write_text(json.dumps(summary), encoding="ascii")
    tokenizer.save(folder)


def _read(
    scratch: Path, inputs: list[Input], config: CorpusConfig, tokenizer: Tokenizer | None
) -> tuple[list[Part], list[Example], tuple[Language, Language], Report]:
    names = [given.name for given in inputs]
    corpora = [
        corpus for origin, given in enumerate(inputs) for corpus in open_input(origin, given, config, scratch)
    ]
    kinds = {"pairs" if len(corpus.languages) == 2 else "lines": names[corpus.origin] for corpus in corpora}
    require(
        len(kinds) == 1,
        f"{kinds.get('pairs')} holds pairs for a translator and {kinds.get('lines')} holds text for a "
        "language model. Train them in separate runs.",
    )
    require(
        "pairs" in kinds or not config.source_lang,
        "A language model has no source. Name its language with --target-lang, not --source-lang.",
    )
    require(
        "pairs" in kinds or not config.both_directions,
        "A language model has no directions and nothing to back-translate. "
        "Give all of its text as --text, and leave out --both-directions and --monolingual.",
    )
    columns = {corpus.origin: corpus.columns for corpus in corpora}
    report = Report(names, unit=next(iter(kinds)), columns=list(columns.values()))
    written_in = settle_languages(corpora, config, names)
    languages = _reused_languages(tokenizer, written_in) if tokenizer else written_in
    require(
        not config.both_directions or len({language.code for language in languages} - {None}) == 2,
        "--both-directions and --monolingual need two known languages. Give --source-lang and --target-lang.",
    )
    for side, language in zip(("source", "target" if "pairs" in kinds else "text"), languages, strict=True):
        if language.code == "ur" and (side != "source" or "pairs" in kinds):
            report.notes.append(f"Urdu normalisation is on for the {side}, as {language.evidence} says Urdu")

    cleaner = Cleaner(config, report, written_in, languages)
    valid_corpora = [corpus for corpus in corpora if corpus.validation]
    valid = list(cleaner.examples(valid_corpora))
    if valid_corpora:
        require(
            valid, f"{names[valid_corpora[0].origin]} has no text to validate on. Fill it or leave it out."
        )
    real = cleaner.examples([corpus for corpus in corpora if not (corpus.validation or corpus.synthetic)])
    train, valid = split(real, valid, scratch / "train.txt", report, config.both_directions)
    made = cleaner.examples([corpus for corpus in corpora if corpus.synthetic])
    synthetic = synthetic_text(made, valid, scratch / "synthetic.txt", report)
    return training_parts(train, synthetic, config.both_directions, report), valid, languages, report


def _reused_languages(
    tokenizer: Tokenizer, written_in: tuple[Language, Language]
) -> tuple[Language, Language]:
    for written, code in zip(written_in, (tokenizer.source_lang, tokenizer.target_lang), strict=True):
        require(
            written.code == code or not (written.code and code),
            f"The reused vocabulary has {code} where this corpus has {written.code}, as {written.evidence} "
            "says. Train a new one, swap the sides, or correct --source-lang or --target-lang.",
        )
    evidence = "the reused vocabulary"
    return Language(tokenizer.source_lang, evidence), Language(tokenizer.target_lang, evidence)


def _learn_and_encode(
    parts: list[Part],
    sides: tuple[str, ...],
    vocabulary: VocabularyConfig,
    languages: tuple[Language, Language],
    two_way: bool,
    stem: Path,
) -> Tokenizer:
    """Which pieces are outputs is known only once the targets are encoded, so the ids are then renumbered."""
    train = parts[0].pairs
    assert isinstance(train, TrainingText)
    step = 1 + train.characters // SAMPLE_CHARACTERS
    source, target = languages
    draft = learn_vocabulary(
        islice(train, 0, None, step), vocabulary, source.code, target.code, step, two_way
    )
    files = encode(parts, sides, draft, stem)
    tokenizer, new_ids = draft.with_outputs(files[-1].used_ids(), two_way)
    for file in files:
        file.renumber(new_ids)
    return tokenizer


def _load(folder: Path, names: list[str], given: Tokenizer | None) -> PreparedCorpus:
    summary = json.loads((folder / _SUMMARY_FILE).read_bytes())
    tokenizer = given or Tokenizer.load(folder)
    saved = summary.pop("report")
    tallies = {name: Tally(**saved[name]) for name in ("train", "valid", "synthetic")}
    report = Report(**saved | tallies | {"names": names})

    def examples(name: str) -> Examples:
        source, target = (
            SequenceFile(folder / f"{name}.{side}", tokenizer.size) for side in ("source", "target")
        )
        return Examples(source.read() if report.unit == "pairs" else None, target.read())

    return PreparedCorpus(tokenizer, examples("train"), examples("valid"), report=report, **summary)
