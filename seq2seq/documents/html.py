"""HTML pages and fragments. Prose and a few attributes are rewritten, and all else stays as it is.

page = Document(source, translate_html)
page.filled(model.translate(page.texts), "ur")
"""

import html
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from turbohtml import Token, TokenType, parse_fragment, tokenize

from seq2seq.documents.document import Language, Node, Translate, Writer, has_words

# fmt: off
_INLINE = {
    "a", "abbr", "b", "bdi", "bdo", "big", "br", "cite", "code", "data", "del", "dfn", "em", "font", "i",
    "img", "input", "ins", "kbd", "mark", "nobr", "q", "s", "samp", "small", "span", "strike", "strong",
    "sub", "sup", "time", "tt", "u", "var", "wbr",
}
_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
# fmt: on
_CODE = {"code", "kbd", "math", "pre", "samp", "textarea", "tt", "var"}
_RAW_TEXT = {"iframe", "noembed", "noframes", "plaintext", "script", "style", "xmp"}
# The elements whose end tag may be left out, and the start tags that then end them. Any block ends a <p>.
_ENDED_BY = {
    "li": {"li"},
    "option": {"option", "optgroup"},
    "tr": {"tr", "tbody", "tfoot"},
    **dict.fromkeys(["dd", "dt"], frozenset({"dd", "dt"})),
    **dict.fromkeys(["td", "th"], frozenset({"td", "th", "tr", "tbody", "tfoot"})),
}
_ENDS_PARAGRAPH = re.compile("p|div|h[1-6r]|[oud]l|li|d[dt]|t[dhr]|table|pre|blockquote|section|form|footer")

escape = partial(html.escape, quote=False)


def translate_html(source: str, translate: Translate, language: Language | None = None) -> str:
    """The handler for HTML. `language` gives the outermost elements `lang` and `dir`."""
    return Writer(translate, escape).write(HtmlReader(translate, language).nodes(source))


class HtmlReader:
    """Turns HTML into nodes, with their attributes translated. It may be given a page in several parts."""

    def __init__(self, translate: Translate, language: Language | None = None) -> None:
        self._translate, self._language = translate, language
        self._open = [("", True)]  # each open element, and whether its text is to be translated
        self._counts: Counter[str] = Counter()  # spares a stray end tag a search of them all

    @property
    def translating(self) -> bool:
        return self._open[-1][1]

    def nodes(self, source: str) -> Iterator[Node]:
        tokens = list(tokenize(source))
        lines = [0, *(found.end() for found in re.finditer(r"\r\n?|\n", source))]
        starts = [*(lines[token.line - 1] + token.col for token in tokens), len(source)]
        yield Node("atom", source[: starts[0]])
        for token, (start, end) in zip(tokens, pairwise(starts), strict=True):
            written, name = source[start:end], token.tag or ""
            if token.type == TokenType.TEXT:
                yield from self._text(token.data or "", written)
            elif name == "br":  # it ends a sentence, unless a small letter follows
                yield Node("atom" if source[end : end + 80].lstrip()[:1].islower() else "boundary", written)
            elif token.type == TokenType.START_TAG:
                yield self._start_tag(token, name, written)
            elif token.type == TokenType.END_TAG:
                self.close(name)
                yield Node("close" if name in _INLINE else "boundary", written, name=name)
            else:
                yield Node("atom", written)

    def close(self, name: str) -> None:
        """End an element, and any that were left open inside it."""
        while self._counts[name]:
            last, _ = self._open.pop()
            self._counts[last] -= 1
            if last == name:
                break

    def _text(self, text: str, written: str) -> Iterator[Node]:
        if not self.translating:
            yield Node("atom", written, text)
        elif self._open[-1][0] == "noscript":  # which the tokenizer does not look into
            nested = "<noscript" in written.lower()
            yield Node("atom", written if nested else translate_html(written, self._translate))
        elif self._open[-1][0] != "title" and (cut := re.search("</?[a-zA-Z]", written)):
            yield Node("text", written[: cut.start()], text)
            yield Node("boundary", written[cut.start() :])  # the page breaks off inside a tag
        else:
            yield Node("text", written, text)

    def _start_tag(self, token: Token, name: str, written: str) -> Node:
        while name in _ENDED_BY.get(last := self._open[-1][0], ()) or (
            last == "p" and _ENDS_PARAGRAPH.fullmatch(name)
        ):
            self.close(last)
        attributes = dict(token.attrs or ())
        wish = "no" if "notranslate" in attributes.get("class", "").split() else attributes.get("translate")
        inherited = self.translating and name not in _CODE
        translating = {"no": False, "yes": True, "": True}.get(
            "-" if wish is None else wish.lower(), inherited
        )
        changes = self._translated(name, attributes) if translating else {}
        written = _with_attributes(written, name, changes | self._labels(name, attributes, translating))
        is_empty = name in _VOID or (token.self_closing and name not in _RAW_TEXT)
        if not is_empty:
            self._open.append((name, translating and name not in _RAW_TEXT))
            self._counts[name] += 1
        return Node("boundary" if name not in _INLINE else "atom" if is_empty else "open", written, name=name)

    def _translated(self, name: str, attributes: dict[str, str]) -> dict[str, str]:
        """The new values of the attributes that hold prose."""
        keys = ["alt", "title", "placeholder", "aria-label"]
        if name == "meta" and attributes.get("name", "").lower() == "description":
            keys.append("content")
        # A named button's value is sent to the server.
        if name == "input" and attributes.get("type") in ("submit", "button") and "name" not in attributes:
            keys.append("value")
        texts = {key: " ".join(attributes[key].split()) for key in keys if has_words(attributes.get(key, ""))}
        return {key: new for key, text in texts.items() if (new := self._translate(text)) != text}

    def _labels(self, name: str, attributes: dict[str, str], translating: bool) -> dict[str, str]:
        """The attributes that say what language and encoding the translated page is in."""
        if not self._language:
            return {}
        if name == "meta":
            is_type = attributes.get("http-equiv", "").lower() == "content-type"
            labels = {"charset": "utf-8"} | ({"content": "text/html; charset=utf-8"} if is_type else {})
            return {k: v for k, v in labels.items() if attributes.get(k, v).lower() != v}
        code, direction = self._language.code, "rtl" if self._language.right_to_left else "ltr"
        labels = {"lang": code, "xml:lang": code, "dir": direction}
        is_outermost = len(self._open) == 1 and name not in _INLINE | _VOID | _RAW_TEXT
        wanted = {*attributes, "lang", "dir"} if is_outermost else attributes
        return {key: value for key, value in labels.items() if translating and key in wanted}


def _with_attributes(tag: str, name: str, values: dict[str, str]) -> str:
    """A start tag with these attributes set, and the others as they were written."""
    if not values:
        return tag
    # Unlike a <td>, an <i> parses anywhere. The parser's offsets count CR LF as one character.
    head, rest = tag[: len(name) + 1], "<i" + tag[len(name) + 1 :].replace("\r\n", "\n")
    location = parse_fragment(rest, source_locations=True).children[0].source_location
    spans = location.attrs if location else {}
    written = {key: f'{key}="{html.escape(value)}"' for key, value in values.items()}
    for key in sorted(values.keys() & spans, key=lambda key: -spans[key].start_offset):
        rest = rest[: spans[key].start_offset] + written.pop(key) + rest[spans[key].end_offset :]
    return " ".join([head, *written.values()]) + rest[len("<i") :]
