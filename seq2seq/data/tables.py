"""Reads tables, and finds their text columns: by flags, by a header, or as the only two.

A table that is still ambiguous is refused. Nothing is converted: NA, null and 007 are text like any other.
"""

import csv
import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from statistics import multimode
from typing import Any, NamedTuple

from seq2seq.data.config import CorpusConfig
from seq2seq.data.lines import (
    MAX_LINE_LENGTH,
    one_line,
    open_bytes,
    read_lines,
    sampled,
    suffix_of,
    with_numbers,
)
from seq2seq.data.text import known_language, language_code
from seq2seq.errors import UserError, require

TABLE_SUFFIXES = ("csv", "tsv", "jsonl", "ndjson", "json", "parquet", "arrow", "xlsx", "xls", "ods")

Cells = tuple[int, list[str]]
"""A line number and the cells of the row that starts there."""
Columns = tuple[int, ...]

_PREVIEW_ROWS = 100  # from which a table's layout is learned
_HEADER_WITHIN = 10  # rows; a title may come first
_ROLES = {
    **dict.fromkeys(["source", "src", "input", "original"], "source"),
    **dict.fromkeys(["target", "tgt", "trg", "output"], "target"),
    **dict.fromkeys(["translation", "translations"], "translation"),
    **dict.fromkeys(["text", "texts", "sentence", "sentences", "content", "word", "words", "phrase"], "text"),
}
_NOT_ENGLISH = "non-english"
_IDENTIFIER = re.compile(r"\S*(\d|\w[._]\w)\S*", re.ASCII)
_QUOTED_WITH_QUOTES_INSIDE = re.compile(r'"[^"]*(""[^"]*)+"')


class TableError(UserError):
    """A table that cannot be read as it is. The cure names flags of `train`, which other commands lack."""

    def __init__(self, problem: str, cure: str = "") -> None:
        super().__init__(f"{problem}\n{cure}".strip())
        self.problem = problem


class Table(NamedTuple):
    """One way to read a file: with some delimiter, or one sheet of it."""

    name: str
    rows: Callable[[], Iterator[Cells]]
    keyed: bool = False
    """Whether the first row is sure to be the header, as with records."""
    delimiter: str | None = None
    sheet: str | None = None


def candidate_tables(path: str, config: CorpusConfig, share: float = 1) -> list[Table]:
    """The tables that a file may be read as, the likeliest first. Each gives that share of its rows."""
    suffix = suffix_of(path)
    if suffix in ("jsonl", "ndjson", "json"):
        return [
            Table(
                path, lambda: _record_rows(sampled(_json_records(path, config.encoding), share)), keyed=True
            )
        ]
    if suffix in ("parquet", "arrow"):
        return [Table(path, lambda: _record_rows(_arrow_records(path, share)), keyed=True)]
    if suffix in ("xlsx", "xls", "ods"):
        return _sheets(path, config.sheet, share)
    delimiters = ",;\t|" if suffix == "csv" else "\t,;|"
    if config.delimiter:
        delimiters = config.delimiter if len(config.delimiter) == 1 else "\t"
    rows = partial(_delimited_rows, path, config.encoding, share)
    return [Table(path, partial(rows, delimiter), delimiter=delimiter) for delimiter in delimiters]


def _delimited_rows(path: str, encoding: str, share: float, delimiter: str) -> Iterator[Cells]:
    if delimiter in ",;" or _uses_quoting(list(islice(read_lines(path, encoding), _PREVIEW_ROWS)), delimiter):
        yield from sampled(_quoted_rows(read_lines(path, encoding), delimiter, path), share)
    else:
        for number, line in with_numbers(read_lines(path, encoding, share=share), share):
            cells = line.split(delimiter)
            yield number, [_undouble_quotes(cell) for cell in cells] if '""' in line else cells


def _quoted_rows(lines: Iterable[str], delimiter: str, name: str) -> Iterator[Cells]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    reader = csv.reader(
        (line.rstrip(" ") + "\n" for line in lines),
        delimiter=delimiter,
        skipinitialspace=delimiter != " ",
        strict=True,  # or else a quote that is never closed would swallow the rows after it
    )
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise TableError(
            f"{name}, line {start}: a cell's quotes are not in order ({error}).",
            "Put the cell in quotes and double those inside it, or name the separator with --delimiter.",
        ) from None


def _uses_quoting(lines: list[str], delimiter: str) -> bool:
    """Quotes between tabs are plain text, unless the first lines show that a spreadsheet put them there."""
    try:
        quoted = [cells for _, cells in _quoted_rows(lines, delimiter, "") if cells]
    except UserError:
        return False
    plain = [line.split(delimiter) for line in lines if line.strip(" ")]
    cells = [cell for row in plain if len(row) > 1 for cell in row if cell]
    return (
        any(_undouble_quotes(cell) != cell for cell in cells)
        or all(cell.startswith('"') or cell.isdecimal() for cell in cells)
        or len(set(map(len, quoted))) < len(set(map(len, plain)))  # the quotes hold broken rows together
    )


def _undouble_quotes(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED_WITH_QUOTES_INSIDE.fullmatch(cell) else cell


def _sheets(path: str, wanted: str | None, share: float) -> list[Table]:
    from python_calamine import CalamineError, CalamineWorkbook

    with open_bytes(path, CalamineError) as stream, CalamineWorkbook.from_filelike(stream) as book:
        names = [name for name in book.sheet_names if not wanted or name.casefold() == wanted.casefold()]
        require(names, f"{path} has no sheet {wanted!r}. Give --sheet one of: {', '.join(book.sheet_names)}.")
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}

    def rows(name: str) -> Iterator[Cells]:
        for number, row in sampled(enumerate(sheets[name].to_python(skip_empty_area=False), 1), share):
            yield number, [_as_text(cell) for cell in row]

    return [Table(f"{path}, sheet {name}", partial(rows, name), sheet=name) for name in sheets]


def _json_records(path: str, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects of JSON Lines with their lines, or those of one JSON array with their places in it."""
    cure = "Write one array of objects, or one whole object on each line."
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
    lines = enumerate(read_lines(path, encoding, longest=2**31 - 9), 1)  # an array is often one line
    for number, line in lines:
        if not line.strip():
            continue
        is_array = line.lstrip().startswith("[")
        try:
            parsed = decoder.decode("\n".join([line, *(rest for _, rest in lines)]) if is_array else line)
        except (ValueError, RecursionError) as error:
            number += getattr(error, "lineno", 1) - 1
            raise UserError(f"{path}, line {number} is not valid JSON. {cure}") from None
        for place, record in enumerate(parsed, 1) if is_array else [(number, parsed)]:
            if not isinstance(record, dict):
                raise UserError(f"{path}: record {place} is not a JSON object. {cure}")
            yield place, record


def _arrow_records(path: str, share: float) -> Iterator[tuple[int, dict[str, Any]]]:
    """The records of a Parquet file, or of an Arrow stream as `datasets` saves it."""
    import pyarrow.parquet

    with open_bytes(path, pyarrow.ArrowException, UnicodeError) as stream:
        if suffix_of(path) == "parquet":
            batches = pyarrow.parquet.ParquetFile(stream, pre_buffer=False).iter_batches(batch_size=1000)
        else:
            batches = pyarrow.ipc.open_stream(stream)
        chosen, before = sampled(itertools.count(), share), 0
        row = next(chosen)
        for batch in batches:  # only the chosen rows become Python's objects
            rows = []
            while row < before + len(batch):
                rows.append(row - before)
                row = next(chosen)
            if rows:
                yield from zip((before + 1 + n for n in rows), batch.take(rows).to_pylist(), strict=True)
            before += len(batch)


def _record_rows(records: Iterator[tuple[int, dict[str, Any]]]) -> Iterator[Cells]:
    """Records as a table whose header has the first records' keys; nested ones read `translation.en`."""
    flat = ((number, flatten(record)) for number, record in records)
    first = list(islice(flat, _PREVIEW_ROWS))
    header = list(dict.fromkeys(key for _, record in first for key in record))
    yield 0, header
    for number, record in chain(first, flat):
        yield number, [record.get(key, "") for key in header]


def flatten(record: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """A record's values as text, with nested keys joined by dots. Lists and bytes are left out."""
    flat: dict[str, str] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        elif not isinstance(value, list | bytes):
            flat[f"{prefix}{key}".strip().casefold()] = _as_text(value)
    return flat


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # a spreadsheet keeps 25 as 25.0
        return str(int(value))
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value)


class Layout(NamedTuple):
    """Where a table's text is: in two columns for pairs, or in one for a language model."""

    table: Table
    columns: Columns
    width: int | None
    """How many cells a row may fill, where more would mean that a delimiter in the text has split a cell."""
    header_line: int = 0
    header: list[str] | None = None

    @property
    def languages(self) -> tuple[str | None, ...]:
        meanings = map(_meaning, _pick(self.header or [], self.columns))
        return tuple(meaning if _is_language(meaning) else None for meaning in meanings)

    def __str__(self) -> str:
        names = (f'"{self.header[n].strip()}"' if self.header else n + 1 for n in self.columns)
        sheet = f"sheet {self.table.sheet}, " if self.table.sheet else ""
        note = f", named on line {self.header_line}" if self.header_line > 1 else ""
        return (
            sheet + " to ".join(f"column {n}" for n in names) + (note if self.header else ", with no header")
        )

    def rows(self) -> Iterator[tuple[int, str, str]]:
        """The line, source and target of each row, apart from titles, headers and empty rows."""
        table, columns, width, header_line, header = self
        for line, row in table.rows():
            if line <= header_line or row == header or not "".join(row).strip():
                continue
            if width and "".join(row[width:]).strip():
                raise TableError(
                    f"{table.name}, line {line} has {len(row)} cells where {width} are expected.",
                    f"Quote the cell that has a {table.delimiter!r} in it; or, to ignore extra cells, "
                    "number the columns with --source-column and --target-column, or --text-column.",
                )
            cells = _pick(row, columns)
            if len(cells) == 2:
                yield line, one_line(cells[0]).strip(), one_line(cells[1]).strip()
            else:  # a cell may hold a whole article
                yield from ((line, "", one_line(text).strip()) for text in cells[0].split("\n"))


def find_layout(tables: list[Table], config: CorpusConfig, counts: tuple[int, ...]) -> Layout:
    """Choose among a file's candidate tables, and find its columns. `counts` says how many will do."""
    previews = _previews(tables)
    for find, count in [*((_by_header, count) for count in counts), (_by_position, counts[0])]:
        found = [layout for table, rows in previews if (layout := find(table, rows, config, count))]
        if not found:
            continue
        first = found[0].table
        # Tabs are not found in text by chance, as commas are.
        found = [layout for layout in found if layout.table.delimiter == "\t"] or found
        if len(found) == 1 or (first.delimiter and (found[0].header or count == 1)):
            return found[0]
        readings = " or ".join(repr(layout.table.delimiter or layout.table.sheet) for layout in found)
        what = "delimiter" if first.delimiter else "sheet"
        raise TableError(f"The {what} to read {first.name} by could be {readings}.", f"Choose with --{what}.")
    table, rows = max(previews, key=lambda preview: _usual_width(preview[1]))
    shown = "".join(
        f"\n  {f'line {line}' if line else 'names'}: {', '.join(repr(cell[:30]) for cell in cells[:20])}"
        for line, cells in rows[:4]
    )
    cure = " or ".join(("--text-column", "--source-column and --target-column")[n - 1] for n in counts)
    raise TableError(
        f"Cannot tell which columns of {table.name} to read. It begins:{shown}",
        f"Choose by name or number with {cure}{', and check --delimiter' if table.delimiter else ''}.",
    )


def _previews(tables: list[Table]) -> list[tuple[Table, list[Cells]]]:
    """Each table that has any, with its first rows that are not empty."""
    previews, errors = [], []
    for table in tables:
        rows: list[Cells] = []
        try:
            for row in islice((row for row in table.rows() if _width(row[1])), _PREVIEW_ROWS):
                rows.append(row)
        except TableError as error:  # the delimiter may be wrong; if it is right, the error will come again
            errors.append(error)
        if rows:
            previews.append((table, rows))
    if not previews:
        raise errors[0] if errors else UserError(f"{tables[0].name} is empty. Check the name.")
    return previews


def _by_header(table: Table, rows: list[Cells], config: CorpusConfig, count: int) -> Layout | None:
    """Find the columns by name. Only titles may come above a header, unless flags name it."""
    flags, numbered = _flagged(config, count)
    for place, (line, names) in enumerate(rows[: 1 if table.keyed else _HEADER_WITHIN]):
        if numbered:
            is_header = max(numbered) < len(names) if table.keyed else _names_columns(_pick(names, numbered))
            columns = numbered if is_header else None
        elif flags:
            columns = _find([name.strip().casefold() for name in names], *flags)
        else:
            columns = _recognised(names, config, count)
        if not columns:
            continue
        alike = [_pick(cells, columns) for _, cells in rows]
        below_examples = any(
            all(alike[n]) and (count == 2 or _width(rows[n][1]) >= _width(names)) for n in range(place)
        )
        on_every_row = alike.count(alike[place]) > max(2, len(rows) / 2)  # as when rows name their languages
        if not on_every_row and (not below_examples or (flags and not numbered)):
            width = len(names) if table.delimiter and not numbered else None
            return Layout(table, columns, width, line, names)
    return None


def _by_position(table: Table, rows: list[Cells], config: CorpusConfig, count: int) -> Layout | None:
    """Find the columns with no header: those that flags number, or else the only ones with letters."""
    (flags, numbered), width = _flagged(config, count), _usual_width(rows)
    if numbered and max(numbered) < width and not table.keyed:
        return Layout(table, numbered, None)
    if flags or table.keyed or (count == 1 and table.delimiter):
        return None
    full = [row for row in rows if _width(row[1]) >= width]
    by_column = [[cells[n].strip() for _, cells in full] for n in range(width)]
    columns = tuple(
        n
        for n, cells in enumerate(by_column)
        if _mostly([any(map(str.isalpha, cell)) for cell in cells])
        and not _mostly([cell.startswith(("CC-BY", "CC0")) for cell in cells])  # Tatoeba's credits
    )
    if len(columns) != count or any(
        _mostly([cell.isascii() and bool(_IDENTIFIER.fullmatch(cell)) for cell in by_column[n]])
        for n in columns
    ):
        return None
    for place, (line, cells) in enumerate(full[:_HEADER_WITHIN]):
        among_pairs = place > 1 and line == full[place - 1][0] + 1
        if count == 2 and _names_columns(_pick(cells, columns)) and not among_pairs:
            return None  # it may be a header that the flags contradict, or one under a note
    return Layout(table, columns, width if table.delimiter else None)


def _meaning(name: str, asked: tuple[str | None, ...] = ()) -> str | None:
    """The language of "Urdu" or "translation.ur", or the role of "src". Any asked code will do."""
    if code := re.fullmatch(r"translation\.([a-z]{2,3}([-_]\w+)?)", name):
        return language_code(code[1])
    words = re.findall(r"[^\s._()\[\]:#*-]+", name.casefold())
    rest = "-".join(word for word in words if word not in _ROLES)
    if not rest:
        return _role(name)
    if rest in (*asked, _NOT_ENGLISH):
        return rest
    return None if rest in ("id", "no") else known_language(rest)  # seldom Indonesian and Norwegian


def _role(name: str) -> str | None:
    roles = {_ROLES.get(word) for word in re.findall("[a-z]+", name.casefold())}
    return next((role for role in _ROLES.values() if role in roles), None)


def _is_language(meaning: str | None) -> bool:
    return meaning not in (None, _NOT_ENGLISH, *_ROLES)


def _names_columns(cells: list[str]) -> bool:
    """Whether each cell names a language or a role of its own, as a word and its translation do not."""
    return len({_meaning(cell) for cell in cells} - {None}) == len(cells)


def _recognised(names: list[str], config: CorpusConfig, count: int) -> Columns | None:
    """The columns with well-known names. A flag gives the source; or else it is English, or the left one."""
    source, target = language_code(config.source_lang), language_code(config.target_lang)
    meanings = [_meaning(name, (source, target)) for name in names]
    if count == 1:
        return _find(meanings, target) or _find(meanings, "text")
    languages = [code for code in meanings if _is_language(code) or code == _NOT_ENGLISH]
    if _NOT_ENGLISH in languages:
        source, target = (code if code in (None, "en") else _NOT_ENGLISH for code in (source, target))
    roles = [meaning and _role(name) for name, meaning in zip(names, meanings, strict=True)]
    languages.sort(key=lambda code: (code != source, code == target, code != "en"))
    fits = len(languages) == 2 and {source, target} <= {None, *languages}
    return (
        _find(meanings, source, target)
        or _find(roles, "source", "target")
        or (_find(meanings, *languages) if fits else None)
        or _find(roles, "source", "translation")
        or _find(roles, "text", "translation")
    )


def _find(labels: list[str | None], *wanted: str | None) -> Columns | None:
    """Where each wanted label is, if each is in exactly one column of its own."""
    columns = tuple(labels.index(label) for label in wanted if label and labels.count(label) == 1)
    return columns if len(set(columns)) == len(wanted) else None


def _flagged(config: CorpusConfig, count: int) -> tuple[list[str], Columns]:
    """The column flags, and the columns that they give if they are numbers."""
    given = (config.source_column, config.target_column) if count == 2 else (config.text_column,)
    flags = [flag.strip().casefold() for flag in given if flag]
    numbered = all(re.fullmatch("[1-9][0-9]*", flag) for flag in flags)
    return flags, tuple(int(flag) - 1 for flag in flags if numbered)


def _pick(cells: list[str], columns: Columns) -> list[str]:
    return [cells[n] if n < len(cells) else "" for n in columns]


def _mostly(tests: list[bool]) -> bool:
    return sum(tests) > len(tests) / 2


def _width(cells: list[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _usual_width(rows: list[Cells]) -> int:
    return max(multimode(_width(cells) for _, cells in rows))
