"""Normalising the rows, dropping those that would teach nothing, and noticing a corpus that is wrong."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from seq2seq.data.config import CorpusConfig
from seq2seq.data.corpora import Corpus
from seq2seq.data.languages import is_foreign, language_code, looks_swapped, script_of
from seq2seq.data.normalise import normalise
from seq2seq.data.report import Report
from seq2seq.errors import UserError, require

_SWAP_CURE = "Swap the files, the columns or --source-lang and --target-lang, or give --trust-corpus."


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
        sound = lost = swapped = 0
        for line, raw_source, raw_target in corpus.rows:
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
        if self._config.trust_corpus:
            return
        name = self._report.names[corpus.origin]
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
