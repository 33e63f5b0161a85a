"""Subtitles, PO files and tables, and how any document's file is read."""

import csv
import gzip
import io
from datetime import timedelta

import openpyxl
import polib
import pytest
import srt
from hypothesis import given
from hypothesis import strategies as st

from seq2seq.documents.document import Document
from seq2seq.documents.formats import open_document, translate_csv, translate_po, translate_srt
from seq2seq.errors import UserError
from tests.documents.translators import careless, same, seeded, shout, translated


def phrases(*bits):
    return st.lists(st.sampled_from(["rain", "Wet roads", "é😀", "12", *bits]), min_size=1, max_size=6).map(
        " ".join
    )


@seeded
@given(st.lists(st.lists(phrases("-", "<I>so far</I>", "♪", "1 < 2"), min_size=1, max_size=3).map("\n".join)))
def test_subtitles_keep_their_numbers_times_and_tags(contents):
    cues = [srt.Subtitle(7 * i, timedelta(seconds=i), timedelta(hours=1), c) for i, c in enumerate(contents)]
    source = srt.compose(cues, reindex=False)
    assert translated(source, translate_srt, same) == source
    for translator in (shout, careless):
        for old, new in zip(cues, srt.parse(translated(source, translate_srt, translator)), strict=True):
            assert (new.index, new.start, new.end) == (old.index, old.start, old.end)
            assert new.content.count("I>") == old.content.count("I>") and "\n\n" not in new.content
            assert translator is careless or new.content.split() == old.content.upper().split()


def test_a_cue_is_one_text_but_for_its_speakers():
    times = "00:00:01,000 --> 00:00:02,000"
    source = f"1\n{times}\n{{\\an8}}We met\nMr <b>Khan</b>.\n\n2\n{times}\n- Where?\n- <i>At home.</i>\n"
    document = Document(source, translate_srt)
    assert document.texts == ["We met Mr <g1>Khan</g1>.", "Where?", "At home."]
    assert document.filled(["<g1>aa</g1> bbbbbb cccccccccccccc dd", "e", "f"]) == (
        f"1\n{times}\n{{\\an8}}<b>aa</b> bbbbbb\ncccccccccccccc dd\n\n2\n{times}\n- e\n- <i>f</i>\n"
    )


MESSAGES = st.builds("{}{}".format, phrases('"a"', "\\", "\n", "\t", "%S"), st.sampled_from(["", "\n", ": "]))


@seeded
@given(st.dictionaries(MESSAGES, st.sampled_from(["", "", "kept"])))
def test_a_catalogue_keeps_what_was_translated_and_the_rest_is_fuzzy(messages):
    catalogue = polib.POFile()
    for msgid, msgstr in messages.items():
        catalogue.append(polib.POEntry(msgid=msgid, msgstr=msgstr, msgctxt="menu", comment="a note"))
    for translator in (same, shout):
        after = polib.pofile(translated(str(catalogue), translate_po, translator, "ur"))
        for old, new in zip(catalogue, after, strict=True):
            assert (new.msgid, new.msgctxt, new.comment) == (old.msgid, "menu", "a note")
            assert new.fuzzy == (not old.msgstr)
            assert new.msgstr.split() == (old.msgstr or translator(old.msgid)).split()
            assert old.msgstr or new.msgstr.endswith("\n") == old.msgid.endswith("\n")


TEMPLATE = r"""msgid ""
msgstr "Language: \nPlural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

msgid "a file"
msgid_plural "files"
msgstr[0] ""
msgstr[1] ""
"""


@pytest.mark.parametrize(
    ("language", "forms"),
    [("ur", ["A FILE", "FILES"]), ("ja", ["FILES"]), ("ar", ["FILES", "A FILE", *["FILES"] * 4])],
)
def test_a_template_gets_the_plural_forms_of_its_language(language, forms):
    catalogue = polib.pofile(translated(TEMPLATE, translate_po, shout, language))
    assert list(catalogue[0].msgstr_plural.values()) == forms and catalogue[0].fuzzy
    assert catalogue.metadata["Language"] == language and "UTF-8" in catalogue.metadata["Content-Type"]


def test_half_a_plural_is_kept_and_so_are_rare_escapes_and_obsolete_entries():
    rest = '\nmsgid "\\033[1m\\a bold"\nmsgstr ""\n\n#~ msgid "old"\n#~ msgstr ""\n'
    filled = translated(TEMPLATE.replace('[0] ""', '[0] "kept"') + rest, translate_po, shout, "ur")
    assert filled.endswith('msgstr[0] "kept"\nmsgstr[1] "FILES"\n' + rest) and "#, fuzzy" in filled


def test_an_access_key_follows_its_label():
    source = 'msgid "Save _as..."\nmsgstr ""\n\nmsgid "R&D _x_y &amp; co"\nmsgstr ""\n'
    source += '\nmsgid "Re&name user_id"\nmsgstr ""\n'
    assert [entry.msgstr for entry in polib.pofile(translated(source, translate_po, shout))] == [
        "SAVE AS (_a)...",
        "R&D _X_Y &AMP; CO",
        "RENAME USER_ID (&n)",
    ]


def test_a_catalogue_in_another_language_is_refused():
    source = 'msgid ""\nmsgstr "Language: pt_BR\\n"\n\nmsgid "a"\nmsgstr "b"\n'
    assert "pt_BR" in translated(source, translate_po, shout, "pt")
    with pytest.raises(UserError, match="translations into pt_BR"):
        translated(source, translate_po, shout, "ur")


def column(delimiters=",;\t|"):
    return lambda *given: translate_csv(*given, column="text", delimiters=delimiters)


@seeded
@given(
    st.lists(st.lists(phrases('"', ",", "\n", "007") | st.just(""), min_size=3, max_size=3), max_size=3),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_only_one_column_of_a_random_table_changes(rows, delimiter, quoting):
    rows = [["Title"], [], ["id", " Text", "note"], *rows]
    csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(rows)
    assert translated(file.getvalue(), column(), same) == file.getvalue()
    for translator in (shout, careless):
        filled = io.StringIO(translated(file.getvalue(), column(), translator), newline="")
        after = list(csv.reader(filled, delimiter=delimiter, strict=True))
        assert after[:3] == rows[:3]
        for old, new in zip(rows[3:], after[3:], strict=True):
            assert new[::2] == old[::2] and len(new) == 3 and not new[1].startswith(("=", "-"))
            assert translator is careless or new[1].split() == old[1].upper().split()


def test_a_cell_never_becomes_a_formula():
    source = "text,n\na,=1+1\n=SUM(B2),-1\n"
    for start in "=+-@":
        filled = Document(source, column()).filled([f"{start}cmd"])
        assert filled == f"text,n\n'{start}cmd,=1+1\n=SUM(B2),-1\n"


def test_quotes_between_tabs_may_be_plain_text():
    source = 'text\tnote\n"Go," he said\t"a\n'
    assert translated(source, column("\t"), shout) == 'text\tnote\n"GO," HE SAID\t"a\n'


def test_a_workbook_keeps_its_other_cells_and_gains_no_formula(tmp_path):
    book = openpyxl.Workbook()
    for row in [["id", "Text"], [1, "rain"], ["=A2+1", "=B2"], [3, 20]]:
        book.active.append(row)
    book.active["B2"].font = openpyxl.styles.Font(bold=True)
    book.create_sheet("notes", 0).append(["other"])
    book.save(tmp_path / "a.xlsx")
    after = openpyxl.load_workbook(
        io.BytesIO(open_document(tmp_path / "a.xlsx", column="text").filled(["=X()"]))
    )
    assert [list(sheet.values) for sheet in after] == [
        [("other",)],
        [("id", "Text"), (1, "=X()"), ("=A2+1", "=B2"), (3, 20)],
    ]
    assert after["Sheet"]["B2"].data_type == "s" and after["Sheet"]["B2"].font.bold


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_keeps_its_line_ends_and_becomes_utf_8(end, encoding, tmp_path):
    text = f"# Café{end}{end}a{end}b{end}"
    (tmp_path / "a.MD.gz").write_bytes(gzip.compress(text.encode(encoding)))
    document = open_document(tmp_path / "a.MD.gz", "cp1252" if encoding == "cp1252" else "utf-8")
    assert document.texts == ["Café", "a b"]
    mark = "\ufeff" * (encoding in ("utf-8-sig", "utf-16"))
    assert document.filled(["é", "c"]).decode() == f"{mark}# é{end}{end}c{end}"


@pytest.mark.parametrize(
    ("name", "content", "asked", "message"),
    [
        ("a.docx", b"PK\x03\x04", None, r"\.docx files cannot be translated"),
        ("a.PDF", b"%PDF\xff", None, r"\.pdf files cannot be translated"),
        ("a.json", b"{}", None, r"\.json files cannot be translated"),
        ("a.html", b"<p>\n\xe9", None, "line 2.*--encoding"),
        ("a.html", b"", "text", "--column is for"),
        ("a.txt", b"", "text", "--column is for"),
        ("a.csv", b"id,text\n", None, r"--column.*\['id', 'text'\]"),
        ("a.csv", b"id,text\n", "txet", "no column is named 'txet'"),
        ("a.csv", b"text,Text\n", "text", "2 columns"),
        ("a.csv", b'text\n"a\nb\n', "text", "line 2.*quotes"),
        ("a.csv", b"id,text\n1,a, b\n", "text", "line 2 has more cells"),
        ("a.xlsx", b"text", "text", "not a valid workbook"),
        ("a.po", b"Hello\n", None, "not a valid PO file.*line 1"),
        ("a.srt", b"Hello\n", None, "not a subtitle: 'Hello"),
        ("a.srt", b"1\n0:0:1,0 --> 0:0:2,0\nA\n\n2\n3 --> 4\nB\n", None, "times are not in order"),
    ],
)
def test_a_file_that_cannot_be_translated_says_why(name, content, asked, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        open_document(tmp_path / name, column=asked)
