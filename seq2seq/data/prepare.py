"""From raw corpora to token ids on disk: read, clean, split, learn a vocabulary, encode. It is done once."""

import json
import shutil
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

from seq2seq.data import cache
from seq2seq.data.cleaning import Cleaner, Example, Language, settle_languages
from seq2seq.data.config import CorpusConfig, VocabularyConfig
from seq2seq.data.corpora import Input, list_inputs, open_input
from seq2seq.data.examples import Examples, SequenceFile
from seq2seq.data.parts import Part, encode, training_parts
from seq2seq.data.report import Report, Tally
from seq2seq.data.splits import TrainingText, split, synthetic_text
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.data.vocabulary import SAMPLE_CHARACTERS, learn_vocabulary
from seq2seq.errors import require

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
