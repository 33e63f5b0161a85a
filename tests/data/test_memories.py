"""TMX, XLIFF and PO files as corpora. The samples are model-written."""

import subprocess
import sys
from pathlib import Path
from xml.sax.saxutils import escape

import polib
import pytest

import seq2seq
from seq2seq.data.config import CorpusConfig
from seq2seq.data.readers import read_rows
from seq2seq.errors import UserError


def tmx(*units, source="en", doctype=""):
    """Each unit maps languages to the XML of their segments."""
    variants = (
        "".join(f'<tuv xml:lang="{tag}"><seg>{text}</seg></tuv>' for tag, text in unit.items())
        for unit in units
    )
    body = "".join(f"<tu>{each}</tu>\n" for each in variants)
    return f'{doctype}<tmx version="1.4"><header srclang="{source}"/><body>\n{body}</body></tmx>'


def xliff1(*units, languages='source-language="en" target-language="ur"'):
    body = "".join(f"<trans-unit id='{n}'>{unit}</trans-unit>\n" for n, unit in enumerate(units))
    start = '<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2">'
    return f"{start}<file {languages}><body>\n{body}</body></file></xliff>"


def xliff2(*segments):
    body = "".join(f"<unit id='{n}'><segment>{each}</segment></unit>\n" for n, each in enumerate(segments))
    start = '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en" trgLang="ur">'
    return f"{start}<file id='f'>\n{body}</file></xliff>"


def sides(source, target, attributes=""):
    return f"<source>{source}</source><target {attributes}>{target}</target>"


def po(body, *header):
    return 'msgid ""\nmsgstr ""\n' + "".join(f'"{line}\\n"\n' for line in header) + "\n" + body


def entries(pairs):
    return "\n".join(str(polib.POEntry(msgid=source, msgstr=target)) for source, target in pairs)


FORMATS = {
    "a.tmx": lambda pairs: tmx(*({"UR-PK": escape(ur), "en-US": escape(en)} for en, ur in pairs)),
    "a.xlf": lambda pairs: xliff1(*(sides(escape(en), escape(ur)) for en, ur in pairs)),
    "a.XLIFF": lambda pairs: xliff2(*(sides(escape(en), escape(ur)) for en, ur in pairs)),
    "a.po": lambda pairs: po(entries(pairs), "Language: ur_PK"),
}


def rows(name, **options):
    return [row[1:] for row in read_rows(CorpusConfig(pairs=(name,), **options))]


@pytest.mark.parametrize("packing", ["", ".gz", ".zip"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_memory_gives_the_same_corpus_as_two_files(run, write, aligned, pairs, name, packing):
    pairs.append(("Salt & <b>tea</b>", "نمک & <b>چائے</b>"))
    corpus = run(pairs=write(name + packing, FORMATS[name](pairs)))
    assert corpus.fingerprint == run(**aligned(pairs)).fingerprint
    assert (corpus.tokenizer.source_lang, corpus.tokenizer.target_lang) == ("en", "ur")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_memory_saved_on_windows_validates(run, write, aligned, pairs, name, encoding):
    write(name, "\ufeff" + FORMATS[name](pairs[:2]).replace("\n", "\r\n"), encoding)
    assert run(**aligned(pairs[2:]), valid_pairs=name).valid_targets == [ur for _, ur in pairs[:2]]


@pytest.mark.parametrize("name", FORMATS)
def test_flags_turn_a_memory_round_and_may_not_contradict_it(write, pairs, name):
    write(name, FORMATS[name](pairs))
    for flags in ({"source_lang": "Urdu"}, {"target_lang": "en"}, {"source_lang": "ur", "target_lang": "en"}):
        assert rows(name, **flags) == [(ur, en) for en, ur in pairs]
    with pytest.raises(UserError, match=r"has the languages en, ur, and not de"):
        rows(name, target_lang="de")


def test_a_flag_names_the_language_that_a_file_leaves_out(run, write, pairs):
    units = [sides(escape(en), escape(ur)) for en, ur in pairs]
    for name in (
        write("a.xlf", xliff1(*units, languages='source-language="en"')),
        write("a.po", entries(pairs)),
    ):
        assert rows(name) == rows(name, target_lang="ur") == pairs
        assert run(pairs=name).tokenizer.target_lang is None


def test_a_third_language_needs_a_choice_however_late_it_comes(write):
    name = write(
        "a.tmx", tmx(*[{"en": "sun", "de": "Sonne"}] * 2000, {"fr": "lune", "de": "Mond", "en": "moon"})
    )
    for flags in ({}, {"source_lang": "en"}):
        with pytest.raises(UserError, match=r"languages en, de, fr\. Choose two with --source-lang"):
            rows(name, **flags)
    assert rows(name, target_lang="fr") == [("moon", "lune")]
    assert rows(name, source_lang="fr", target_lang="de") == [("lune", "Mond")]


def test_the_header_gives_the_direction(write):
    units = [{"en": "alone"}, {"en": "sun", "de": "Sonne"}]
    assert rows(write("a.tmx", tmx(*units, source="de-DE"))) == [("Sonne", "sun")]
    assert rows(write("a.tmx", tmx({"de": "Sonne", "en": "sun"}, source="*all*"))) == [("sun", "Sonne")]


def test_regional_variants_are_one_language_unless_they_translate_each_other(write):
    mixed = write("a.tmx", tmx({"en-GB": "colour", "de": "Farbe"}, {"en-US": "color", "de": "Farbe"}))
    assert rows(mixed) == [("colour", "Farbe"), ("color", "Farbe")]
    assert rows(mixed, source_lang="en-US", target_lang="de") == [("color", "Farbe")]
    both = write("b.tmx", tmx({"en": "bus", "pt-BR": "ônibus", "pt-PT": "autocarro"}))
    assert rows(both, target_lang="pt_PT") == [("bus", "autocarro")]
    with pytest.raises(UserError, match=r"en, pt-br, pt-pt, and not pt"):
        rows(both, target_lang="pt")


@pytest.mark.parametrize(
    ("make", "bold", "italic", "picture"),
    [
        (
            tmx,
            '<bpt i="1" x="7">{\\b </bpt>*<ept i="1">}</ept>',
            '<hi x="8">*</hi>',
            '<ph x="9">&lt;img></ph>',
        ),
        (tmx, '<bpt i="4"/>*<ept i="4"/>', '<bpt i="3"/>*<ept i="3"/>', "<ph>[<sub>a cat</sub>]</ph>"),
        (xliff1, '<g id="b">*</g>', '<bx id="5" rid="i"/>*<ex id="6" rid="i"/>', '<x id="p"/>'),
        (
            xliff1,
            '<bpt id="1">[b]</bpt>*<ept id="2">[/b]</ept>',
            '<g id="3"><mrk>*</mrk></g>',
            '<ph id="4">%s</ph>',
        ),
        (xliff2, '<pc id="2">*</pc>', '<sc id="1"/>*<ec startRef="1"/>', '<ph id="3" dataRef="d"/>'),
    ],
)
def test_inline_codes_keep_their_numbers_when_they_move(write, make, bold, italic, picture):
    source = f"{bold.replace('*', 'Press')} {italic.replace('*', 'here')}<!-- note --> {picture}."
    target = f"{picture} {italic.replace('*', 'یہاں')}\n{bold.replace('*', 'دبائیں')}۔"
    name = "a.tmx" if make is tmx else "a.xlf"
    write(name, make({"en": source, "ur": target} if make is tmx else sides(source, target)))
    assert rows(name) == [("<g1>Press</g1> <g2>here</g2> <x3/>.", "<x3/> <g2>یہاں</g2> <g1>دبائیں</g1>۔")]


def test_codes_without_ids_are_matched_by_their_contents(write):
    unit = {"en": "<ph>{a}</ph> of <ph>{b}</ph>", "de": "von <ph>{b}</ph> <ph>{a}</ph>"}
    assert rows(write("a.tmx", tmx(unit))) == [("<x1/> of <x2/>", "von <x2/> <x1/>")]


def test_a_segmented_paragraph_gives_its_sentences_and_no_suggestions(write):
    def marked(*sentences):
        return " ".join(f'<mrk mtype="seg" mid="{n}">{text}</mrk>' for n, text in enumerate(sentences))

    paragraph = f"<seg-source>{marked('Go.', 'Stop.')}</seg-source>" + sides(
        "Go. Stop.", marked("جاؤ۔", "رکو۔")
    )
    suggested = f"<source>Wait.</source><alt-trans>{sides('Wait!', 'ٹھہرو!')}</alt-trans>"
    assert rows(write("a.xlf", xliff1(paragraph, suggested))) == [("Go.", "جاؤ۔"), ("Stop.", "رکو۔")]


UNFINISHED = {
    "a.po": (
        po(
            'msgid "sun"\nmsgstr "سورج"\n\nmsgid "moon"\nmsgstr ""\n\nmsgid "sky"\nmsgstr " "\n\n'
            '#, fuzzy, c-format\nmsgid "star"\nmsgstr "تار"\n\n#~ msgid "old"\n#~ msgstr "پرانا"\n',
            "Language: ur",
        ),
        {"untranslated": 2, "fuzzy": 1, "obsolete": 1},
    ),
    "a.xlf": (
        xliff1(
            sides("sun", "سورج", 'state="final"'),
            "<source>moon</source>",
            sides("sky", "sky", 'state="needs-translation"'),
            sides("star", "تار", 'state="needs-review-translation"'),
        ).replace(
            "</body>", f'<group translate="no"><trans-unit>{sides("A", "A")}</trans-unit></group></body>'
        ),
        {"untranslated": 2, "in need of review": 1, "not to be translated": 1},
    ),
    "a.xliff": (
        xliff2(sides("sky", "sky"), sides("sun", "سورج"), sides("moon", "")).replace(
            "<segment>", '<segment state="initial">', 1
        ),
        {"untranslated": 2},
    ),
    "a.tmx": (tmx({"en": "sun", "ur": "سورج"}, {"en": "moon"}, {"en": "sky", "ur": ""}), {"untranslated": 2}),
}


@pytest.mark.parametrize("name", UNFINISHED)
def test_unfinished_entries_are_left_out_and_counted(run, write, capsys, name):
    content, counts = UNFINISHED[name]
    assert rows(write(name, content)) == [("sun", "سورج")]
    assert "2 untranslated" in capsys.readouterr().err
    report = run(pairs=name).report
    assert (report.train.dropped, report.train.read) == (counts, 1 + sum(counts.values()))
    assert f"dropped 2 untranslated: {name}, lines" in str(report)


@pytest.mark.parametrize(
    ("rule", "forms", "expected"),
    [
        ("", "AB", [("%d day", "A"), ("%d days", "B")]),
        ("nplurals=INTEGER; plural=EXPRESSION;", "AB", [("%d day", "A"), ("%d days", "B")]),
        ("nplurals=1; plural=0;", "A", [("%d days", "A")]),
        (
            "nplurals=4; plural=n==0 ? 0 : n==1 ? 1 : n==2 ? 2 : 3;",
            "ABCD",
            [("%d day", "B"), ("%d days", "D")],
        ),
    ],
)
def test_plurals_follow_the_catalogues_rule(write, rule, forms, expected):
    entry = polib.POEntry(msgid="%d day", msgid_plural="%d days", msgstr_plural=dict(enumerate(forms)))
    assert rows(write("a.po", po(str(entry), f"Plural-Forms: {rule}"))) == expected


def test_a_catalogue_is_read_in_the_charset_that_it_declares(write):
    content = po(entries([("coffee", "café")]), "Content-Type: text/plain; charset=ISO-8859-1")
    assert rows(write("a.po.gz", content, "latin-1")) == [("coffee", "café")]


def test_a_long_catalogue_keeps_its_entries_flags_and_line_numbers(write):
    entry = '#, {}\nmsgid ""\n"word {n}"\nmsgstr ""\n"Wort "\n\n"{n}"\n'
    content = "".join(entry.format("fuzzy" if n % 3 else "c-format", n=n) for n in range(1500))
    expected = [(1 + 7 * n, f"word {n}", f"Wort {n}") for n in range(0, 1500, 3)]
    assert list(read_rows(CorpusConfig(pairs=(write("a.po", content),)))) == expected
    with pytest.raises(UserError, match=r"a\.po, line 10501 is not valid PO"):
        rows(write("a.po", content + "oops\n"))


@pytest.mark.parametrize("last", ['msgstr "Der \\"volle\\" Mond"', 'msgstr ""\n"Der volle Mond"'])
def test_a_catalogue_that_is_cut_off_inside_a_string_is_refused(write, last):
    start = 'msgid "sun"\nmsgstr "Sonne"\n\nmsgid "The full moon"\n'
    assert len(rows(write("a.po", start + last))) == 2
    for length in range(last.index("Der"), len(last)):
        with pytest.raises(UserError, match=r"a\.po, line [56].*cut short"):
            rows(write("a.po", start + last[:length]))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("name", ["a.tmx", "a.XLIFF", "a.po"])
def test_memory_does_not_grow_with_the_file(write, name):
    program = (
        "import re, sys; from seq2seq.data.readers import *\n"
        "for name in sys.argv[1:]:\n"
        "    count = sum(1 for _ in read_rows(CorpusConfig(pairs=(name,))))\n"
        "    print(count, re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
    )
    content = FORMATS[name]([("LONG", "لفظ")] * 10_000).replace("LONG", "word " * 400)
    files = write("small/" + name, FORMATS[name]([("word", "لفظ")])), write(name, content)
    root = Path(seq2seq.__file__).parents[1]
    output = subprocess.check_output(
        [sys.executable, "-c", program, *(Path(file).resolve() for file in files)], cwd=root
    )
    _, small, count, large = map(int, output.split())
    assert count == 10_000 and (large - small) * 1024 < len(content) / 2


@pytest.mark.parametrize(
    "declarations",
    [
        '<!ENTITY word SYSTEM "{folder}/private.txt">',
        '<!ENTITY % more SYSTEM "{folder}/private.dtd"> %more;',
        '<!ENTITY word "PRIVATE">',
        '<!ENTITY e0 "PRIVATE">'
        + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
        + '<!ENTITY word "&e9;">',
    ],
)
def test_a_file_that_defines_entities_is_refused(write, tmp_path, declarations):
    write("private.txt", "PRIVATE")
    write("private.dtd", '<!ENTITY word "PRIVATE">')
    doctype = f"<!DOCTYPE tmx [{declarations.format(folder=tmp_path.as_uri())}]>"
    with pytest.raises(UserError, match=r"(?i)entit") as error:
        rows(write("a.tmx", tmx({"en": "a &word;", "de": "b"}, doctype=doctype)))
    assert "PRIVATE" not in str(error.value)


@pytest.mark.parametrize("definitions", ['<!ENTITY word "PRIVATE">', "<!would be an error if it were read"])
def test_an_external_dtd_is_never_read(write, tmp_path, definitions):
    doctype = f'<!DOCTYPE tmx SYSTEM "{(tmp_path / write("tmx14.dtd", definitions)).as_uri()}">'
    content = tmx({"en": "a &word; &amp; &#233;", "de": "b"}, doctype=doctype)
    assert rows(write("a.tmx", content)) == [("a &word; & é", "b")]


@pytest.mark.parametrize(
    ("option", "name", "content", "message"),
    [
        ("pairs", "a.tmx", tmx({"en": "a", "de": "b"})[:-20], r"Cannot read a\.tmx.*line 2"),
        ("pairs", "a.tmx", "", r"Cannot read a\.tmx"),
        ("pairs", "a.xlf", "<html><p>text</p></html>", "no entries in two languages"),
        ("pairs", "a.po", "", "no entries in two languages"),
        ("pairs", "a.po", "yes\tja\n", "line 1 is not valid PO"),
        ("pairs", "a.po", po(entries([("a", "b")]), "Plural-Forms: plural=n/0;"), "Plural-Forms"),
        ("pairs", "a.pot", entries([("sun", "")]), "(?s)No text is left.*1 untranslated"),
        ("text", "a.po", entries([("sun", "Sonne")]), "is a translation memory.*Give it as --pairs"),
    ],
)
def test_a_bad_memory_is_refused_with_the_cause(run, write, option, name, content, message):
    with pytest.raises(UserError, match=message):
        run(**{option: write(name, content)})
