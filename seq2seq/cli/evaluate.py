"""The evaluate command."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from tabulate import tabulate

from seq2seq.cli.arguments import ModelOptions, Switch, parse
from seq2seq.cli.streams import destination, json_line, record
from seq2seq.data.config import CorpusConfig
from seq2seq.data.readers import read_rows
from seq2seq.errors import flag, require, say

if TYPE_CHECKING:
    from seq2seq.inference.translator import Translator

_INPUTS, _OUTPUTS = ("source", "target", "pairs", "text"), ("scores", "output", "report")
_TABLE_OPTIONS = "source_column", "target_column", "text_column", "delimiter", "sheet"
_SCORED_AT_ONCE = 10_000
_MOST_BOOTSTRAPPED = 20_000  # pairs; sacrebleu holds all its resamples at once, about 80 kB for each

TestSet = list[tuple[int, str, str]]
"""Line numbers, sources and targets. A language model's sources are empty."""


@dataclass(frozen=True)
class Evaluate(ModelOptions):
    """Score a translator on --source and --target or on --pairs, or a language model on --text."""

    source: str | None = None
    """Sentences to translate, one a line."""
    target: str | None = None
    """Their reference translations, line by line."""
    pairs: str | None = None
    """A table or a translation memory that holds both, read as in training."""
    text: str | None = None
    """Text for a language model."""
    output: str | None = None
    """Also save the translations in this file, one line for each pair."""
    report: str | None = None
    """Also write this HTML page: scores by length, the worst sentences, and words missed and invented."""
    against: str | None = None
    """Test whether --model or this translator is better, by sacrebleu's paired bootstrap."""
    scores: str | None = None
    """Instead, write each line's mean log-probability per token to this file, for filtering or reranking."""
    compare: Switch = False
    """Instead, run a standard set of decoding methods, and print one table."""
    verbatim: bool = True
    """Bring addresses, format fields, code, numbers and markup through as they are typed."""
    target_encoding: str | None = None
    """The encoding of --target, where it differs from --encoding."""
    source_column: str | None = None
    """A table's source column, by name or by number from 1. By default, that of the model's language."""
    target_column: str | None = None
    """A table's column of references, by name or by number from 1."""
    text_column: str | None = None
    """The column that a language model reads, by name or by number from 1."""
    delimiter: str | None = None
    """The character between a table's cells, or "tab". By default it is found from the first rows."""
    sheet: str | None = None
    """The sheet to read from a workbook that has several."""

    def named(self, names: tuple[str, ...]) -> dict[str, str]:
        """The values of those of these options that are given."""
        return {name: getattr(self, name) for name in names if getattr(self, name)}


def main(arguments: list[str]) -> None:
    options = parse(Evaluate, arguments)
    _refuse_mismatches(options)
    with ExitStack() as stack:
        # Opened first, so that a path that cannot be written is refused before the work.
        inputs = options.named(_INPUTS).values()
        files = {
            name: stack.enter_context(destination(path, inputs))
            for name, path in options.named(_OUTPUTS).items()
        }
        model = options.load("language model" if options.text else "translator")
        from seq2seq.evaluation import compare, metrics

        rows = _read(options, model)
        columns = [[target for _, _, target in rows]]
        if not options.text:
            columns.insert(0, [source for _, source, _ in rows])
            model = metrics.direction_for(model, columns[0])
        if options.scores:
            _write_scores(model, columns, files["scores"], options.json)
            return
        if not options.text:
            _warn_of_odd_pairs(rows)
        if options.compare:
            method: Any = compare.compare_on_text if options.text else compare.compare_on_pairs
            table = method(model, *metrics.without_blanks(*columns), options.decoding)
            text = "".join(map(json_line, table)) if options.json else compare.comparison_table(table)
        else:
            scores = (
                metrics.evaluate(model, *columns) if options.text else _translate(model, rows, options, files)
            )
            if options.json:
                text = json_line(scores)
            elif options.against:
                text = _bootstrap_table(scores, " + ".join(options.model), options.against)
            else:
                text = _score_list(scores)
    with destination(None, []) as standard_output:
        standard_output.write(text.encode(errors="replace"))


def _translate(
    model: "Translator", rows: TestSet, options: Evaluate, files: dict[str, IO[bytes]]
) -> dict[str, Any]:
    """Translate the test set, save what --output and --report ask for, and return the scores."""
    from seq2seq.evaluation import metrics

    numbers, sources, targets = (list(column) for column in zip(*rows, strict=True))
    count = len(metrics.without_blanks(sources, targets)[0])
    models, decoding = [model], options.decoding.given()
    if options.against:
        require(
            2 <= count <= _MOST_BOOTSTRAPPED,
            f"The paired bootstrap takes from 2 to {_MOST_BOOTSTRAPPED:,} pairs, not {count:,}. "
            "Give a test set of about 1,000.",
        )
        models.append(_load_other(model, sources, options))
        decoding = {"seed": 1} | decoding
    translations = [metrics.best_translations(each, sources, options.verbatim, **decoding) for each in models]
    if options.output:  # with the pairs that are not scored, so that it stays aligned with the input
        files["output"].write("".join(f"{line}\n" for line in translations[0]).encode())

    sources, targets, numbers, *translations = metrics.without_blanks(
        sources, targets, numbers, *translations
    )
    languages = model.tokenizer.source_lang, model.tokenizer.target_lang or models[-1].tokenizer.target_lang
    if options.against:
        scores = metrics.paired_bootstrap(
            translations[0], translations[1], metrics.References(targets, languages[1])
        )
    else:
        scores = metrics.translation_scores(model, sources, targets, translations[0])
    if options.report:
        from seq2seq.evaluation.report import Example, report_page
        from seq2seq.info import newest_model

        examples = list(map(Example, numbers, sources, targets, zip(*translations, strict=True)))
        names = [
            " + ".join(options.model) or str(newest_model("translator")),
            *filter(None, [options.against]),
        ]
        test_set = " and ".join(options.named(_INPUTS).values())
        page = report_page(examples, names, test_set, languages, scores)
        files["report"].write(page.encode(errors="replace"))
    return scores


def _load_other(model: "Translator", sources: list[str], options: Evaluate) -> "Translator":
    """The translator of --against, in the model's direction. Its tokenizer may differ."""
    from seq2seq.evaluation.metrics import direction_for

    loaded = replace(options, model=(options.against or "",), amateur=None).load("translator")
    alike = [way for way in loaded.directions if way.tokenizer.target_lang == model.tokenizer.target_lang]
    other = alike[0] if alike else direction_for(loaded, sources)
    ours, theirs = ((each.tokenizer.source_lang, each.tokenizer.target_lang) for each in (model, other))
    first, second = (" into ".join(code or "an unnamed language" for code in pair) for pair in (ours, theirs))
    require(
        all(a == b or not (a and b) for a, b in zip(ours, theirs, strict=True)),
        f"--model translates {first}, and --against translates {second}. "
        "Compare two models of one language pair.",
    )
    return other


def _refuse_mismatches(options: Evaluate) -> None:
    require(
        list(options.named(_INPUTS)) in (["source", "target"], ["pairs"], ["text"]),
        "Give --source and --target, or --pairs, for a translator; or --text for a language model.",
    )
    require(not (options.scores and options.compare), "Give --scores or --compare, not both.")
    require(
        not (options.against and options.text),
        "--against compares translators. For language models, evaluate each on --text and compare "
        "their bits_per_byte.",
    )
    require(options.model or not options.against, "--against needs --model, to name the other translator.")
    translates = not (options.text or options.scores or options.compare)
    for name in [*options.named(("against", "output", "report")), *["no_verbatim"] * (not options.verbatim)]:
        require(translates, f"{flag(name)} has no meaning with --text, --scores or --compare. Leave it out.")
    decodes = translates or options.compare
    for name in options.decoding.given():
        require(
            decodes, f"{flag(name)} has no meaning here: the given text is scored, and nothing is decoded."
        )
    for name in options.named(_TABLE_OPTIONS):
        require(not options.source, f"{flag(name)} is for a table. Give that as --pairs.")
    paths = [Path(path).resolve() for path in options.named(_OUTPUTS).values()]
    require(len(set(paths)) == len(paths), "--output and --report name the same file. Give each its own.")


def _read(options: Evaluate, model: Any) -> TestSet:
    settings: dict[str, Any] = {name: (path,) for name, path in options.named(_INPUTS).items()}
    settings |= options.named(("encoding", "target_encoding", *_TABLE_OPTIONS))
    if options.pairs:  # the model's languages pick the columns, in whatever order the file has them
        settings |= {"source_lang": model.tokenizer.source_lang, "target_lang": model.tokenizer.target_lang}
    return list(read_rows(CorpusConfig(**settings)))


def _warn_of_odd_pairs(rows: TestSet) -> None:
    halves = [number for number, source, target in rows if bool(source.strip()) != bool(target.strip())]
    if halves:
        say(f"Leaving out {len(halves):,} pair(s) with one side blank, the first on line {halves[0]}.")
    whole = [(source, target) for _, source, target in rows if source.strip() and target.strip()]
    if whole and all(source == target for source, target in whole):
        say("The sources and the references are the same text, so the scores only measure copying.")


def _write_scores(model: Any, columns: list[list[str]], file: IO[bytes], as_json: bool) -> None:
    for start in range(0, len(columns[0]), _SCORED_AT_ONCE):
        for scored in model.score(*(column[start : start + _SCORED_AT_ONCE] for column in columns)):
            line = json_line(record(scored)) if as_json else f"{scored.score / len(scored.log_probs):.4f}\n"
            file.write(line.encode())


def _score_list(scores: dict[str, Any]) -> str:
    """A line for each measure, with its signature if it has one."""
    measures = [name for name, value in scores.items() if isinstance(value, float)]
    rows = [(name, scores[name], scores.get(f"{name}_signature")) for name in measures]
    return tabulate(rows, tablefmt="plain", floatfmt=".3f") + "\n"


def _bootstrap_table(results: dict[str, Any], model: str, against: str) -> str:
    """A paired bootstrap's results as Markdown, and what they mean."""
    names, rows, verdicts, signatures = {"model": model, "against": against}, [], [], []
    for title, test in (("chrF", results["chrf"]), ("BLEU", results["bleu"])):
        scores = (f"{test[side]:.2f} ± {test[f'{side}_ci']:.2f}" for side in names)
        rows.append([title, *scores, test["p_value"]])
        gap = abs(test["model"] - test["against"])
        verdicts.append(
            f"{title}: {names[test['better']]} is better by {gap:.2f}, unlikely to be chance (p < 0.05)."
            if test["better"]
            else f"{title}: the difference of {gap:.2f} could be chance, so neither is shown to be better."
        )
        signatures.append(f"{title}: {test['signature']}")
    table = tabulate(rows, ["", model, against, "p-value"], "github", floatfmt=".3f")
    note = "± is a 95% interval. Chance here is the choice of test sentences, not of a training's seed."
    return "\n".join([table, "", *verdicts, note, "", *signatures, ""])
