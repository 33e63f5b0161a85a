"""The translate command."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import tyro

from seq2seq.cli.arguments import ModelOptions, as_typed, parse
from seq2seq.cli.streams import answer, chunks, destination, standard_input
from seq2seq.data.lines import one_line, read_lines
from seq2seq.errors import require, say
from seq2seq.inference.glossary import Glossary

if TYPE_CHECKING:
    from seq2seq.inference.translator import Translator

_NAMED_LINES = 3


@dataclass(frozen=True)
class Translate(ModelOptions):
    """Translate text: one line out for each line in. With no text and no --input, read standard input."""

    text: tyro.conf.Positional[tuple[str, ...]] = ()
    """Sentences or paragraphs, each in quotes."""
    input: str | None = None
    """A file to translate, line by line."""
    output: str | None = None
    """The file to write, in place of standard output."""
    prefix: str = ""
    """Words that each translation must begin with."""
    glossary: str | None = None
    """A file of source term, tab, target term. Where the source holds a term, the output holds its target."""
    verbatim: bool = True
    """Bring addresses, format fields, code, long numbers and markup through as they are typed."""


def main(arguments: list[str]) -> None:
    options = parse(Translate, arguments)
    require(not (options.text and options.input), "Give text or --input, not both.")
    with destination(options.output, [options.input, options.glossary]) as file:
        model = options.load("translator")
        glossary = Glossary(options.glossary, model.tokenizer, options.encoding) if options.glossary else None
        lines: Iterable[list[str]]
        if options.text:
            lines = [[one_line(as_typed(text)) for text in options.text]]
        elif options.input:
            lines = chunks(read_lines(options.input, options.encoding))
        else:
            lines = standard_input(options.encoding)
        outputs_of = partial(
            model.outputs, prefix=as_typed(options.prefix), glossary=glossary, verbatim=options.verbatim
        )
        config = model.method(**options.decoding.given())
        answer(_warning_of_unseen_words(lines, model), outputs_of, config, file, options.json)


def _warning_of_unseen_words(lines: Iterable[list[str]], model: "Translator") -> Iterator[list[str]]:
    unfamiliar = done = 0
    for chunk in lines:
        shares = (model.direction_of(line).tokenizer.unseen_share(line) for line in chunk)
        numbers = [number for number, share in enumerate(shares, done + 1) if share > 0.5]
        for number in numbers[: max(0, _NAMED_LINES - unfamiliar)]:
            warning = f"Line {number} is mostly words that this model never saw: expect a poor translation."
            say(f"{warning} {model.info.note}".strip())
        unfamiliar, done = unfamiliar + len(numbers), done + len(chunk)
        yield chunk
    if unfamiliar > _NAMED_LINES:
        say(f"In all, {unfamiliar:,} of {done:,} lines were mostly words that this model never saw.")
