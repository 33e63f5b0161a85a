import csv
import io
import json
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from seq2seq.errors import UserError


def delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def excel_rows(pairs):
    return [["id", "Urdu ", "English"], *([n, ur, en] for n, (en, ur) in enumerate(pairs, 1)), ["", "", ""]]


def save_workbook(name, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return name


@pytest.mark.parametrize("name", ["pairs.csv", "PAIRS.TSV", "pairs.txt.xz"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_spreadsheet_export_gives_the_same_pairs(read, write, pairs, name, delimiter, quoting):
    text = delimited(excel_rows(pairs), delimiter=delimiter, quoting=quoting)
    assert read(pairs=write(name, "\ufeff" + text)) == sorted(pairs)


@pytest.mark.parametrize(
    "header",
    [
        ("EN", "UR"),
        ("eng_Latn", "ur-PK"),
        ("English sentence", "اردو"),
        ("src", "tgt"),
        ("Text", "Translation"),
    ],
)
def test_titles_empty_rows_and_repeated_headers_are_skipped(read, write, pairs, header):
    rows = [["My phrases, 2nd draft"], [], ["Saved on Monday"], header, *pairs[:4], [], header, *pairs[4:]]
    assert read(pairs=write("pairs.csv", delimited(rows))) == sorted(pairs)


@pytest.mark.parametrize("row", ["{en}\t{ur}", "{en}\t{ur}\tCC-BY 2.0 (a friend)", "17\t{en}\t18\t{ur}"])
def test_tabs_need_no_header_and_quotes_are_plain_text(read, write, pairs, row):
    assert read(pairs=write("deck.txt", [row.format(en=en, ur=ur) for en, ur in pairs])) == sorted(pairs)


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_a_break_inside_a_quoted_cell_is_a_space(read, write, delimiter):
    rows = [("en", "de"), ("good\nnight", "gute Nacht"), ("thanks", "danke")]
    name = write("pairs.csv", delimited(rows, delimiter=delimiter))
    assert read(pairs=name) == [("good night", "gute Nacht"), ("thanks", "danke")]


def test_doubled_quotes_are_undone_however_late_they_come(read, write):
    rows = [*((f"word {n}", f"Wort {n}") for n in range(200)), ('say "hi"', 'sag "hallo"')]
    assert read(pairs=write("pairs.tsv", delimited(rows, delimiter="\t"))) == sorted(rows)


@pytest.mark.parametrize("nested", [True, False])
def test_json_lines_and_parquet(read, write, pairs, nested):
    records = [{"ur": ur, "en": en, "remark": "fine"} for en, ur in pairs]
    records = [{"id": "a", **({"translation": record} if nested else record)} for record in records]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), "pairs.parquet")
    assert read(pairs=write("pairs.jsonl", ["", *map(json.dumps, records)])) == sorted(pairs)
    assert read(pairs="pairs.parquet") == sorted(pairs)


def test_a_workbook_is_read_from_the_sheet_that_has_pairs(read, pairs):
    rows = [["Title"], *excel_rows(pairs), [9, 25, 25]]
    assert read(pairs=save_workbook("a.xlsx", notes=[["Read me"]], data=rows)) == sorted(
        [*pairs, ("25", "25")]
    )


def test_two_sheets_of_pairs_need_a_choice(read, pairs):
    name = save_workbook("a.xlsx", old=excel_rows(pairs[:3]), new=excel_rows(pairs[3:]))
    with pytest.raises(UserError, match="--sheet"):
        read(pairs=name)
    assert read(pairs=name, sheet="New") == sorted(pairs[3:])


@pytest.mark.parametrize(
    "flags",
    [
        {"source_lang": "ur"},
        {"target_lang": "English"},
        {"source_column": "urdu", "target_column": "ENGLISH"},
        {"source_column": "2", "target_column": "3"},
    ],
)
def test_flags_choose_the_direction(run, read, write, pairs, flags):
    name = write("pairs.csv", delimited(excel_rows(pairs)))
    assert read(pairs=name, **flags) == sorted((ur, en) for en, ur in pairs)
    assert "Urdu normalisation is on for the source" in str(run(pairs=name, **flags).report)


def test_a_language_model_reads_a_text_column(read, write):
    name = write("news.csv", delimited([("label", "Text"), (1, "First, this.\nThen that."), (2, "NA")]))
    assert read(text=name) == ["First, this.", "NA", "Then that."]
    assert read(text=name, text_column="label") == ["1", "2"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "en,de\nyes,ja\nwell, then,na dann\n", "a.csv, line 3 has 3 cells"),
        ("a.csv", 'en,de\nyes,ja\n"oh,ach\nno,nein\n', "a.csv, line 3: a cell's quotes"),
        (
            "a.tsv",
            "en\tde\tfr\nyes\tja\toui\n",
            "(?s)line 1: 'en', 'de', 'fr'.*line 2: 'yes'.*--source-column",
        ),
        ("a.csv", "one,eins,un\ntwo,zwei,deux\n", "--source-column"),
        ("a.csv", "one,two;eins\nsix,ten;sechs\n", "--delimiter"),
        ("a.txt", "just a line\nand another\n", "--source-column"),
        ("a.tsv", "eng\tone\tdeu\teins\neng\ttwo\tdeu\tzwei\neng\tsix\tdeu\tsechs\n", "--source-column"),
        ("a.tsv", "k1\tSun\tSonne\nk2\tMoon\tMond\n", "line 1: 'k1', 'Sun', 'Sonne'"),
        ("a.tsv", "k1\tSun\nk2\tMoon\n", "line 1: 'k1', 'Sun'"),
        ("a.tsv", "sky.sun\tSun\nsky.moon\tMoon\n", "line 2: 'sky.moon'"),
        ("a.tsv", "Name\tEnglish\tBreton\nsun\tSun\tHeol\n", "line 1: 'Name'"),
        ("a.tsv", "Saved\tMonday\nGerman\tEnglish\nSonne\tSun\n", "line 2: 'German'"),
        ("a.json", '[\n{"en": "a", "de": "b"},\n{"en": }]', "a.json, line 3"),
        ("a.json", '[["a", "b"]]', "record 1 is not a JSON object"),
        ("a.csv", "", "a.csv is empty"),
        ("a.csv", "en,ur\n", "No text is left"),
        ("a.csv", b"en,de\ncaf\xe9,Kaffee\n", "a.csv, line 2.*--encoding"),
        ("a.jsonl", '{"en": "a", "de": "b"}\n{"en": \n', "a.jsonl, line 2"),
        ("a.jsonl", '{"q": "why", "a": "because"}\n', "names: 'q', 'a'"),
        ("a.parquet", "not parquet", "Cannot read a.parquet"),
        ("a.xlsx", "not a workbook", "Cannot read a.xlsx"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(run, write, name, content, message):
    with pytest.raises(UserError, match=message):
        run(pairs=write(name, content))


@pytest.mark.parametrize("flags", [{}, {"source_column": "1", "target_column": "2"}])
@pytest.mark.parametrize(
    ("place", "row"),
    [
        (3, ("English", "Deutsch")),
        (2, ("it", "es")),
        (0, ("text", "Text")),
        (0, ("German", "Deutsch")),
        (1, ("German", "Deutsch")),
    ],
)
def test_a_pair_that_resembles_a_header_is_a_pair(read, write, place, row, flags):
    rows = [("sun", "Sonne"), ("moon", "Mond"), ("star", "Stern"), ("sky", "Himmel")]
    rows.insert(place, row)
    assert read(pairs=write("a.tsv", map("\t".join, rows)), **flags) == sorted(rows)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("name", ["a.json", "a.json.bz2", "a.json.zip"])
def test_a_json_array(read, write, pairs, name, indent):
    records = [{"en": en, "ur": ur, "padding": "x" * 200_000} for en, ur in pairs]
    assert read(pairs=write(name, json.dumps(records, indent=indent))) == sorted(pairs)


def test_a_zip_is_read_by_the_name_inside_it(read, write, pairs):
    book = Path(save_workbook("a.xlsx", data=excel_rows(pairs))).read_bytes()
    assert read(pairs=Path(write("a.xlsx.zip", book)).rename("download.zip")) == sorted(pairs)
