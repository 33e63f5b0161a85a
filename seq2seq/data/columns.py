"""Finding a table's text columns: by flags, by a header, or as the only two. Anything else is refused."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from statistics import multimode

from seq2seq.data.config import CorpusConfig
from seq2seq.data.tables import PREVIEW_ROWS, Cells, Table, TableError
from seq2seq.data.text import known_language, language_code
from seq2seq.errors import UserError

_HEADER_WITHIN = 10  # rows; a title may come first
_ROLES = {
    **dict.fromkeys(["source", "src", "input", "original"], "source"),
    **dict.fromkeys(["target", "tgt", "trg", "output"], "target"),
    **dict.fromkeys(["translation", "translations"], "translation"),
    **dict.fromkeys(["text", "texts", "sentence", "sentences", "content", "word", "words", "phrase"], "text"),
}
_NOT_ENGLISH = "non-english"
_IDENTIFIER = re.compile(r"\S*(\d|\w[._]\w)\S*", re.ASCII)

Columns = tuple[int, ...]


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
        meanings = (_meaning(self.header[1][n]) if self.header else None for n in self.columns)
        return tuple(meaning if _is_language(meaning) else None for meaning in meanings)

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
                raise TableError(
                    f"{self.table.name}, line {line} has {len(row)} cells where {self.width} are expected.",
                    f"Quote the cell that has a {self.table.delimiter!r} in it; or, to ignore extra cells, "
                    "number the columns with --source-column and --target-column, or --text-column.",
                )
            yield line, _pick(row, self.columns)


def find_layout(tables: list[Table], config: CorpusConfig, counts: tuple[int, ...]) -> Layout:
    """The layout of a file with these possible readings. `counts` are the numbers of columns to look for."""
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
            for row in islice((row for row in table.rows() if _width(row[1])), PREVIEW_ROWS):
                rows.append(row)
        except TableError as error:  # the delimiter may be wrong; if it is right, the error will come again
            errors.append(error)
        if rows:
            previews.append((table, rows))
    if not previews:
        raise errors[0] if errors else UserError(f"{tables[0].name} is empty. Check the name.")
    return previews


def _by_header(table: Table, rows: list[Cells], config: CorpusConfig, count: int) -> Layout | None:
    """Only titles may come above a header, unless flags name it: no row that could be an example is lost."""
    flags, numbered = _flagged(config, count)
    for place, (line, names) in enumerate(rows[: 1 if table.keyed else _HEADER_WITHIN]):
        if numbered:
            is_header = max(numbered) < len(names) if table.keyed else _names_columns(_pick(names, numbered))
            columns = numbered if is_header else None
        else:
            columns = _named(names, flags) if flags else _recognised(names, config, count)
        if not columns:
            continue
        alike = [_pick(cells, columns) for _, cells in rows]
        below_examples = any(
            all(alike[n]) and (count == 2 or _width(rows[n][1]) >= _width(names)) for n in range(place)
        )
        on_every_row = alike.count(alike[place]) > max(2, len(rows) / 2)  # as when rows name their languages
        if not on_every_row and (not below_examples or (flags and not numbered)):
            width = len(names) if table.delimiter and not numbered else None
            return Layout(table, columns, width, (line, names))
    return None


def _by_position(table: Table, rows: list[Cells], config: CorpusConfig, count: int) -> Layout | None:
    """With no header: the columns that flags number, or else the only ones with letters in them."""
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


def _named(names: list[str], flags: list[str]) -> Columns | None:
    """The columns that flags name, in any letter case, or by another name for their language."""
    folded, flags = ([text.strip().casefold() for text in texts] for texts in (names, flags))
    loose = [name if name in flags else _meaning(name) for name in folded]
    return _find(loose, *(flag if flag in folded else language_code(flag) for flag in flags))


def _recognised(names: list[str], config: CorpusConfig, count: int) -> Columns | None:
    """A flag decides the direction; failing that English is the source; failing that the left column is."""
    source, target = language_code(config.source_lang), language_code(config.target_lang)
    meanings = [_meaning(name, (source, target)) for name in names]
    languages = [code for code in meanings if _is_language(code) or code == _NOT_ENGLISH]
    if count == 1:  # a data set's column in one known language may be half of a pair
        alone = len(languages) == 1 and (len(names) == 1 or not config.dataset or config.monolingual)
        return (
            _find(meanings, target)
            or _find(meanings, "text")
            or _find(meanings, languages[0] if alone else None)
        )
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
    flags = [flag for flag in given if flag]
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
