"""Table files as rows of text cells. Nothing is converted: NA, null and 007 are text like any other."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

from seq2seq.data.config import CorpusConfig
from seq2seq.data.lines import MAX_LINE_LENGTH, open_bytes, read_lines, suffix_of, unreadable
from seq2seq.errors import UserError, require

TABLE_SUFFIXES = ("csv", "tsv", "jsonl", "ndjson", "json", "parquet", "xlsx", "xls", "ods")
PREVIEW_ROWS = 100
"""How many rows are looked at to learn a table's layout."""

Cells = tuple[int, list[str]]
"""A line number and the cells of the row that starts there."""

_QUOTED_WITH_QUOTES_INSIDE = re.compile(r'"[^"]*(""[^"]*)+"')


class TableError(UserError):
    """A table that cannot be read as it is. The cure names flags of `train`, which other commands lack."""

    def __init__(self, problem: str, cure: str = "") -> None:
        super().__init__(f"{problem}\n{cure}".strip())
        self.problem = problem


@dataclass(frozen=True)
class Table:
    """One way to read a file: with some delimiter, or one sheet of it."""

    name: str
    rows: Callable[[], Iterator[Cells]]
    keyed: bool = False
    """Whether the first row is sure to be the header, as with records."""
    delimiter: str | None = None
    sheet: str | None = None


def readings(path: str, config: CorpusConfig) -> list[Table]:
    """The tables that a file may be read as, the likeliest first."""
    suffix = suffix_of(path)
    if suffix in ("jsonl", "ndjson", "json"):
        return [from_records(path, partial(_json_records, path, config.encoding))]
    if suffix == "parquet":
        return [from_records(path, partial(_parquet_records, path))]
    if suffix in ("xlsx", "xls", "ods"):
        return _sheets(path, config.sheet)
    delimiters = ",;\t|" if suffix == "csv" else "\t,;|"
    if config.delimiter:
        delimiters = config.delimiter if len(config.delimiter) == 1 else "\t"
    return [Table(path, partial(_delimited_rows, path, config.encoding, d), delimiter=d) for d in delimiters]


def _delimited_rows(path: str, encoding: str, delimiter: str) -> Iterator[Cells]:
    lines = read_lines(path, encoding)
    first = list(islice(lines, PREVIEW_ROWS))
    if delimiter in ",;" or _uses_quoting(first, delimiter):
        yield from _quoted_rows(chain(first, lines), delimiter, path)
    else:
        for number, line in enumerate(chain(first, lines), 1):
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


def _sheets(path: str, wanted: str | None) -> list[Table]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with open_bytes(path) as stream, CalamineWorkbook.from_filelike(stream) as book:
            names = [name for name in book.sheet_names if not wanted or name.casefold() == wanted.casefold()]
            require(
                names, f"{path} has no sheet {wanted!r}. Give --sheet one of: {', '.join(book.sheet_names)}."
            )
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except CalamineError as error:
        raise unreadable(path, error) from error

    def rows(name: str) -> Iterator[Cells]:
        for number, row in enumerate(sheets[name].to_python(skip_empty_area=False), 1):
            yield number, [_as_text(cell) for cell in row]

    return [Table(f"{path}, sheet {name}", partial(rows, name), sheet=name) for name in sheets]


def _json_records(path: str, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects of JSON Lines with their lines, or those of one JSON array with their places in it."""

    def parse(text: str, line: int) -> Any:
        try:
            return json.loads(
                text, parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
            )
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            raise UserError(f"{path}, line {line} is not valid JSON. {cure}") from None

    cure = "Write one array of objects, or one whole object on each line."
    lines = enumerate(read_lines(path, encoding, longest=2**31 - 9), 1)  # an array is often one line
    for number, line in lines:
        records: Iterable[tuple[int, Any]] = []
        if line.lstrip().startswith("["):
            records = enumerate(parse("\n".join([line, *(rest for _, rest in lines)]), number), 1)
        elif line.strip():
            records = [(number, parse(line, number))]
        for place, record in records:
            if not isinstance(record, dict):
                raise UserError(f"{path}: record {place} is not a JSON object. {cure}")
            yield place, record


def _parquet_records(path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    import pyarrow
    import pyarrow.parquet

    try:
        with open_bytes(path) as stream, pyarrow.parquet.ParquetFile(stream) as file:
            yield from arrow_records(file.iter_batches(batch_size=1000))
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise unreadable(path, error) from error


def arrow_records(batches: Iterable[Any]) -> Iterator[tuple[int, dict[str, Any]]]:
    return enumerate((record for batch in batches for record in batch.to_pylist()), 1)


def from_records(name: str, records: Callable[[], Iterator[tuple[int, dict[str, Any]]]]) -> Table:
    """Records as a table whose header has the first records' keys; nested ones read `translation.en`."""

    def rows() -> Iterator[Cells]:
        flat = ((number, _flatten(record)) for number, record in records())
        first = list(islice(flat, PREVIEW_ROWS))
        header = list(dict.fromkeys(key for _, record in first for key in record))
        yield 0, header
        for number, record in chain(first, flat):
            yield number, [record.get(key, "") for key in header]

    return Table(name, rows, keyed=True)


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        elif not isinstance(value, list | bytes):
            flat[f"{prefix}{key}".strip().casefold()] = _as_text(value)
    return flat


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # a spreadsheet keeps 25 as 25.0
        return str(int(value))
    return "" if value is None else str(value)
