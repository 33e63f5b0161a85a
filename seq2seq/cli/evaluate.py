"""The evaluate command."""

from dataclasses import dataclass, replace
from typing import IO, Any

from seq2seq.cli.arguments import ModelOptions, Switch, parse
from seq2seq.cli.streams import destination, json_line, record
from seq2seq.cli.table import comparison, duel
from seq2seq.data.config import CorpusConfig
from seq2seq.data.readers import read_rows
from seq2seq.errors import flag, require, say

_SCORED_AT_ONCE = 10_000
_LINES_FOR_DIRECTION = 200


@dataclass(frozen=True)
class Evaluate(ModelOptions):
    """Score a translator on --source and --target, or a language model on --text."""

    source: str | None = None
    """Sentences to translate, one a line."""
    target: str | None = None
    """Their reference translations, line by line."""
    text: str | None = None
    """Text for a language model."""
    target_encoding: str | None = None
    """The encoding of --target, where it differs from --encoding."""
    scores: str | None = None
    """Instead, write each line's mean log-probability per token to this file, for filtering or reranking."""
    compare: Switch = False
    """Instead, run a standard set of decoding methods, and print one table."""
    against: str | None = None
    """Instead, test whether --model or this translator is better, by sacrebleu's paired bootstrap."""
    verbatim: bool = True
    """Bring names, numbers, addresses and markup through as written."""


def main(arguments: list[str]) -> None:
    options = parse(Evaluate, arguments)
    _refuse_mismatches(options)
    rows = _read(options)
    with destination(options.scores, [options.source, options.target, options.text]) as file:
        model = options.load("language model") if options.text else _translator(options, rows)
        if options.scores:
            _write_scores(model, rows, file, options.json)
            return
        from seq2seq.evaluation import compare, metrics, significance

        columns = _columns_of_text(rows)
        if options.compare:
            method: Any = compare.compare_on_text if options.text else compare.compare_on_pairs
            text = comparison(method(model, *columns, options.decoding), options.json)
        elif options.against:
            other = _translator(replace(options, model=(options.against,), amateur=None), rows, model)
            results = significance.compare_translators(
                model, other, columns[0], columns[1], options.decoding, options.verbatim
            )
            text = (
                json_line(results)
                if options.json
                else duel(results, " + ".join(options.model), options.against)
            )
        else:
            if options.text:
                scores = metrics.evaluate_language_model(model, columns[0])
            else:
                config = model.method(**options.decoding.given())
                scores = metrics.evaluate_translator(model, columns[0], columns[1], config, options.verbatim)
            text = json_line(scores) if options.json else _listing(scores)
        file.write(text.encode())


def _translator(options: Evaluate, rows: list[tuple[str, ...]], like: Any = None) -> Any:
    """A two-way model takes one direction for the whole file: that of `like`, if it is given and it can."""
    model = options.load("translator")
    same = [
        own for own in model.directions if like and own.tokenizer.target_lang == like.tokenizer.target_lang
    ]
    return same[0] if same else model.direction_of(" ".join(row[0] for row in rows[:_LINES_FOR_DIRECTION]))


def _refuse_mismatches(options: Evaluate) -> None:
    require(
        bool(options.source) == bool(options.target) != bool(options.text),
        "Give --source and --target for a translator, or --text for a language model.",
    )
    require(not (options.scores and options.compare), "Give --scores or --compare, not both.")
    if options.against:
        require(
            not options.text,
            "--against compares translators. For language models, evaluate each on --text and compare "
            "their bits_per_byte.",
        )
        require(not (options.scores or options.compare), "Give --against without --scores or --compare.")
        require(options.model, "--against needs --model, to name the other translator.")
    require(
        options.verbatim or not (options.text or options.scores or options.compare),
        "--no-verbatim has no meaning with --text, --scores or --compare. Leave it out.",
    )
    decodes = options.compare or not (options.text or options.scores)
    for name in options.decoding.given():
        require(
            decodes, f"{flag(name)} has no meaning here: the given text is scored, and nothing is decoded."
        )


def _read(options: Evaluate) -> list[tuple[str, ...]]:
    files: dict[str, Any] = {
        n: (path,) for n in ("source", "target", "text") if (path := getattr(options, n))
    }
    config = CorpusConfig(**files, encoding=options.encoding, target_encoding=options.target_encoding)
    return [(target,) if options.text else (source, target) for _, source, target in read_rows(config)]


def _columns_of_text(rows: list[tuple[str, ...]]) -> list[list[str]]:
    halves = [number for number, row in enumerate(rows, 1) if len({bool(side.strip()) for side in row}) > 1]
    if halves:
        say(f"Leaving out {len(halves):,} pair(s) with one side blank, the first on line {halves[0]}.")
    whole = [row for row in rows if all(side.strip() for side in row)]
    require(whole, "There is no text to score. Check the files.")
    if all(len(row) == 2 and row[0] == row[1] for row in whole):
        say("--source and --target hold the same text, so the scores only measure copying.")
    return [list(column) for column in zip(*whole, strict=True)]


def _write_scores(model: Any, rows: list[tuple[str, ...]], file: IO[bytes], as_json: bool) -> None:
    for start in range(0, len(rows), _SCORED_AT_ONCE):
        for scored in model.score(*zip(*rows[start : start + _SCORED_AT_ONCE], strict=True)):
            line = json_line(record(scored)) if as_json else f"{scored.score / len(scored.log_probs):.4f}\n"
            file.write(line.encode())


def _listing(scores: dict[str, Any]) -> str:
    measures = {name: value for name, value in scores.items() if isinstance(value, float)}
    notes = {name: scores.get(f"{name}_signature", "") for name in measures}
    notes["numbers_kept"] = f"of {scores.get('pairs_with_numbers', 0):,} pair(s) whose sides share a number"
    lines = (f"{name:16} {value:9.3f}  {notes[name]}" for name, value in measures.items())
    return "".join(line.rstrip() + "\n" for line in lines)
