"""Normalises and filters a corpus, stops if it is swapped or misaligned, and reports what was dropped."""

from collections import deque
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from seq2seq.data.config import CorpusConfig
from seq2seq.data.readers import Corpus, Row
from seq2seq.data.text import is_foreign, language_code, looks_swapped, normalise, script_of
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.errors import UserError, require

_EXAMPLES = 3  # line numbers shown for each reason
_SWAP_CURE = "Swap the files, the columns or --source-lang and --target-lang, or give --trust-corpus."

_SHIFTS = [shift for lines in range(1, 21) for shift in (lines, -lines)]
_BLOCK, _OVERLAP = 2000, 500  # lines
# In natural logarithms of a length ratio: the most that one line can count, what a line must count to be
# evidence at all, and the evidence that stops a run.
_MOST_PER_LINE, _DRIFT, _ENOUGH = 0.5, 0.07, 6.0


class Example(NamedTuple):
    """A pair, normalised and as it was written, with the number of its file and its line."""

    source: str
    target: str
    raw_source: str
    raw_target: str
    origin: int
    line: int


class Language(NamedTuple):
    code: str | None
    """How the text is normalised. A reused vocabulary decides it."""
    evidence: str
    written_in: str | None
    """What the flags or the inputs say, and so which script is expected."""


@dataclass
class Tally:
    """How many examples of one split were read, used and dropped."""

    read: int = 0
    used: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    """How many were dropped for each reason."""
    places: dict[str, list[list[int]]] = field(default_factory=dict)
    """The first few of them, as [number of the input, line]."""
    examples: dict[str, str] = field(default_factory=dict)
    """One of them, where the reason is a judgement."""

    def drop(self, reason: str, origin: int, line: int) -> None:
        self.dropped[reason] = self.dropped.get(reason, 0) + 1
        if self.dropped[reason] <= _EXAMPLES:
            self.places.setdefault(reason, []).append([origin, line])

    def describe_drops(self, names: list[str]) -> list[str]:
        described = []
        for reason, count in self.dropped.items():
            lines: dict[str, list[str]] = {}
            for origin, line in self.places[reason]:
                lines.setdefault(names[origin], []).append(str(line))
            where = "; ".join(
                f"{name}, line{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
                for name, numbers in lines.items()
            )
            described.append(f"  dropped {count:,} {reason}: {where}{', ...' * (count > _EXAMPLES)}")
            if reason in self.examples:
                described.append(f"    such as: {self.examples[reason]}")
        return described


@dataclass
class Report:
    """What was read, what was dropped and why. Its `str()` is what a run prints before it trains."""

    names: list[str]
    """The inputs as the user named them. They are not cached, since the same text may go by other names."""
    unit: str
    train: Tally = field(default_factory=Tally)
    valid: Tally = field(default_factory=Tally)
    synthetic: Tally = field(default_factory=Tally)
    target_characters: int = 0
    """In the real targets."""
    overlap: int = 0
    """How many validation examples are in the training set too. Pairs are compared by their sources."""
    columns: list[str] = field(default_factory=list)
    """For each input that is a table, which columns were read."""
    notes: list[str] = field(default_factory=list)
    real: int = 0
    """The real examples of an epoch, repeats included."""
    mixture: list[list[float]] = field(default_factory=list)
    """For each of several inputs: its examples, their uses in an epoch, and its share of the text."""
    mixed_names: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        origin = f"{self.valid.read:,} read" if self.valid.read else "held out from the training text"
        synthetic = f"Synthetic: {self.synthetic.used:,} pairs ({self.synthetic.read:,} read)"
        return "\n".join(
            [
                *(f"{name}: {read}" for name, read in zip(self.names, self.columns, strict=True) if read),
                f"Training: {self.train.used:,} {self.unit} ({self.train.read:,} read)",
                *self.train.describe_drops(self.names),
                *(
                    f"  {share:.0%} of the text from {name}: {count:,.0f} {self.unit}"
                    + f", each {uses:.3g} times an epoch" * (uses > 1)
                    for name, (count, uses, share) in zip(self.mixed_names, self.mixture, strict=False)
                ),
                *[synthetic] * bool(self.synthetic.read),
                *self.synthetic.describe_drops(self.names),
                f"Validation: {self.valid.used:,} {self.unit} ({origin}), {self.overlap:,} also in training",
                *self.valid.describe_drops(self.names),
                *self.notes,
            ]
        )


def find_languages(
    corpora: list[Corpus], config: CorpusConfig, tokenizer: Tokenizer | None
) -> list[Language]:
    """The source and target languages: what the flags say, or else what the inputs agree on."""
    languages = []
    for index, side in enumerate(("source", "target")):
        code, evidence = language_code(getattr(config, f"{side}_lang")), f"--{side}-lang"
        claims = {(None, *corpus.languages)[index - 2]: corpus for corpus in reversed(corpora)}
        claims.pop(None, None)
        if not code and len(claims) == 1:
            ((code, evidence),) = ((claim, corpus.evidence) for claim, corpus in claims.items())
        listed = ", ".join(f"{claim} in {corpus.name}" for claim, corpus in claims.items())
        require(
            code or not claims or config.trust_corpus,
            f"The {side} languages differ: {listed}. If the files are not swapped, give --{side}-lang.",
        )
        reused = getattr(tokenizer, f"{side}_lang", code)
        require(
            reused == code or not (reused and code),
            f"The reused vocabulary has {reused} where this corpus has {code}, as {evidence} "
            "says. Train a new one, swap the sides, or correct --source-lang or --target-lang.",
        )
        languages.append(Language(reused, "the reused vocabulary" if tokenizer else evidence, code))
    source, target = (language.written_in for language in languages)
    for corpus in corpora:
        require(
            source == target or corpus.languages != (target, source) or config.trust_corpus,
            f"The languages of {corpus.name} look swapped: {corpus.evidence} says {target} to "
            f"{source}, but the run is {source} to {target}. {_SWAP_CURE}",
        )
    return languages


def clean(
    corpora: Iterable[Corpus],
    config: CorpusConfig,
    languages: list[Language],
    report: Report,
    held_out: Set[str] = frozenset(),
) -> Iterator[Example]:
    """The examples of one split that pass the filters. A pair with a side in `held_out` is dropped."""
    source_lang, target_lang = (language.code for language in languages)
    source_script, target_script = (script_of(language.written_in) for language in languages)
    seen: set[int] = set()  # hashes, which take far less memory than the pairs

    def reason_to_drop(source: str, target: str, strict: bool) -> str | None:
        shorter, longer = sorted((len(source), len(target)))
        if not shorter:
            return "blank"
        if longer > config.max_characters:
            return "too long"
        if source in held_out or target in held_out:
            return "in the validation set"
        if not strict:
            return None
        if longer > 5 * shorter + 30:  # wide enough for English against Chinese
            return "lopsided"
        if is_foreign(source, source_script) or is_foreign(target, target_script):
            return "in the wrong script"
        if (key := hash((source, target))) in seen:
            return "duplicate"
        seen.add(key)
        return None

    for corpus in corpora:
        tally: Tally = getattr(report, corpus.split)
        identical = is_pairs = len(corpus.languages) == 2
        strict = corpus.split != "valid" and not config.trust_corpus
        checked = corpus.split != "synthetic" and not config.trust_corpus  # a weak model is no user's fault
        kept = lost = swapped = 0
        for line, raw_source, raw_target in _check_alignment(corpus) if is_pairs and checked else corpus.rows:
            identical = identical and raw_source == raw_target
            source, target = normalise(raw_source, source_lang), normalise(raw_target, target_lang)
            if not (target or is_pairs):
                continue  # blank lines are only layout in running text
            tally.read += 1
            reason = reason_to_drop(source, target, strict) if is_pairs else None
            if is_pairs and reason != "duplicate":
                swapped += looks_swapped(source, target, source_script, target_script)
            if reason:
                tally.drop(reason, corpus.origin, line)
                lost += reason != "duplicate" and bool(source or target)
            else:
                kept += 1
                yield Example(source, target, raw_source, raw_target, corpus.origin, line)
        for reason, lines in corpus.left_out.items():
            tally.read += len(lines)
            for line in lines:
                tally.drop(reason, corpus.origin, line)
        if identical and kept:
            report.notes.append(
                "Warning: an input's sources and targets are the same text, which teaches copying"
            )
        require(
            swapped <= (kept + lost) / 2 or config.trust_corpus,
            f"The languages of {corpus.name} look swapped: most sources are in the target's script. "
            + _SWAP_CURE,
        )
        require(
            lost <= kept or not checked,
            "\n".join([f"Most of {corpus.name} would be dropped:", *tally.describe_drops(report.names)])
            + "\nCheck the alignment, the columns and the languages, raise --max-characters, "
            "or give --trust-corpus.",
        )


def _check_alignment(corpus: Corpus) -> Iterator[Row]:
    """Pass the rows on, and stop where the sources' lengths fit the targets a few lines away, not their own.

    It is a CUSUM test (Page 1954) for each shift. Word lists and loose translations fit badly at every shift,
    so they raise no alarm, as they would by a low correlation alone.
    """
    recent: list[tuple[int, int, int]] = []
    while True:
        recent = recent[-_OVERLAP:]
        kept = len(recent)
        for line, source, target in islice(corpus.rows, _BLOCK):
            recent.append((line, len(source), len(target)))
            yield line, source, target
        if len(recent) == kept:
            return
        evidence, start, shift = _likeliest_slip(*np.log(np.array(recent)[:, 1:].T + 3))
        if evidence >= _ENOUGH:
            break
    slip = (
        f"The two sides of {corpus.name} stop matching near line {recent[start][0]:,}: from there each "
        f"source fits the target {abs(shift)} line(s) {'below' if shift > 0 else 'above'} it."
    )
    try:
        deque(corpus.rows, maxlen=0)  # files of unequal length say so at their end
    except UserError as error:
        raise UserError(f"{error}\n{slip}") from None
    raise UserError(f"{slip} Look for a missing, extra or broken line, or give --trust-corpus.")


def _likeliest_slip(sources: np.ndarray, targets: np.ndarray) -> tuple[float, int, int]:
    """From log lengths: the evidence for the best stretch of shifted lines, its start, and its shift."""
    expected = sources + np.mean(targets - sources)
    misfit = np.minimum(abs(expected - targets), _MOST_PER_LINE)
    found = []
    for shift in _SHIFTS:
        shifted = np.minimum(abs(expected - np.roll(targets, -shift)), _MOST_PER_LINE)
        total = np.cumsum(np.append(0, misfit - shifted - _DRIFT))
        rise = total - np.minimum.accumulate(total)
        end = int(rise.argmax())
        found.append((float(rise[end]), int(total[: end + 1].argmin()), shift))
    # Of several slips, the first is the one to mend.
    return min((slip for slip in found if slip[0] >= _ENOUGH), key=lambda slip: slip[1], default=max(found))
