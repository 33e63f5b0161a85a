"""HTML, checked with another parser than the one that the handler uses."""

from collections import Counter
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seq2seq.documents.document import Document
from seq2seq.documents.html import translate_html
from tests.documents.translators import backwards, careless, same, seeded, shout, translated


class Parsed(HTMLParser):
    """A well-formed page's text, and the path to each of its elements and comments."""

    def __init__(self, page):
        super().__init__()
        self.stack, self.paths, self.text = [], [], ""
        self.feed(page)
        self.close()
        self.words = self.text.split()
        assert not self.stack

    def handle_starttag(self, tag, attrs):
        self.stack.append((tag, *(key if key in ("alt", "title") else (key, v) for key, v in attrs)))
        self.paths.append(tuple(self.stack))
        if tag in ("br", "hr", "img"):
            self.stack.pop()

    def handle_endtag(self, tag):
        assert self.stack.pop()[0] == tag

    def handle_comment(self, data):
        self.paths.append((*self.stack, data))

    def handle_data(self, data):
        self.text += data


def inside(*elements):
    def wrap(children):
        contents = st.lists(children, max_size=5).map("".join)
        return st.builds(
            lambda tag, text: f"<{tag}>{text}</{tag.split()[0]}>", st.sampled_from(elements), contents
        )

    return wrap


LEAVES = [
    "rain",
    "Wet roads.",
    " ",
    " ",
    "\r\n  ",
    "&amp;",
    " &lt;g1&gt;",
    "&nbsp;",
    "é😀",
    "12",
    " 1 < 2",
    "<br>",
]
LEAVES += ["<img src='a.png' alt=\"a &quot;b&quot;\">", "<!-- <p> -->", "<code>X</code>"]
INLINE = st.recursive(st.sampled_from(LEAVES), inside("b", "a href='?a&amp;b'", "span\r\ntitle=tip id=x"))
PAGES = st.recursive(inside("p", "h1")(INLINE) | INLINE, inside("div", "section class=a"), max_leaves=8)


@seeded
@given(PAGES)
def test_only_the_prose_of_a_random_page_changes(page):
    assert translated(page, translate_html, same) == page
    before, after = Parsed(page), Parsed(translated(page, translate_html, shout))
    assert after.paths == before.paths
    assert after.words == [word.upper().replace("<G1>", "<g1>") for word in before.words]


@seeded
@given(PAGES, st.sampled_from([backwards, careless, lambda _: "", lambda _: "雨天路滑"]))
def test_no_translation_loses_or_breaks_markup(page, translator):
    assert Counter(Parsed(translated(page, translate_html, translator)).paths) == Counter(Parsed(page).paths)


@seeded
@given(
    st.lists(st.sampled_from([*"<>/=\"' \r\0a&", "<b", "</b>", "<!--", "<![", " alt=b ", "<script>", "<p>"]))
)
def test_any_rubbish_comes_back(bits):
    page = "".join(bits)
    assert translated(page, translate_html, same) == page
    assert translated(page, translate_html, shout, "ur").count("<b") == page.count("<b")


@pytest.mark.parametrize(
    ("page", "texts"),
    [
        ("<p>Keep <b>the\n  <i>lid</i></b> on.</p>", ["Keep <g1>the <g2>lid</g2></g1> on."]),
        ("<span>Keep </span><span>dry</span>", ["<g1>Keep</g1> <g3>dry</g3>"]),
        ("<li> <img src=a> <a href=b><b>Home</b></a> | <a href=c>Help</a>", ["Home", "Help"]),
        ("<i class=icon></i> Run <code>make all</code>", ["Run <x1/>"]),
        ("Ask <span translate=NO>Big <b>Co</b></span> now", ["Ask <x1/> now"]),
        ("<div class='a notranslate' title=no>no <p translate=yes>yes</div>", ["yes"]),
        ("<ul><li translate=no>no<li>yes</ul><p translate=no>no<p>too", ["yes", "too"]),
        ("<table><tr translate=no><td>no<tr><td>yes</table>", ["yes"]),
        ("Mill Road<br>Leeds is cold<br>and wet", ["Mill Road", "Leeds is cold<x1/>and wet"]),
        ("<title>a <b> c</title><style>p {}</style><pre>no</pre><textarea>no</textarea>", ["a <b> c"]),
        ("<noscript><p>Turn it on</p></noscript>", ["Turn it on"]),
        ("<meta name=description content=About><input type=submit value=Go>", ["About", "Go"]),
        ("<pre-view>a<!-- b", ["a"]),
        ("a<script>b", ["a"]),
        ("a<b title='c", ["a"]),
        (f"a&#{'9' * 4400};", ["a\ufffd"]),
        ("<b>" * 5000 + "deep" + "</b>" * 5000, ["deep"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_the_translator_is_given(page, texts):
    assert Document(page, translate_html).texts == texts


def test_markup_goes_where_the_translation_has_its_tags():
    page = Document("<p>Read <a href=/g title=Guide>this</a> &lt;now&gt;\n</p>", translate_html)
    filled = page.filled(['"A" & B', "<script> <g1> that </g1> & more"])
    assert filled == '<p>&lt;script&gt; <a href=/g title="&quot;A&quot; &amp; B">that</a> &amp; more\n</p>'


def test_a_link_keeps_some_words_when_its_tags_are_lost():
    page = Document("Read <a href=/g>this</a> now", translate_html)
    for spoiled in ("one two three", "<g1></g1>one two three", "</g1>one<g1> two three"):
        assert page.filled([spoiled]) == "one <a href=/g>two</a> three"


def test_a_page_is_labelled_with_its_language_direction_and_encoding():
    page = "<html lang=en><meta charset=cp1252><body dir=ltr>Rain<p lang=en translate=no>Co"
    assert translated(page, translate_html, lambda _: "بارش", "ur") == (
        '<html dir="rtl" lang="ur"><meta charset="utf-8"><body dir="rtl">بارش<p lang=en translate=no>Co'
    )
    assert translated("<p>Rain", translate_html, lambda _: "Regen", "de") == '<p lang="de" dir="ltr">Regen'
