"""Markdown, checked by rendering it with another parser than the one that the handler uses."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from seq2seq.documents.document import Document
from seq2seq.documents.markdown import translate_markdown
from tests.documents.test_html import Parsed
from tests.documents.translators import backwards, careless, same, seeded, shout, translated

MARKDOWN = MarkdownIt("commonmark", {"xhtmlOut": False}).enable(["table", "strikethrough"])


def rendered(source):
    return Parsed(MARKDOWN.render(source))


WORDS = st.sampled_from(
    [
        *[
            "rain",
            "Wet roads.",
            "é😀x",
            "a\\*b",
            "R&amp;D",
            "snake_case",
            "1 < 2",
            "`X*`",
            "<HTTP://A.B/C_D>",
        ],
        *["**very *cold* days**", "_thin ice_", "~~old~~", "*so.*", "<i>a b</i>", "<kbd>K</kbd>", "[ref]"],
        *["[Ref][]", "[`X`][]"],
        *['[the guide](a_b.html "A tip")', "[more **news**][ref]", "![a cat](c.png)", "[![a](b)](c)"],
    ]
)
LINES = st.lists(WORDS, min_size=1, max_size=5).map(" ".join)
PARAGRAPHS = st.builds(
    str.join, st.sampled_from(["\n", "\n", "  \n", "\\\n"]), st.lists(LINES, min_size=1, max_size=3)
)
LEAVES = PARAGRAPHS | st.one_of(
    LINES.map("## {}".format),
    LINES.map("{}\n===".format),
    st.builds("| {} | 1 |\n|---|--:|\n| 2 | {} |".format, LINES, LINES),
    LINES.map("{}\n```\nCODE *X*\n```".format),
    LINES.map("{}\n***".format),
)


def contained(blocks):
    def indented(marker, parts):
        indent = marker if marker == "> " else " " * len(marker)
        return marker + "\n\n".join(parts).replace("\n", f"\n{indent}")

    return st.builds(indented, st.sampled_from(["> ", "- ", "1. "]), st.lists(blocks, min_size=1, max_size=3))


BLOCKS = st.recursive(LEAVES, contained, max_leaves=4) | st.just(
    "<div>\n<p>Some <b>bold\ntext</b></p>\n</div>"
)
FILES = st.lists(BLOCKS, max_size=4).map(lambda blocks: "\n\n".join([*blocks, "[ref]: /r\n[`X`]: /x\n"]))


@seeded
@given(FILES)
def test_only_the_prose_of_a_random_file_changes(source):
    labelled = translated(source, translate_markdown, same)
    assert labelled.replace("[ref][ref]", "[ref]").replace("[Ref][Ref]", "[Ref][]") == source
    before, after = rendered(source), rendered(translated(source, translate_markdown, shout))
    assert after.paths == before.paths
    assert after.words == [word.upper() for word in before.words]


@seeded
@given(FILES, st.sampled_from([backwards, careless, lambda _: "", lambda _: "雨天，路滑。"]))
def test_no_translation_adds_loses_or_breaks_markup(source, translator):
    after = rendered(translated(source, translate_markdown, translator))
    assert Counter(after.paths) == Counter(rendered(source).paths)


@pytest.mark.parametrize(
    "text", ["# a", "- a", "1. a", "> a", "---", "a #", "*a* _b_ `c` [d](e) <b> &amp; ~~f~~ \\. a|b", "+ a"]
)
def test_a_translation_stays_prose(text):
    for form in ("{}", "# {}", "- {}", "| {} |\n|---|"):
        before, after = form.format("x"), translated(form.format("x"), translate_markdown, lambda _: text)
        assert rendered(after).paths == rendered(before).paths and rendered(after).words == text.split()


@pytest.mark.parametrize(
    ("source", "texts"),
    [
        ("> Keep **the\n> lid** on\n> the pot.", ["Keep <g1>the lid</g1> on the pot."]),
        (
            "See ![a cat](c.png) or run `ls`[^1]\n\n[^1]: A note",
            ["a cat", "See <x1/> or run <x2/><x3/>", "A note"],
        ),
        ("- [x] Done\n\n# Top {#top}\n\n> [!NOTE]\n> Care\n\n$$x + y$$\n\n    code", ["Done", "Top", "Care"]),
        ('<div translate="no">\n\nNo *no*\n\n</div>\n\nA <code>b\n\nYes', ["A", "Yes"]),
        ("---\ntitle: Rain\nlayout: page\ndescription: Two\n  lines\n---\n", ["Rain"]),
    ],
)
def test_what_the_translator_is_given(source, texts):
    assert Document(source, translate_markdown).texts == texts


def test_a_title_stays_a_string_and_addresses_and_fields_are_not_escaped():
    source = "---\ntitle: 'Rain'\n---\nSee"
    filled = Document(source, translate_markdown).filled(['a: "b"', "https://a.b/_c~d {{ e | f }}"])
    assert filled == '---\ntitle: "a: \\"b\\""\n---\nhttps://a.b/_c~d {{ e | f }}'
