"""Normalising the rows, dropping those that would teach nothing, and noticing a corpus that is wrong."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from seq2seq.data.config import CorpusConfig
from seq2seq.data.readers import Corpus, Row
from seq2seq.data.report import Report
from seq2seq.data.text import is_foreign, language_code, looks_swapped, normalise, script_of
from seq2seq.errors import UserError, require

_SWAP_CURE = "Swap the files, the columns or --source-lang and --target-lang, or give --trust-corpus."

_SHIFTS = [shift for lines in range(1, 21) for shift in (lines, -lines)]
_BLOCK, _OVERLAP = 2000, 500  # lines
# In natural logarithms of a length ratio: the most that one line can count, what a line must count to be
# evidence at all, and the evidence that stops a run.
_MOST_PER_LINE, _DRIFT, _ENOUGH = 0.5, 0.07, 6.0


class Example(NamedTuple):
    source: str
    target: str
    raw_source: str
    raw_target: str


@dataclass(frozen=True)
class Language:
    code: str | None = None
    evidence: str = ""


def settle_languages(
    corpora: list[Corpus], config: CorpusConfig, names: list[str]
) -> tuple[Language, Language]:
    """The source and target languages: what the flags say, or else what the inputs agree on."""
    settled = []
    for side, option, value in (
        (-2, "--source-lang", config.source_lang),
        (-1, "--target-lang", config.target_lang),
    ):
        claims = {(None, *corpus.languages)[side]: corpus for corpus in reversed(corpora)}
        claims.pop(None, None)
        if value:
            settled.append(Language(language_code(value), option))
        elif len(claims) == 1:
            settled += [Language(code, corpus.evidence) for code, corpus in claims.items()]
        else:
            listed = ", ".join(f"{code} in {names[corpus.origin]}" for code, corpus in claims.items())
            require(
                not claims or config.trust_corpus,
                f"The {option[2:8]} languages differ: {listed}. If the files are not swapped, give {option}.",
            )
            settled.append(Language())
    source, target = settled
    for corpus in corpora:
        reverse = source.code != target.code and corpus.languages == (target.code, source.code)
        require(
            not reverse or config.trust_corpus,
            f"The languages of {names[corpus.origin]} look swapped: {corpus.evidence} says {target.code} to "
            f"{source.code}, but the run is {source.code} to {target.code}. {_SWAP_CURE}",
        )
    return source, target


def refusing_slips(rows: Iterator[Row], name: str) -> Iterator[Row]:
    """Pass the rows on, and stop where the sources' lengths fit the targets a few lines away, not their own.

    It is a CUSUM test (Page 1954) for each shift. Word lists and loose translations fit badly at every shift,
    so they raise no alarm, as they would by a low correlation alone.
    """
    recent: list[tuple[int, int, int]] = []
    while True:
        recent = recent[-_OVERLAP:]
        kept = len(recent)
        for line, source, target in islice(rows, _BLOCK):
            recent.append((line, len(source), len(target)))
            yield line, source, target
        if len(recent) == kept:
            return
        evidence, start, shift = _likeliest_slip(*np.log(np.array(recent)[:, 1:].T + 3))
        if evidence >= _ENOUGH:
            break
    slip = (
        f"The two sides of {name} stop matching near line {recent[start][0]:,}: from there each source "
        f"fits the target {abs(shift)} line(s) {'below' if shift > 0 else 'above'} it."
    )
    try:
        deque(rows, maxlen=0)  # files of unequal length say so at their end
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


class Cleaner:
    """Turns corpora into examples, and records in the report what it drops."""

    def __init__(
        self,
        config: CorpusConfig,
        report: Report,
        written_in: tuple[Language, Language],
        normalised_as: tuple[Language, Language],
    ) -> None:
        self._config, self._report = config, report
        self._source_lang, self._target_lang = (language.code for language in normalised_as)
        self._source_script, self._target_script = (script_of(language.code) for language in written_in)
        self._seen: set[int] = set()  # hashes, which take far less memory than the pairs

    def examples(self, corpora: list[Corpus]) -> Iterator[Example]:
        for corpus in corpora:
            yield from self._examples_of(corpus)
        self._seen = set()

    def _examples_of(self, corpus: Corpus) -> Iterator[Example]:
        report = self._report
        tally = report.valid if corpus.validation else report.synthetic if corpus.synthetic else report.train
        is_pairs = len(corpus.languages) == 2
        name, rows = report.names[corpus.origin], corpus.rows
        if is_pairs and not (corpus.synthetic or self._config.trust_corpus):
            rows = refusing_slips(rows, name)
        sound = lost = swapped = 0
        identical = is_pairs
        for line, raw_source, raw_target in rows:
            identical = identical and raw_source == raw_target
            source, target = (
                normalise(raw_source, self._source_lang),
                normalise(raw_target, self._target_lang),
            )
            if not (target or is_pairs):
                continue  # blank lines are only layout in running text
            tally.read += 1
            fault = self._fault(source, target, corpus.validation) if is_pairs else None
            swapped += (
                is_pairs
                and fault != "duplicate"
                and looks_swapped(source, target, self._source_script, self._target_script)
            )
            if fault:
                tally.drop(fault, corpus.origin, line)
                lost += fault != "duplicate" and bool(source or target)
            else:
                sound += 1
                report.target_characters += len(target) * (tally is report.train)
                yield Example(source, target, raw_source, raw_target)
        if identical and sound:
            report.notes.append(
                "Warning: an input's sources and targets are the same text, which teaches copying"
            )
        if self._config.trust_corpus:
            return
        require(
            swapped <= (sound + lost) / 2,
            f"The languages of {name} look swapped: most sources are in the target's script. {_SWAP_CURE}",
        )
        if lost > sound and not corpus.synthetic:  # a weak model's output is no fault of the user's
            raise UserError(
                "\n".join([f"Most of {name} would be dropped:", *tally.describe_drops(self._report.names)])
                + "\nCheck the alignment, the columns and the languages, raise --max-characters, "
                "or give --trust-corpus."
            )

    def _fault(self, source: str, target: str, validation: bool) -> str | None:
        shorter, longer = sorted((len(source), len(target)))
        if not shorter:
            return "blank"
        if longer > self._config.max_characters:
            return "too long"
        if validation or self._config.trust_corpus:
            return None
        if longer > 5 * shorter + 30:  # wide enough for English against Chinese
            return "lopsided"
        if is_foreign(source, self._source_script) or is_foreign(target, self._target_script):
            return "in the wrong script"
        if (key := hash((source, target))) in self._seen:
            return "duplicate"
        self._seen.add(key)
        return None
