"""The generate command."""

from collections.abc import Iterable
from dataclasses import dataclass

import tyro

from seq2seq.cli.arguments import ModelOptions, Switch, parse, utf8
from seq2seq.cli.streams import chunks, destination, json_line, write_outputs
from seq2seq.data.lines import one_line, read_lines
from seq2seq.errors import require


@dataclass(frozen=True)
class Generate(ModelOptions):
    """Write text with a language model: from nothing, or on from each prompt."""

    prompt: tyro.conf.Positional[tuple[str, ...]] = ()
    """Beginnings to continue, each in quotes."""
    input: str | None = None
    """A file of prompts, one a line."""
    output: str | None = None
    """The file to write, in place of standard output."""
    compare: Switch = False
    """Run a standard set of decoding methods on the prompts, and print one table."""


def main(arguments: list[str]) -> None:
    options = parse(Generate, arguments)
    require(not (options.prompt and options.input), "Give prompts or --input, not both.")
    with destination(options.output, [options.input]) as file:
        model = options.load("language model")
        lines: Iterable[list[str]] = [[one_line(utf8(prompt)) for prompt in options.prompt] or [""]]
        if options.input:
            lines = chunks(read_lines(options.input, options.encoding))
        if options.compare:
            from seq2seq.evaluation.compare import compare_on_prompts, comparison_table

            rows = compare_on_prompts(model, [line for chunk in lines for line in chunk], options.decoding)
            text = "".join(map(json_line, rows)) if options.json else comparison_table(rows)
            file.write(text.encode())
        else:
            config = model.method(**options.decoding.given())
            write_outputs(lines, model.outputs, config, file, options.json)
