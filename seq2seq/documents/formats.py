"""Opens a file as a document, by its suffix. Subtitles, PO files and tables are handled here."""

import codecs
import csv
import gettext
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from seq2seq.data.lines import open_bytes, read_lines, suffix_of
from seq2seq.documents.document import Document, Language, Node, Translate, Writer, has_words
from seq2seq.errors import UserError, require

_FORMATS = {
    **dict.fromkeys(["html", "htm", "xhtml"], "HTML"),
    **dict.fromkeys(["md", "markdown"], "Markdown"),
    **dict.fromkeys(["po", "pot"], "PO"),
    **{suffix: suffix.upper() for suffix in ["srt", "csv", "tsv", "xlsx"]},
}
# Read as lines of text, these would be spoiled. Each group has what can be translated in its place.
_UNSUPPORTED = {
    "Save it as .html or .txt": "doc docx epub odp odt pdf ppt pptx rtf",
    "Save it as .xlsx or .csv, and give --column": "jsonl ndjson ods parquet xls xlsm",
    "Convert it to .srt": "ass ssa vtt",
    "Convert it to .md": "adoc ipynb mdx rst tex",
    "Convert it to .po or .csv": "arb ini json properties resx strings svg tmx toml xlf xliff xml yaml yml",
}
_HEADER_ROWS = 20  # a title may stand above the header


def open_document(path: str, encoding: str = "utf-8", column: str | None = None) -> Document[bytes] | None:
    """The document in a file, or None for plain text. It is written as UTF-8."""
    suffix = suffix_of(path)
    for cure, suffixes in _UNSUPPORTED.items():
        require(suffix not in suffixes.split(), f"{path}: .{suffix} files cannot be translated. {cure}.")
    kind = _FORMATS.get(suffix)
    require(column is None or kind in ("CSV", "TSV", "XLSX"), "--column is for a .csv, .tsv or .xlsx file.")
    if not kind:
        return None
    from seq2seq.documents.html import translate_html  # slow to import, and plain text does without
    from seq2seq.documents.markdown import translate_markdown

    with open_bytes(path) as stream:
        data = stream.read()
    handler: Callable[..., bytes] = partial(translate_xlsx, column=column)
    if kind != "XLSX":
        all(True for _ in read_lines(path, encoding, longest=len(data)))  # names a line that is not text
        handlers: dict[str, Callable[..., str]] = {
            "HTML": translate_html,
            "Markdown": translate_markdown,
            "PO": translate_po,
            "SRT": translate_srt,
            "CSV": partial(translate_csv, column=column, delimiters=",;\t|"),
            "TSV": partial(translate_csv, column=column, delimiters="\t"),
        }
        handler = partial(_as_text, handlers[kind], encoding)
    try:
        return Document(data, handler)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def check_output(path: str, output: str | None) -> None:
    """Refuse to write a document where it would pass for another format."""
    kind = _FORMATS[suffix_of(path)]
    require(output or kind != "XLSX", f"{path} is a workbook, which is not text. Give --output NAME.xlsx.")
    suffix = Path(output or "").suffix[1:].lower()
    others = {*_FORMATS, *" ".join(_UNSUPPORTED.values()).split(), "bz2", "gz", "xz", "zip"}
    require(
        _FORMATS.get(suffix) == kind or suffix not in others,
        f"The translation of {path} is {kind} too. Give --output a name that ends in .{suffix_of(path)}.",
    )


def _as_text(handler: Callable[..., str], encoding: str, data: bytes, *how: Any) -> bytes:
    """Run a handler on decoded text, and keep the file's line ends and byte-order mark."""
    marks = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
    marked = next((name for mark, name in marks.items() if data.startswith(mark)), None)
    text = data.decode(marked or encoding)
    ends = set(re.findall(r"\r\n?|\n", text))
    end = ends.pop() if len(ends) == 1 else "\n"
    return (
        handler(text.replace(end, "\n"), *how).replace("\n", end).encode("utf-8-sig" if marked else "utf-8")
    )


def _translate_lines(text: str, translate: Translate) -> str:
    """A message or a cell. Its tabs and line breaks stay, but for a break in the middle of a sentence."""
    parts = re.split(r"(\t|\r?\n\r?\n|\r?\n(?![a-z]))", text)
    nodes = (Node("boundary" if i % 2 else "text", part, part) for i, part in enumerate(parts))
    return Writer(translate, str).write(nodes)


def translate_srt(source: str, translate: Translate, language: Language | None = None) -> str:
    """The handler for subtitles. The lines of a cue are one text, unless a dash starts another speaker's."""
    import srt

    source = source.replace("\r\n", "\n")
    # The parser takes all that follows a cue for its text, but is very slow to search for the first.
    beginning = source.lstrip()[:200]
    require(
        not beginning or srt.SRT_REGEX.match(beginning + "\n"), f"this is not a subtitle: {beginning[:60]!r}."
    )
    cues = [cue.content for cue in srt.parse(source.strip())]
    writer = Writer(translate, lambda text: text.replace("-->", "→"))
    written, done = [], 0
    for cue in filter(has_words, cues):
        require("-->" not in cue, f"the times are not in order after {cue[:60]!r}.")
        start = source.index(f"\n{cue}", done) + 1
        written.append(source[done:start])
        for speech in re.split(r"(\n(?=(?:<\w>)?[-–—]))", cue):
            translation = writer.write(_cue_nodes(speech))
            is_joined = "\n" in speech.strip() and "\n" not in translation.strip()
            written.append(_in_two_lines(translation) if is_joined else translation)
        done = start + len(cue)
    return "".join(written) + source[done:]


def _cue_nodes(speech: str) -> Iterator[Node]:
    markup = r"(?i)(</?(?:[biu]|font\b[^<>]*)>|\{\\[^{}]*\}|(?:^|(?<=[>}]))[-–—] ?|♪)"
    for i, part in enumerate(re.split(markup, speech)):
        if tag := i % 2 and re.match(r"<(/?)(\w+)", part):
            yield Node("close" if tag[1] else "open", part, name=tag[2].lower())
        else:
            yield Node("atom", part) if i % 2 else Node("text", part, part)


def _in_two_lines(text: str) -> str:
    """Broken at the space that is nearest its middle, and not inside a tag or before a dash."""
    gaps = [found.start() for found in re.finditer(r"<[^<>]*>|(?<=\S) (?=[^\s–—-])", text) if found[0] == " "]
    middle = min(gaps, key=lambda gap: abs(gap - len(text) / 2), default=None)
    return text if middle is None else f"{text[:middle]}\n{text[middle + 1 :]}"


def translate_po(source: str, translate: Translate, language: Language | None = None) -> str:
    """The handler for gettext's catalogues. It fills what is empty, and marks that fuzzy."""
    import polib

    # polib would spoil the escapes that it does not know, such as \033, so their backslashes are hidden.
    hidden = re.sub(r'(\\[\\ntrvbf"])|\\', lambda found: found[1] or "\uf8f0", source)
    try:  # the line end keeps polib from taking the text for a file's name
        catalogue = polib.pofile(hidden + "\n", encoding="utf-8")
    except (OSError, ValueError, IndexError) as error:
        raise UserError(f"this is not a valid PO file. {error}") from None
    header = catalogue.metadata
    if language:
        _label_catalogue(header, language.code, is_begun=any(entry.translated() for entry in catalogue))
    forms, singular = _plural_forms(header)
    for entry in catalogue:
        if entry.obsolete or entry.msgstr or "\uf8f0" in entry.msgid + entry.msgid_plural:
            continue
        if not entry.msgid_plural:
            entry.msgstr = _translate_message(entry.msgid, translate)
        elif entry.msgstr_plural and all(entry.msgstr_plural.values()):
            continue
        else:
            one, many = (_translate_message(text, translate) for text in (entry.msgid, entry.msgid_plural))
            kept = {form: text for form, text in entry.msgstr_plural.items() if text}
            entry.msgstr_plural = {form: one if form == singular else many for form in range(forms)} | kept
        entry.fuzzy = True
    return str(catalogue).replace("\uf8f0", "\\")


def _label_catalogue(header: dict[str, str], code: str, is_begun: bool) -> None:
    """Give a header the language, its plural rule if it has none, and the encoding that is written."""
    from babel.messages.plurals import DEFAULT_PLURAL, PLURALS

    named = header.get("Language", "")
    if code and re.split("[-_@]", named.lower())[0] != code:
        require(
            not (named and is_begun),
            f"This PO file has translations into {named}, and the model translates into {code}. "
            "Give it the template (.pot), or choose another model.",
        )
        header["Language"] = code
        if named:
            header.pop("Plural-Forms", None)
    if not re.search(r"nplurals *= *\d", header.get("Plural-Forms", "")):
        header["Plural-Forms"] = "nplurals={}; plural={};".format(*PLURALS.get(code, DEFAULT_PLURAL))
    header["Content-Type"] = "text/plain; charset=UTF-8"


def _plural_forms(header: dict[str, str]) -> tuple[int, int | None]:
    """How many forms a plural has, and which of them is the singular."""
    if rule := re.search(r"nplurals *= *([1-9]) *; *plural *=([^;]+)", header.get("Plural-Forms", "")):
        with suppress(ValueError, ZeroDivisionError):
            return int(rule[1]), gettext.c2py(rule[2])(1) if rule[1] != "1" else None
    return 2, 0


def _translate_message(message: str, translate: Translate) -> str:
    """A label's access key, as in _Open or Re&name, follows its translation in brackets, as in Japanese."""
    keys = list(re.finditer(r"(?<!\S)(?:[A-Z][a-z]*(?=.[a-z]))?([_&][A-Za-z])(?![a-z]*[;_])", message))
    if len(keys) != 1 or "\n" in message:
        return _translate_lines(message, translate)
    plain = message[: keys[0].start(1)] + message[keys[0].start(1) + 1 :]
    translation = _translate_lines(plain, translate)
    words = translation.rstrip(".…: ")
    return message if translation == plain else f"{words} ({keys[0][1]}){translation[len(words) :]}"


def translate_csv(
    source: str,
    translate: Translate,
    language: Language | None = None,
    *,
    column: str | None,
    delimiters: str,
) -> str:
    """The handler for one column of delimited text. The other cells stay as they were written."""
    lines = io.StringIO(source, newline="").readlines()
    csv.field_size_limit(max(csv.field_size_limit(), len(source)))
    delimiter = _delimiter(lines[:_HEADER_ROWS], column, delimiters)
    try:
        rows, has_quotes = list(_rows(lines, delimiter, csv.QUOTE_MINIMAL)), True
    except UserError:
        if delimiter != "\t":
            raise
        rows, has_quotes = list(_rows(lines, delimiter, csv.QUOTE_NONE)), False  # its quotes are plain text
    top, index = _find_column((cells for _, _, cells in rows), column)
    written = [row for _, row, _ in rows]
    for i, (line, row, cells) in islice(enumerate(rows), top + 1, None):
        require(
            not any(cells[len(rows[top][2]) :]),
            f"line {line} has more cells than the header. Put quotes around a cell that holds {delimiter!r}.",
        )
        text = cells[index] if index < len(cells) else ""
        if text.startswith("=") or (cell := _translate_lines(text, translate)) == text:
            continue
        start = end = -1  # where the cell lies in the row as written
        for old in cells[: index + 1]:
            start = end + 1
            is_quoted = has_quotes and row.startswith('"', start)
            end = start + len(_quoted(old) if is_quoted else old)
        if cell.lstrip().startswith(tuple("=+-@＝＋－＠")):  # a spreadsheet would run it as a formula
            cell = f"'{cell}"
        if has_quotes and (is_quoted or delimiter in cell or '"' in cell):
            cell = _quoted(cell)
        written[i] = row[:start] + cell + row[end:]
    return "".join(written)


def _delimiter(lines: list[str], column: str | None, delimiters: str) -> str:
    """The first that parts the column's name from its neighbours, or else the most frequent."""
    for delimiter in delimiters:
        with suppress(UserError):
            _find_column(csv.reader(lines, delimiter=delimiter), column)
            return delimiter
    return max(delimiters, key="".join(lines).count)


def _rows(lines: list[str], delimiter: str, quoting: Any) -> Iterator[tuple[int, str, list[str]]]:
    """Each row's line number, its text as written, and its cells."""
    reader, done = csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=True), 0
    try:
        for cells in reader:
            yield done + 1, "".join(lines[done : reader.line_num]), cells
            done = reader.line_num
    except csv.Error as error:
        raise UserError(f"line {done + 1} has a cell whose quotes are not in order ({error}).") from None


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def translate_xlsx(
    source: bytes, translate: Translate, language: Language | None = None, *, column: str | None
) -> bytes:
    """The handler for one column of a workbook, on every sheet that has it."""
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    try:
        book = openpyxl.load_workbook(io.BytesIO(source), rich_text=True)
    except (BadZipFile, KeyError, OSError, SyntaxError, ValueError) as error:
        raise UserError(f"this is not a valid workbook ({error}).") from None
    missing = []
    for sheet in book.worksheets:
        try:
            top, index = _find_column(sheet.values, column)
        except UserError as error:
            missing.append(error)
            continue
        for (cell,) in sheet.iter_rows(min_row=top + 2, min_col=index + 1, max_col=index + 1):
            text = str(cell.value) if cell.data_type == "s" else ""
            if (translation := _translate_lines(text, translate)) != text:
                cell.value = ILLEGAL_CHARACTERS_RE.sub("", translation)
                cell.data_type, cell.quotePrefix = "s", translation.startswith("=")  # never a formula
    if len(missing) == len(book.worksheets):
        raise missing[0]
    book.save(written := io.BytesIO())
    return written.getvalue()


def _find_column(rows: Iterable[Iterable[Any]], column: str | None) -> tuple[int, int]:
    """The header's row, and the place in it of the column's name, in any letter case."""
    first = [
        ["" if cell is None else str(cell).strip() for cell in row] for row in islice(rows, _HEADER_ROWS)
    ]
    for top, cells in enumerate(first):
        found = [i for i, cell in enumerate(cells) if column and cell.casefold() == column.strip().casefold()]
        require(len(found) <= 1, f"{len(found)} columns are named {column!r}. Rename all but one.")
        if found:
            return top, found[0]
    names = max(([cell[:40] for cell in cells if cell] for cells in first), key=len, default=[])
    problem = f"no column is named {column!r}" if column else "a table is translated one column at a time"
    raise UserError(f"{problem}. Give --column and a name from its header: {names[:30]}.")
