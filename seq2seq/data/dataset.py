"""Prepares a corpus: read, clean, split, learn a vocabulary and encode. The token ids are cached on disk."""

import hashlib
import json
import math
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_dir

from seq2seq.data.batching import Examples, SequenceFile
from seq2seq.data.clean import Example, Language, Report, Tally, clean, find_languages
from seq2seq.data.config import CorpusConfig, VocabularyConfig
from seq2seq.data.mixing import Span, mixed, share_read, with_shares
from seq2seq.data.readers import Corpus, Input, file_digest, list_inputs, open_inputs
from seq2seq.data.split import TrainingText, drop_repeats_and_noise, hold_out
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.data.vocabulary import SAMPLE_CHARACTERS, learn_vocabulary
from seq2seq.errors import UserError, require
from seq2seq.files import replacing, user_path, write_json
from seq2seq.tokens import REVERSE_TAG, SYNTHETIC_TAG

_SYNTHETIC_PER_REAL = 2  # the real pairs are repeated until the synthetic have at most this times their text
_LEAST_LEFT = 0.4  # of a sample, after the filters; or else a larger one is read
_BATCH_CHARACTERS = 500_000
_SUMMARY_FILE = "summary.json"
# Part of every cache key, so that an edit to this folder takes effect. It is read on import, as the code is.
_CODE = [file_digest(path) for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))]

Tagged = tuple[Iterable[tuple[str, str]], tuple[int, ...]]
"""Normalised pairs that can be read more than once, and the tag that their sources begin with."""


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
        """The training examples as they are mixed, but none reversed or synthetic."""
        return self.train.first(self.report.real)


def prepare(
    corpus: CorpusConfig, vocabulary: VocabularyConfig, tokenizer: Tokenizer | None = None
) -> PreparedCorpus:
    """The corpus as token ids, from the cache if it is there. A given tokenizer is used exactly as it is."""
    inputs = with_shares(list_inputs(corpus), corpus.sample_megabytes)
    # The options that are tuples name the inputs, which count by their contents instead.
    options = {name: value for name, value in asdict(corpus).items() if not isinstance(value, tuple)}
    # A corpus that is read whole is the same under any budget.
    options |= {
        "weights": corpus.weights,
        "sample_megabytes": share_read(inputs) < 1 and corpus.sample_megabytes,
    }
    text = [_CODE, REVERSE_TAG, SYNTHETIC_TAG, options, [given.signature() for given in inputs]]

    def key_with(tokenizer: Tokenizer) -> str:
        return _digest([text, tokenizer.fingerprint, tokenizer.source_lang, tokenizer.target_lang])

    with cache_entry(key_with(tokenizer) if tokenizer else _digest([text, asdict(vocabulary)])) as folder:
        with suppress(OSError, ValueError, LookupError):  # not there, unfinished or damaged
            return _load(folder, inputs, tokenizer)
        shutil.rmtree(folder, ignore_errors=True)
        try:
            _build(folder, inputs, corpus, vocabulary, tokenizer)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        prepared = _load(folder, inputs, tokenizer)
        # A run that resumes gives its tokenizer, and should find the same entry.
        with replacing(folder.with_name(f"{key_with(prepared.tokenizer)}.alias")) as file:
            file.write(folder.name.encode())
        return prepared


def _build(
    folder: Path,
    inputs: list[Input],
    config: CorpusConfig,
    vocabulary: VocabularyConfig,
    tokenizer: Tokenizer | None,
) -> None:
    """Prepare the corpus in a new folder. The summary is written last, and marks it as finished."""
    scratch = folder / "scratch"
    scratch.mkdir(parents=True)
    megabytes = config.sample_megabytes or 0
    for is_last in (False, True):
        corpora = list(open_inputs(inputs, config))
        report = Report(
            [c.name for c in corpora], _unit(corpora, config), columns=[c.columns for c in corpora]
        )
        languages = find_languages(corpora, config, tokenizer)
        train, valid = _read(corpora, config, languages, report, scratch)
        left = train.path.stat().st_size * train.characters / train.sizes.sum() / 1e6
        if is_last or share_read(inputs) == 1 or left > _LEAST_LEFT * megabytes:
            break
        inputs = with_shares([each._replace(share=1) for each in inputs], megabytes**2 / left)
    if (share := share_read(inputs)) < 1:
        report.notes.append(
            f"A sample was read: {share:.1%} of the text, from all over it. --sample-megabytes 0 reads all"
        )
    sides = ("source", "target") if report.unit == "pairs" else ("target",)
    held_out = {side for example in valid for side in example[:2]}
    made = clean([c for c in corpora if c.split == "synthetic"], config, languages, report, held_out)
    synthetic = TrainingText(scratch / "synthetic.txt", made)
    parts = [(train, ()), (train, REVERSE_TAG) if config.both_directions else (synthetic, SYNTHETIC_TAG)]
    epoch = _epoch(train, synthetic, inputs, config, report)

    if tokenizer:
        _encode(parts, sides, tokenizer, folder / "train")
    else:
        step = 1 + train.characters // SAMPLE_CHARACTERS
        sample, (source, target) = islice(train, 0, None, step), languages
        draft = learn_vocabulary(sample, vocabulary, source.code, target.code, step, config.both_directions)
        # Which pieces are outputs is known only once the targets are encoded, so the ids are then renumbered.
        used = _encode(parts, sides, draft, folder / "train")
        tokenizer, new_ids = draft.with_outputs(used, config.both_directions)
        for side in sides:
            SequenceFile(folder / f"train.{side}", tokenizer.size).renumber(new_ids)
    for side in sides:
        SequenceFile(folder / f"train.{side}", tokenizer.size).rearrange(epoch)
    _encode([([example[:2] for example in valid], ())], sides, tokenizer, folder / "valid")
    shutil.rmtree(scratch)

    report.notes.append(
        f"Vocabulary: {tokenizer.size:,} {tokenizer.kind} tokens, {tokenizer.output_size:,} of them outputs"
    )
    summary = {
        "fingerprint": _digest([file_digest(path) for path in sorted(folder.iterdir())]),
        "valid_sources": [example.raw_source for example in valid if "source" in sides],
        "valid_targets": [example.raw_target for example in valid],
        "report": asdict(report) | {"names": []},
    }
    tokenizer.save(folder)
    write_json(folder / _SUMMARY_FILE, summary)


def _load(folder: Path, inputs: list[Input], given: Tokenizer | None) -> PreparedCorpus:
    summary = json.loads((folder / _SUMMARY_FILE).read_bytes())
    tokenizer = given or Tokenizer.load(folder)
    saved = summary.pop("report")
    tallies = {name: Tally(**saved[name]) for name in ("train", "valid", "synthetic")}
    report = Report(**saved | tallies | {"names": [each.name for each in inputs]})
    report.mixed_names = list({each.number: each.given for each in inputs if each.split == "train"}.values())

    def examples(split: str) -> Examples:
        source, target = (SequenceFile(folder / f"{split}.{s}", tokenizer.size) for s in ("source", "target"))
        return Examples(source.read() if report.unit == "pairs" else None, target.read())

    return PreparedCorpus(tokenizer, examples("train"), examples("valid"), report=report, **summary)


def _unit(corpora: list[Corpus], config: CorpusConfig) -> str:
    """Whether the inputs hold "pairs" or a language model's "lines". The options must suit them."""
    units = {"pairs" if len(corpus.languages) == 2 else "lines": corpus.name for corpus in corpora}
    require(
        len(units) == 1,
        f"{units.get('pairs')} holds pairs for a translator and {units.get('lines')} holds text for a "
        "language model. Train them in separate runs.",
    )
    require(
        "pairs" in units or not config.source_lang,
        "A language model has no source. Name its language with --target-lang, not --source-lang.",
    )
    require(
        "pairs" in units or not config.both_directions,
        "A language model has no directions and nothing to back-translate. "
        "Give all of its text as --text, and leave out --both-directions and --monolingual.",
    )
    return next(iter(units))


def _read(
    corpora: list[Corpus], config: CorpusConfig, languages: list[Language], report: Report, scratch: Path
) -> tuple[TrainingText, list[Example]]:
    """Clean the corpora. Returns the real training text and the validation set."""
    require(
        not config.both_directions or len({language.code for language in languages} - {None}) == 2,
        "--both-directions and --monolingual need two known languages. Give --source-lang and --target-lang.",
    )
    names = ("source", "target") if report.unit == "pairs" else ("", "text")
    for side, language in zip(names, languages, strict=True):
        if side and language.code == "ur":
            report.notes.append(f"Urdu normalisation is on for the {side}, as {language.evidence} says Urdu")
    real, given = ([c for c in corpora if c.split == split] for split in ("train", "valid"))
    valid = list(clean(given, config, languages, report))
    if given and not valid:
        raise UserError(f"{given[0].name} has no text to validate on. Fill it or leave it out.")
    train = TrainingText(scratch / "train.txt", clean(real, config, languages, report))
    empty = f"No text is left to train on in {', '.join(report.names)}. Check the contents."
    require(train.count, "\n".join([empty, *report.train.describe_drops(report.names)]))
    if report.unit == "pairs" and config.filter_noise and not config.trust_corpus:
        drop_repeats_and_noise(train, report)
    report.target_characters = int(train.lengths[train.kept, 1].sum())
    valid = hold_out(train, valid, report, by_target=config.both_directions)
    report.train.used, report.valid.used = train.count, len(valid)
    return train, valid


def _epoch(
    train: TrainingText, synthetic: TrainingText, inputs: list[Input], config: CorpusConfig, report: Report
) -> list[Span]:
    """The examples of an epoch, among the real ones followed by the reversed or the synthetic ones."""
    real, count = mixed(train, [each.number for each in inputs], config, report), train.count
    report.real, report.synthetic.used = sum(end - start for start, end in real), synthetic.count
    if config.both_directions:
        report.notes.append("Both directions: each training pair is also used turned round")
        return real + [(count + start, count + end) for start, end in real]
    sizes = train.sizes[train.kept]
    characters = sum(int(sizes[start:end].sum()) for start, end in real)
    repeats = math.ceil(synthetic.characters / (_SYNTHETIC_PER_REAL * characters)) or 1
    if synthetic.count:
        share = repeats * characters / (repeats * characters + synthetic.characters)
        often = f"{repeats} times" if repeats > 1 else "once"
        report.notes.append(
            f"Each real pair is used {often} an epoch, which makes {share:.0%} of the text real"
        )
    return [*real * repeats, (count, count + synthetic.count)]


def _encode(parts: Sequence[Tagged], sides: tuple[str, ...], tokenizer: Tokenizer, stem: Path) -> set[int]:
    """Write each side's token ids beside `stem`, and return the ids that the targets use."""

    def batches(is_target: bool) -> Iterator[list[list[int]]]:
        for pairs, tag in parts:
            column = is_target != (tag == REVERSE_TAG)
            for texts in in_batches((pair[column] for pair in pairs), _BATCH_CHARACTERS):
                rows = tokenizer.encode_normalised(texts, as_output=is_target)
                yield [[*tag, *row] for row in rows] if tag and not is_target else rows

    for side in sides:
        used = SequenceFile(stem.with_suffix(f".{side}"), tokenizer.size).write(batches(side == "target"))
    return used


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


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


@contextmanager
def cache_entry(key: str) -> Iterator[Path]:
    """Lock a key's path in the cache, which may not exist yet. A second run that wants it waits."""
    root = user_path(os.environ.get("SEQ2SEQ_CACHE") or user_cache_dir("seq2seq"))
    try:
        root.mkdir(parents=True, exist_ok=True)
        alias = root / f"{key}.alias"
        path = root / ((alias.is_file() and alias.read_text(encoding="ascii")) or key)
        with FileLock(path.with_suffix(".lock")):
            yield path
    except OSError as error:
        raise UserError(
            f"Cannot write the prepared corpus to {root}: {error.strerror or error}. "
            "Make room there, or set SEQ2SEQ_CACHE to another folder."
        ) from error
