"""CommonMark with GitHub's additions. The parser says where the prose is, and only that is rewritten."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from pyromark import Options, events_with_range

from seq2seq.documents.document import Language, Node, Translate, Writer, has_words
from seq2seq.documents.html import HtmlReader
from seq2seq.documents.html import escape as escape_html

_OPTIONS = (
    Options.ENABLE_FOOTNOTES
    | Options.ENABLE_GFM
    | Options.ENABLE_HEADING_ATTRIBUTES
    | Options.ENABLE_MATH
    | Options.ENABLE_PLUSES_DELIMITED_METADATA_BLOCKS
    | Options.ENABLE_STRIKETHROUGH
    | Options.ENABLE_TABLES
    | Options.ENABLE_TASKLISTS
    | Options.ENABLE_YAML_STYLE_METADATA_BLOCKS
)
_INLINE = {"Emphasis": "em", "Strong": "strong", "Strikethrough": "del", "Link": "a", "Image": "img"}
_ATOMS = {"Code", "InlineMath", "DisplayMath", "FootnoteReference", "Autolink"}
_OPAQUE = {"Autolink", "CodeBlock", "HtmlBlock", "MetadataBlock"}  # what is inside them is not Markdown

_SPECIAL = re.compile(
    r"(?P<kept>https?://[^\s|*`<\[\]\\]+|\{[{%][^{}]{0,200}[%}]\})"  # an address, or a site generator's field
    r"|[\\*`\[\]|~]|\$(?!\d)|<(?=\S)|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|(?<!\S)#(?=#*(?!\S))"
)
_STARTS_BLOCK = re.compile(r"^( ?\d{1,9}(?=[.)](?!\S))| ?(?=>|[-+=]+(?!\S)))")
_FRONT_MATTER_PROSE = re.compile(
    r"""^((?:title|description): +)(["']?)(\w[^"#\\\n]*)\2\r?$(?!\n[ \t])""", re.M
)


class _Event(NamedTuple):
    kind: str
    role: str
    """Start or End for an inline element that holds others, and otherwise empty."""
    value: Any
    start: int
    """In bytes. An event lasts until the next one starts."""


def translate_markdown(source: str, translate: Translate, language: Language | None = None) -> str:
    """The handler for Markdown. A translated paragraph is written on one line."""
    data, html, writer = source.encode(), HtmlReader(translate), Writer(translate, _escape, _same_markup)
    nodes: list[Node] = []
    openings: list[tuple[int, Any]] = []  # of each open inline element: its place in `nodes`, and its details
    inline_html: list[Node] = []
    for (kind, role, value, start), following in pairwise([*_events(data), _Event("", "", None, len(data))]):
        written = data[start : following.start].decode()
        if kind in ("Text", "SoftBreak"):
            nodes.append(Node("text" if html.translating else "atom", written, value or " "))
        elif kind in _ATOMS:
            nodes.append(Node("atom", written, written))
        elif kind == "InlineHtml":
            inline_html += (tags := list(html.nodes(written)))
            nodes += [tag for tag in tags if tag.source]
        elif kind in _INLINE and role == "Start":
            openings.append((len(nodes), value))
            nodes.append(Node("open", written, name=_INLINE[kind]))
        elif kind in _INLINE:
            first, link = openings.pop()
            if link and any(node.has_prose() for node in nodes[first:]):
                written = _link_end(written, link, translate)
            nodes.append(Node("close", written, name=_INLINE[kind]))
            if kind == "Image":  # its description is no part of the sentence around it
                nodes[first:] = [Node("atom", writer.write(nodes[first:]))]
        else:
            while inline_html:  # a <code> that is never closed ends with its paragraph
                if (tag := inline_html.pop()).kind == "open":
                    html.close(tag.name)
            if kind == "HtmlBlock" and not re.search(r"\n\s*>", written.rstrip("> \n")):  # not in a quote
                written = Writer(translate, escape_html).write(html.nodes(written))
            elif kind == "MetadataBlock":
                written = _front_matter(written, translate)
            nodes.append(Node("boundary", written))
    return writer.write(nodes)


def _events(data: bytes) -> Iterator[_Event]:
    """The parser's events in a row. What lies between two runs of prose, such as `> ` or `|`, is a Gap."""
    yield _Event("Gap", "", None, done := 0)
    events = iter(events_with_range(data.decode(), options=_OPTIONS))
    for event, span in events:
        kind, value = _named(event)
        role, (kind, value) = (kind, _named(value)) if kind in ("Start", "End") else ("", (kind, value))
        start, end = span["start"], span["end"]
        if kind == "Link" and value and value["link_type"] in ("Autolink", "Email"):
            kind = "Autolink"
        if kind in _OPAQUE:
            next(inner for inner, _ in events if _named(inner)[0] == "End")
        if kind in _INLINE and role == "Start":
            yield _Event(kind, role, value, done := start)
        elif kind in _INLINE:
            yield _Event(kind, role, value, done)
            done = end + 2 * data.startswith(b"][]", end - 1)  # the parser leaves the [] out of [label][]
        elif kind in ("Text", "SoftBreak", "InlineHtml", *_ATOMS):
            is_escaped = kind == "Text" and data.endswith(b"\\", done, start)
            yield _Event(kind, "", value, start - is_escaped)
            done = end
        else:
            yield _Event("Gap", "", None, done)
            if kind in _OPAQUE:
                yield _Event(kind, "", None, start)
                yield _Event("Gap", "", None, done := end)


def _named(event: Any) -> tuple[str, Any]:
    """An event is a name, or a dictionary from its name to its details."""
    return (event, None) if isinstance(event, str) else next(iter(event.items()))


def _link_end(written: str, link: dict[str, str], translate: Translate) -> str:
    """What follows a link's text. Where that text is also the label of its address, the label is added."""
    if link["link_type"] in ("Shortcut", "Collapsed"):
        return f"][{link['id']}]" + written[1:].removeprefix("[]")
    title = link["title"]
    if has_words(title) and f'"{title}")' in written and (translation := translate(title)) != title:
        return written.replace(f'"{title}")', '"' + re.sub(r'["\\&|]', r"\\\g<0>", translation) + '")')
    return written


def _front_matter(written: str, translate: Translate) -> str:
    """With the title and description translated, where they are one simple line of YAML."""

    def translated(field: re.Match[str]) -> str:
        key, quote, text = field[1], field[2], field[3].strip()
        if not has_words(text) or (quote and quote in text) or (translation := translate(text)) == text:
            return field[0]
        return key + json.dumps(translation, ensure_ascii=False)  # which YAML reads as a string

    return _FRONT_MATTER_PROSE.sub(translated, written)


def _escape(text: str) -> str:
    text = _SPECIAL.sub(lambda found: found["kept"] or f"\\{found[0]}", text)
    return _STARTS_BLOCK.sub(r"\1\\", text)


def _same_markup(before: str, after: str) -> bool:
    """Whether two passages have the same inline elements. A * counts only beside the right characters."""

    def elements(passage: str) -> Counter[str]:
        kinds = (event.kind for event in _events(re.sub(r"\n[\s>]*", " ", passage).strip().encode()))
        return Counter(kind for kind in kinds if kind in {*_INLINE, *_ATOMS, "InlineHtml"})

    # A passage lacks the definitions of its references, so the parser cannot see one become an image.
    return elements(before) == elements(after) and after.count("![") <= before.count("![")
