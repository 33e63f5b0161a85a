"""The translate command, for lines of text and for documents."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import tyro

from seq2seq.cli.arguments import ModelOptions, parse, utf8
from seq2seq.cli.streams import chunks, destination, standard_input, write_outputs
from seq2seq.data.lines import one_line, read_lines
from seq2seq.data.text import script_of
from seq2seq.decoding.config import DecodingConfig
from seq2seq.documents.document import Document, tags_fit, untagged
from seq2seq.documents.formats import check_output, open_document
from seq2seq.errors import require, say

if TYPE_CHECKING:
    from seq2seq.data.tokenizer import Tokenizer
    from seq2seq.inference.base import Output
    from seq2seq.inference.translator import Translator

_WARNINGS = 3  # lines that are warned of one by one, before only a count is kept


@dataclass(frozen=True)
class Translate(ModelOptions):
    """Translate text: one line out for each line in. With no text and no --input, read standard input."""

    text: tyro.conf.Positional[tuple[str, ...]] = ()
    """Sentences or paragraphs, each in quotes."""
    input: str | None = None
    """Lines of text to translate, or a document (.html, .md, .srt, .po) or table (.csv, .tsv, .xlsx)."""
    column: str | None = None
    """The column of the table to translate, by its name in the header."""
    output: str | None = None
    """The file to write, in place of standard output."""
    prefix: str = ""
    """Words that each translation must begin with."""
    glossary: str | None = None
    """A file of source term, tab, target term. Where the source holds a term, the output holds its target."""
    verbatim: bool = True
    """Carry amounts, addresses, format fields, code, markup and unknown names through by placeholders."""


def main(arguments: list[str]) -> None:
    options = parse(Translate, arguments)
    require(not (options.text and options.input), "Give text or --input, not both.")
    require(options.input or options.column is None, "--column needs a table: give it with --input.")
    document = _document(options)
    with destination(options.output, [options.input, options.glossary]) as file:
        model = options.load("translator")
        if document:  # a two-way model takes all of it one way
            model = model.direction_of(untagged(" ".join(document.texts)))
        from seq2seq.inference.glossary import Glossary

        glossary = Glossary(options.glossary, model.tokenizer, options.encoding) if options.glossary else None
        config = model.method(**options.decoding.given())
        outputs_of = partial(
            model.outputs, prefix=utf8(options.prefix), glossary=glossary, verbatim=options.verbatim
        )
        if document:
            translations = _translate_texts(document.texts, model, outputs_of, config)
            file.write(document.filled(translations, model.tokenizer.target_lang or ""))
        else:
            lines = _warn_of_unseen_words(_lines(options), model)
            write_outputs(lines, outputs_of, config, file, options.json)


def _lines(options: Translate) -> Iterable[list[str]]:
    if options.text:
        return [[one_line(utf8(text)) for text in options.text]]
    if options.input:
        return chunks(read_lines(options.input, options.encoding))
    return standard_input(options.encoding)


def _document(options: Translate) -> Document[bytes] | None:
    """The input, if it is a document. It is read before the model, so that a mistake shows at once."""
    if not (options.input and (document := open_document(options.input, options.encoding, options.column))):
        return None
    check_output(options.input, options.output)
    for name, is_given in {
        "--json": options.json,
        "--prefix": options.prefix,
        "--n-best": (options.decoding.n_best or 1) > 1,
        "--samples without --strategy mbr": options.decoding.outputs > 1,
    }.items():
        require(
            not is_given,
            f"{name} is for lines of text, and {options.input} is a document, which gets one translation. "
            "Leave it out, or give the file on standard input to have it read as lines.",
        )
    return document


def _translate_texts(
    texts: list[str],
    model: "Translator",
    outputs_of: Callable[..., list[list["Output"]]],
    config: DecodingConfig,
) -> list[str]:
    """A translation for each of a document's texts. One that is in another script stays as it is."""

    def best(lines: Iterable[list[str]]) -> list[str]:
        found: list[str] = []
        for chunk in lines:
            found += [outputs[0].text for outputs in outputs_of(chunk, config, first_line=len(found))]
        return found

    sources = [text for text in texts if _in_source_script(untagged(text), model.tokenizer)]
    lines = _warn_of_unseen_words(chunks(sources), model, lambda _, text: repr(untagged(text)[:50]))
    translations = dict(zip(sources, best(lines), strict=True))
    # A model that spoils tags also leaves bits of them among its words, so it tries again with none.
    if spoiled := [text for text, translation in translations.items() if not tags_fit(text, translation)]:
        translations |= zip(spoiled, best(chunks(map(untagged, spoiled))), strict=True)
        say(f"In {len(spoiled):,} of {len(sources):,} texts, links and emphasis may be on the wrong words.")
    return [translations.get(text, text) for text in texts]


def _in_source_script(text: str, tokenizer: "Tokenizer") -> bool:
    from seq2seq.data.tokenizer import in_target_script

    source = script_of(tokenizer.source_lang)
    return not (in_target_script(text, tokenizer) or (source and not source.search(text)))


def _warn_of_unseen_words(
    lines: Iterable[list[str]],
    model: "Translator",
    name: Callable[[int, str], str] = lambda number, _: f"Line {number}",
) -> Iterator[list[str]]:
    """Pass the lines on, and warn of those that are mostly words which the model never saw."""
    unfamiliar = total = 0
    for chunk in lines:
        for line in chunk:
            total += 1
            if model.direction_of(line).tokenizer.unseen_share(untagged(line)) > 0.5:
                unfamiliar += 1
                if unfamiliar <= _WARNINGS:
                    warning = "is mostly words that this model never saw: expect a poor translation."
                    say(f"{name(total, line)} {warning} {model.info.note}".strip())
        yield chunk
    if unfamiliar > _WARNINGS:
        say(f"In all, {unfamiliar:,} of {total:,} lines were mostly words that this model never saw.")
