"""Finding a table's header, and the columns that hold the text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from statistics import multimode

from seq2seq.data.column_names import (
    Columns,
    is_usual_name,
    language_of,
    named_columns,
    pair_columns,
    text_column,
)
from seq2seq.data.config import CorpusConfig
from seq2seq.data.languages import language_code
from seq2seq.data.tables import PREVIEW_ROWS, Cells, Table
from seq2seq.errors import UserError, require

_HEADER_WITHIN = 10  # rows; a title and notes may come first


@dataclass(frozen=True)
class Layout:
    """Where a table's text is: in two columns for pairs, or in one for a language model."""

    table: Table
    columns: Columns
    width: int | None
    """How many cells a row may fill, where more would mean that a delimiter in the text has split a cell."""
    header: Cells | None = None

    @property
    def languages(self) -> tuple[str | None, ...]:
        return tuple(language_of(self.header[1][column]) if self.header else None for column in self.columns)

    def __str__(self) -> str:
        line, names = self.header or (0, [])
        columns = " to ".join(
            f'column "{names[n].strip()}"' if names else f"column {n + 1}" for n in self.columns
        )
        sheet = f"sheet {self.table.sheet}, " if self.table.sheet else ""
        return (
            sheet + columns + (f", named on line {line}" if line > 1 else "" if names else ", with no header")
        )

    def cells(self) -> Iterator[Cells]:
        """The chosen cells of each row under the header. Empty rows and repeats of the header are skipped."""
        start, names = self.header or (0, None)
        for line, row in self.table.rows():
            if line <= start or row == names or not "".join(row).strip():
                continue
            if self.width and "".join(row[self.width :]).strip():
                raise UserError(
                    f"{self.table.name}, line {line} has {len(row)} cells where {self.width} are expected. "
                    f"Quote the cell that has a {self.table.delimiter!r} in it; or, to ignore extra cells, "
                    "number the columns with --source-column and --target-column, or --text-column."
                )
            yield line, [row[column] if column < len(row) else "" for column in self.columns]


def find_layout(tables: list[Table], config: CorpusConfig, counts: tuple[int, ...]) -> Layout:
    """The layout of a file with these possible readings. `counts` are the numbers of columns to look for."""
    previews = _previews(tables)
    for count in counts:
        found = [layout for table, rows in previews if (layout := _by_header(table, rows, config, count))]
        if found:
            return _only(found, count)
    count = counts[0]
    found = [layout for table, rows in previews if (layout := _by_position(table, rows, config, count))]
    if found:
        return _only(found, count)
    table, rows = max(previews, key=lambda preview: _usual_width(preview[1]))
    line, cells = next(row for row in rows if table.keyed or _width(row[1]) == _usual_width(rows))
    cure = " or ".join(("--text-column", "--source-column and --target-column")[n - 1] for n in counts)
    raise UserError(
        f"Cannot tell which columns of {table.name} to read. {f'Line {line} has' if line else 'It has'}: "
        f"{', '.join(repr(cell[:30]) for cell in cells[:20])}. Choose by name or number with {cure}"
        f"{', and check --delimiter' if table.delimiter else ''}."
    )


def _previews(tables: list[Table]) -> list[tuple[Table, list[Cells]]]:
    """Each table that has any, with its first rows that are not empty."""
    previews, errors = [], []
    for table in tables:
        rows: list[Cells] = []
        try:
            for row in islice((row for row in table.rows() if _width(row[1])), PREVIEW_ROWS):
                rows.append(row)
        except UserError as error:  # the delimiter may be wrong; if it is right, the error will come again
            errors.append(error)
        if rows:
            previews.append((table, rows))
    if not previews:
        raise errors[0] if errors else UserError(f"{tables[0].name} is empty. Check the name.")
    return previews


def _only(layouts: list[Layout], count: int) -> Layout:
    """The layout to use, of those that fit. Tabs are not found in text by chance, as commas are."""
    first = layouts[0]
    if first.table.delimiter and (first.header or count == 1):
        return first
    tabbed = [layout for layout in layouts if layout.table.delimiter == "\t"]
    if first.table.delimiter:
        options = " and ".join(repr(layout.table.delimiter) for layout in layouts)
        problem = f"Both {options} could separate the cells of {first.table.name}. Choose with --delimiter."
    else:
        options = "; ".join(layout.table.name for layout in layouts)
        problem = f"Several sheets could be meant: {options}. Choose with --sheet."
    require(len(tabbed or layouts) == 1, problem)
    return (tabbed or layouts)[0]


def _by_header(table: Table, rows: list[Cells], config: CorpusConfig, count: int) -> Layout | None:
    wanted = _flagged(config, count)
    numbered = _as_numbers(wanted)
    source, target = language_code(config.source_lang), language_code(config.target_lang)
    for line, names in rows[: 1 if table.keyed else _HEADER_WITHIN]:
        if numbered:
            is_header = all(n < len(names) and (table.keyed or is_usual_name(names[n])) for n in numbered)
            columns = numbered if is_header else None
        elif wanted:
            columns = named_columns(names, wanted)
        else:
            columns = pair_columns(names, source, target) if count == 2 else text_column(names, target)
        if columns and not _is_repeated(names, columns, rows):
            return Layout(
                table, columns, len(names) if table.delimiter and not numbered else None, (line, names)
            )
    return None


def _by_position(table: Table, rows: list[Cells], config: CorpusConfig, count: int) -> Layout | None:
    """With no header: the columns that flags number, or else the only ones with letters in them."""
    wanted, width = _flagged(config, count), _usual_width(rows)
    numbered = _as_numbers(wanted)
    if numbered and max(numbered) < width and not table.keyed:
        return Layout(table, numbered, None)
    unclear_header = any(sum(map(is_usual_name, cells)) > 1 for _, cells in rows[:_HEADER_WITHIN])
    if wanted or table.keyed or unclear_header or (count == 1 and table.delimiter):
        return None
    full_rows = [cells for _, cells in rows if _width(cells) == width]
    columns = tuple(n for n in range(width) if _is_text([cells[n] for cells in full_rows]))
    if table.delimiter == "\t":
        columns = columns[:2]  # Anki and Tatoeba put credits after the pair
    return Layout(table, columns, width if table.delimiter else None) if len(columns) == count else None


def _flagged(config: CorpusConfig, count: int) -> list[str]:
    flags = (config.source_column, config.target_column) if count == 2 else (config.text_column,)
    return [flag for flag in flags if flag]


def _as_numbers(flags: list[str]) -> Columns:
    return (
        tuple(int(flag) - 1 for flag in flags)
        if all(re.fullmatch("[1-9][0-9]*", flag) for flag in flags)
        else ()
    )


def _is_text(column: list[str]) -> bool:
    return sum(any(map(str.isalpha, cell)) for cell in column) > len(column) / 2


def _is_repeated(names: list[str], columns: Columns, rows: list[Cells]) -> bool:
    """Whether other rows have the same cells there, as when each row says what its languages are."""
    return sum(all(cells[n : n + 1] == [names[n]] for n in columns) for _, cells in rows) > max(
        2, len(rows) / 2
    )


def _width(cells: list[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _usual_width(rows: list[Cells]) -> int:
    return max(multimode(_width(cells) for _, cells in rows))
