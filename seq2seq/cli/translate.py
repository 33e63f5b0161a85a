"""The translate command, for lines of text and for documents."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import tyro

from seq2seq.cli.arguments import ModelOptions, parse, utf8
from seq2seq.cli.streams import chunks, destination, standard_input, written
from seq2seq.data.lines import one_line, read_lines
from seq2seq.data.text import script_of
from seq2seq.decoding.config import DecodingConfig
from seq2seq.documents.document import Document, tags_fit, untagged
from seq2seq.documents.formats import check_output, open_document
from seq2seq.errors import require, say

if TYPE_CHECKING:
    from seq2seq.data.tokenizer import Tokenizer
    from seq2seq.inference.translator import Translator
    from seq2seq.inference.warnings import Checked

_NAMED = 2  # lines that are named for each kind of warning, before only a count is kept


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
        from seq2seq.inference.warnings import Checker

        glossary = Glossary(options.glossary, model.tokenizer, options.encoding) if options.glossary else None
        config = model.method(**options.decoding.given())
        check = partial(
            Checker(model), prefix=utf8(options.prefix), glossary=glossary, verbatim=options.verbatim
        )
        if document:
            translations = _translate_texts(document.texts, model, check, config, options.verbatim)
            file.write(document.filled(translations, model.tokenizer.target_lang or ""))
        else:
            results = enumerate(written(_lines(options), check, config, file, options.json), 1)
            is_typed = not options.input and bool(options.text or sys.stdin.isatty())
            _report_warnings(
                ((f"Line {n}", result) for n, result in results), "lines", model.info.note, is_typed
            )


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
    check: Callable[..., list["Checked"]],
    config: DecodingConfig,
    verbatim: bool,
) -> list[str]:
    """A translation for each of a document's texts. One that is in another script stays as it is."""
    sources = [text for text in texts if _in_source_script(untagged(text), model.tokenizer)]
    found: list[Checked] = []
    # Without placeholders a model would spoil the tags, so the document places them.
    for chunk in chunks(sources if verbatim and model.info.verbatim else map(untagged, sources)):
        found += check(chunk, config, first_line=len(found))
    results = dict(zip(sources, found, strict=True))
    if spoiled := [text for text, result in results.items() if not tags_fit(text, result.outputs[0].text)]:
        say(f"In {len(spoiled):,} of {len(sources):,} texts, links and emphasis may be on the wrong words.")
    _report_warnings(
        ((repr(untagged(text)[:50]), results[text]) for text in sources), "texts", model.info.note
    )
    return [results[text].outputs[0].text if text in results else text for text in texts]


def _in_source_script(text: str, tokenizer: "Tokenizer") -> bool:
    from seq2seq.data.tokenizer import in_target_script

    source = script_of(tokenizer.source_lang)
    return not (in_target_script(text, tokenizer) or (source and not source.search(text)))


def _report_warnings(
    results: Iterable[tuple[str, "Checked"]], unit: str, note: str, name_all: bool = False
) -> None:
    """Name the first few results with each kind of warning, as they come, and then count them all."""
    from seq2seq.inference.warnings import MOSTLY_UNSEEN

    counts: Counter[str] = Counter()
    flagged = total = 0
    for name, result in results:
        kinds = [warning.partition(":")[0] for warning in result.warnings]
        counts.update(kinds)
        flagged, total = flagged + bool(kinds), total + 1
        if any(name_all or counts[kind] <= _NAMED for kind in kinds):
            unseen = f"is {MOSTLY_UNSEEN}: expect a poor translation. {note}".strip()
            say(f"{name} {unseen}" if MOSTLY_UNSEEN in kinds else f"{name}: {'; '.join(result.warnings)}.")
    if flagged and total > 1:
        each = "; ".join(f"{kind} ({count:,})" for kind, count in counts.most_common())
        say(f"Warnings on {flagged:,} of {total:,} {unit}: {each}.")
