"""Reads translation memories as sentence pairs: TMX, XLIFF 1.2 and 2, and gettext's PO. All are streamed."""

import gettext
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from seq2seq.data.config import CorpusConfig
from seq2seq.data.lines import one_line, open_bytes, read_lines, suffix_of
from seq2seq.data.text import language_code
from seq2seq.errors import UserError, require

MEMORY_SUFFIXES = ("tmx", "xlf", "xliff", "po", "pot")

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_PO_BLOCK = 200  # lines that are parsed at once
_PO_STRING = re.compile(r'(msg\S+\s+)?"([^"\\]|\\.)*+"\s*')


class Unit(NamedTuple):
    """A text and its translations."""

    line: int
    texts: list[tuple[str, Any]]
    """Language tags with strings or XML elements, the source first. An unknown language's tag is empty."""
    unfinished: str | None = None
    """The reason to leave it out, if there is one."""


class Memory:
    """One direction of a translation memory: the file's own, or the one that the flags name."""

    def __init__(self, path: str, config: CorpusConfig) -> None:
        self._path, self._config = path, config
        self.left_out: dict[str, list[int]] = {}
        """For each reason, the lines of the entries that `rows` has passed over."""
        is_po = suffix_of(path) in ("po", "pot")  # whose entries all have the same languages
        units = islice(self._units(), 1 if is_po else None)
        tags = list(dict.fromkeys(tuple(tag for tag, _ in unit.texts) for unit in units if unit.texts[1:]))
        require(tags, f"{path} has no entries in two languages. Check that it is what its suffix says.")
        flags = [_tag(config.source_lang), _tag(config.target_lang)]
        self._language_of = _group_variants(tags, flags)
        self._pair = self._choose(tags, flags)
        self.languages = tuple(_base(language) or None for language in self._pair)

    def __str__(self) -> str:
        return " to ".join(language or "an unnamed language" for language in self._pair)

    def rows(self) -> Iterator[tuple[int, str, str]]:
        """The line, source and target of each finished entry."""
        for line, texts, unfinished in self._units():
            numbers: dict[object, int] = {}
            sides, rest = [], list(texts)
            for language in self._pair:
                if found := next((text for text in rest if self._language_of[text[0]] == language), None):
                    rest.remove(found)
                    sides.append(one_line(_plain_text(found[1], numbers)).strip())
            if len(sides) == 2 and all(sides) and not unfinished:
                yield line, sides[0], sides[1]
            else:
                self.left_out.setdefault(unfinished or "untranslated", []).append(line)

    def _units(self) -> Iterator[Unit]:
        if suffix_of(self._path) in ("po", "pot"):
            return _po_units(self._path, self._config)
        return _tmx_units(self._path) if suffix_of(self._path) == "tmx" else _xliff_units(self._path)

    def _choose(self, tags: list[tuple[str, ...]], flags: list[str]) -> tuple[str, str]:
        """The source and target languages. A flag that the file does not know names its unnamed side."""
        languages = list(dict.fromkeys(self._language_of.values()))
        listed = f"{self._path} has the languages {', '.join(name or '(unnamed)' for name in languages[:40])}"
        asked: list[str | None] = []
        for flag in flags:
            matches = [name for name in (flag, _base(flag), "") if flag and name in languages]
            require(matches or not flag, f"{listed}, and not {flag}. Check --source-lang and --target-lang.")
            asked.append(matches[0] if matches else None)
        source, target = asked
        rest = [name for name in languages if name not in asked] or languages
        originals = {self._language_of[unit[0]] for unit in tags} - {target}
        if source is None and (len(languages) <= 2 or len(originals) == 1):
            source = rest[0] if len(languages) <= 2 else originals.pop()
        if target is None and len(languages) <= 2:
            target = rest[-1]
        if source is None or target is None:
            raise UserError(f"{listed}. Choose two with --source-lang and --target-lang.")
        return source, target


def _tag(name: str | None) -> str:
    return (name or "").strip().lower().replace("_", "-")


@cache
def _base(tag: str) -> str:
    """The language of a tag, without its region or script: pt for pt-br."""
    return language_code(re.split("[-@.]", tag)[0]) or ""


def _group_variants(units: list[tuple[str, ...]], flags: list[str]) -> dict[str, str]:
    """Each tag's language. en-gb and en-us are both en, unless a unit has both or a flag asks for one."""
    tags = dict.fromkeys(tag for unit in units for tag in unit)
    apart = {_base(flag) for flag in flags if "-" in flag and flag in tags}
    for unit in units:
        apart |= {base for base, count in Counter(map(_base, set(unit))).items() if count > 1}
    return {tag: tag if _base(tag) in apart else _base(tag) for tag in tags}


def _elements(path: str, *names: str) -> Iterator[Any]:
    """The elements with these names, in any namespace. Each is forgotten when the next is asked for.

    No DTD or other file is loaded, and no entity is expanded.
    """
    from lxml import etree

    with open_bytes(path, etree.XMLSyntaxError) as stream:
        events = etree.iterparse(
            stream,
            tag=[f"{{*}}{name}" for name in names],
            resolve_entities=False,
            load_dtd=False,
            no_network=True,
            remove_comments=True,
            remove_pis=True,
        )
        for count, (_, element) in enumerate(events):
            if not count and (dtd := element.getroottree().docinfo.internalDTD) is not None:
                require(
                    not dtd.entities(),
                    f"{path} defines XML entities, which are never expanded. Save it without its <!DOCTYPE>.",
                )
            yield element
            for node in (element, *element.iterancestors())[:-1]:
                while (earlier := node.getprevious()) is not None:
                    node.getparent().remove(earlier)


def _inherited(element: Any, *attributes: str) -> str | None:
    """The nearest value of any of the attributes, on the element or around it."""
    for node in (element, *element.iterancestors()):
        for attribute in attributes:
            if value := node.get(attribute):
                return value
    return None


def _tmx_units(path: str) -> Iterator[Unit]:
    original = ""
    for element in _elements(path, "header", "tu"):
        if element.tag.endswith("header"):
            original = _tag(element.get("srclang")).replace("*all*", "en")  # as in a table
            continue
        texts = [
            (_tag(variant.get(_XML_LANG) or variant.get("lang")), variant.find("{*}seg"))
            for variant in element.iterchildren("{*}tuv")
        ]
        texts.sort(key=lambda text: (text[0] != original, _base(text[0]) != _base(original)))
        yield Unit(element.sourceline, texts)


def _xliff_units(path: str) -> Iterator[Unit]:
    """Version 1.2 has <trans-unit> where version 2 has <segment>."""
    for element in _elements(path, "trans-unit", "segment"):
        source, target = element.find("{*}source"), element.find("{*}target")
        own = {} if target is None else target.attrib
        source_lang = _tag(_inherited(element, "source-language", "srcLang"))
        target_lang = _tag(_inherited(element, "target-language", "trgLang") or own.get(_XML_LANG))
        state = own.get("state") or element.get("state") or ""
        unfinished = None
        if _inherited(element, "translate") == "no":
            unfinished = "not to be translated"
        elif state in ("new", "initial", "needs-translation"):
            unfinished = "untranslated"
        elif state.startswith("needs-"):
            unfinished = "in need of review"
        # In version 1.2, a paragraph's sentences may be marked on both sides.
        sources, targets = (
            {mark.get("mid"): mark for mark in element.iterfind(f"{{*}}{side}//{{*}}mrk[@mtype='seg']")}
            for side in ("seg-source", "target")
        )
        sentences = [(sources[key], targets.get(key)) for key in sources if targets]
        for left, right in sentences or [(source, target)]:
            yield Unit(element.sourceline, [(source_lang, left), (target_lang, right)], unfinished)


def _plain_text(segment: Any, numbers: dict[object, int]) -> str:
    """A segment's text, with its inline codes as <g1>, </g1> and <x2/>.

    `numbers` is shared by the two sides of a pair, so that a code has the same number on both.
    """
    if segment is None or isinstance(segment, str):
        return segment or ""
    unnamed: Counter[object] = Counter()
    opened: dict[str | None, int] = {}

    def number(kind: str, code: Any) -> int:
        key = code.get("x") or code.get("id") or code.get("i")
        if not key:  # then it is known by its native code, and by its place among its like
            like = kind, code.text if kind == "x" else None
            unnamed[like] += 1
            key = like, unnamed[like]
        return numbers.setdefault((kind, key), len(numbers) + 1)

    def content(element: Any) -> str:
        return (element.text or "") + "".join(written(child) + (child.tail or "") for child in element)

    def written(code: Any) -> str:
        if not isinstance(code.tag, str):  # a reference to an entity, such as &nbsp;, stays as it is
            return code.text
        name = code.tag.rpartition("}")[2]
        link = code.get("i") or code.get("rid") or code.get("startRef") or code.get("id")
        if name in ("g", "pc", "hi"):
            n = number("g", code)
            return f"<g{n}>{content(code)}</g{n}>"
        if name in ("bpt", "bx", "sc") and code.get("isolated") != "yes":
            opened[link] = number("g", code)
            return f"<g{opened[link]}>"
        if name in ("ept", "ex", "ec") and opened and code.get("isolated") != "yes":
            return f"</g{opened.pop(link) if link in opened else opened.popitem()[1]}>"
        if name in ("x", "ph", "it", "ut", "sc", "ept", "ex", "ec"):
            return f"<x{number('x', code)}/>"
        return content(code)  # an annotation, such as <mrk>

    return content(segment)


def _po_units(path: str, config: CorpusConfig) -> Iterator[Unit]:
    header: dict[str, str] = {}
    for offset, block in _po_blocks(path, config.encoding):
        header = header or block.metadata
        target_lang = _tag(header.get("Language"))
        # A catalogue seldom names its source language, which by gettext's custom is English.
        is_reversed = target_lang and _base(_tag(config.source_lang)) == _base(target_lang)
        flagged = config.target_lang if is_reversed else config.source_lang
        source_lang = _tag(header.get("X-Source-Language") or flagged or "en")
        one, many = _plural_forms(path, header.get("Plural-Forms", ""))
        for entry in block:
            pairs = [(entry.msgid, entry.msgstr)]
            if forms := entry.msgstr_plural:
                pairs = [(entry.msgid, forms.get(one))] if one != many and len(forms) > 1 else []
                pairs.append((entry.msgid_plural, forms.get(many if len(forms) > 1 else 0)))
            unfinished = "obsolete" if entry.obsolete else "fuzzy" if entry.fuzzy else None
            for source, target in pairs:
                line = offset + max(entry.linenum, 1)
                yield Unit(line, [(source_lang, source), (target_lang, target)], unfinished)


def _plural_forms(path: str, rule: str) -> tuple[int, int]:
    """Which forms translate the singular and the plural: those for 1 and 5. The form for 2 may be a dual."""
    expression = re.search("plural *=([^;A-Z]+)", rule)  # a template says plural=EXPRESSION
    try:
        form_of = gettext.c2py(expression[1].strip() if expression else "n != 1")
        return form_of(1), form_of(5)
    except (ValueError, ArithmeticError):
        raise UserError(
            f"The Plural-Forms of {path} is not a valid rule. Mend that line of its header."
        ) from None


def _po_blocks(path: str, encoding: str) -> Iterator[tuple[int, Any]]:
    """Parsed runs of whole entries, each with the number of lines before it. polib itself cannot stream."""
    import polib

    def parsed(lines: list[str]) -> Any:
        try:
            return polib.pofile("\n".join(lines) + "\n", encoding="utf-8")
        except OSError as error:
            line = offset + int(re.findall(r"line (\d+)", str(error))[0])
            raise UserError(f"{path}, line {line} is not valid PO. Check it with: msgfmt -c") from None

    if encoding == "utf-8":  # the default gives way to the charset that the header declares
        with open_bytes(path) as stream:
            encoding = polib.detect_encoding(stream.read(65536).decode("latin-1") + "\n")
    lines: list[str] = []
    offset, in_translation = 0, False
    for number, line in enumerate(read_lines(path, encoding), 1):
        start = line.removeprefix("#~").lstrip()
        # polib would take a string's last letter for its closing quote.
        if start.startswith(("msg", '"')) and not _PO_STRING.fullmatch(start):
            raise UserError(f"{path}, line {number} is not one string in quotes. Is the file cut short?")
        if start and not start.startswith('"'):
            was_in_translation, in_translation = in_translation, start.startswith("msgstr")
            if was_in_translation and not in_translation and len(lines) >= _PO_BLOCK:
                yield offset, parsed(lines)
                offset, lines = offset + len(lines), []
        lines.append(line)
    yield offset, parsed(lines)
