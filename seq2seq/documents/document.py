"""A document as a list of texts, and how a sentence is kept whole across its inline markup.

A format's handler is a function that rewrites a document, calling `translate` on each text. It knows no
model. In a text, `<g1>…</g1>` stands for an element such as a link and `<x2/>` for markup with no prose in
it, as in XLIFF.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

Translate = Callable[[str], str]

_TAG = re.compile(r"(</?g\d+>|<x\d+/>)")
_DEEPEST = 32  # elements inside one another; deeper ones end the sentence


class Language(NamedTuple):
    code: str
    right_to_left: bool


class Document[T: (str, bytes)]:
    """A document's distinct `texts`, and the document again with a translation in place of each."""

    def __init__(self, source: T, handler: Callable[[T, Translate, Language | None], T]) -> None:
        self._source: T = source
        self._handler: Callable[[T, Translate, Language | None], T] = handler
        found: dict[str, str] = {}
        handler(source, lambda text: found.setdefault(text, text), None)
        self.texts = list(found)

    def filled(self, translations: Iterable[str], language: str | None = None) -> T:
        """The translated document, labelled with `language` if that is given ("" for one with no name).

        A text whose translation is itself, or blank, stays exactly as it was written.
        """
        table = {
            text: " ".join(new.split()) or text for text, new in zip(self.texts, translations, strict=True)
        }
        # The letters show the direction even of a language that no list has.
        directions = Counter(map(unicodedata.bidirectional, untagged("".join(table.values()))))
        label = (
            None
            if language is None
            else Language(language, directions["R"] + directions["AL"] > directions["L"])
        )
        return self._handler(self._source, table.__getitem__, label)


def has_words(text: str) -> bool:
    return any(map(str.isalpha, text))


def untagged(text: str) -> str:
    return " ".join(_TAG.sub("", text).split())


def tags_fit(text: str, translation: str) -> bool:
    """Whether a translation has each tag once, inside the same element, and leaves no element empty."""
    return _nesting(text) == _nesting(translation) and not re.search(r"<g\d+>\s*</g\d+>", translation)


def _nesting(text: str) -> Counter[tuple[str, str]]:
    """Each tag with the element that is open where it stands."""
    found: Counter[tuple[str, str]] = Counter()
    stack = [""]
    for tag in _TAG.findall(text):
        found[tag, stack[-1]] += 1
        if tag.startswith("<g"):
            stack.append(tag)
        elif tag.startswith("</") and len(stack) > 1:
            stack.pop()
    return found


class Node(NamedTuple):
    """A stretch of a document. An atom goes through a sentence unchanged, and a boundary ends a sentence."""

    kind: Literal["text", "atom", "open", "close", "boundary"]
    source: str
    text: str = ""
    """What a reader sees of it."""
    name: str = ""
    """The element that it opens or closes, as HTML calls it."""
    children: Sequence["Node"] = ()
    """Once an opening is paired, all that follows it up to and with its closing."""

    def written(self) -> str:
        return self.source + "".join(child.written() for child in self.children)

    def is_visible(self) -> bool:
        return bool(self.text.strip()) or any(child.is_visible() for child in self.children)

    def has_prose(self) -> bool:
        return has_words(self.text) if self.kind == "text" else any(c.has_prose() for c in self.children)


class Writer(NamedTuple):
    """Writes a document's nodes with their prose translated."""

    translate: Translate
    escape: Callable[[str], str]
    """From prose to the format's way of writing it."""
    same_markup: Callable[[str, str], bool] = lambda before, after: True
    """For a format in which the meaning of markup depends on the characters around it."""

    def write(self, nodes: Iterable[Node]) -> str:
        """Pair each opening with its closing, and translate from each boundary to the next."""
        written = []
        stack = [[Node("boundary", "")]]  # each level is an opening and what has come since
        for node in [*nodes, Node("boundary", "")]:
            if node.kind in ("text", "atom"):
                stack[-1].append(node)
            elif node.kind == "open" and len(stack) < _DEEPEST:
                stack.append([node])
            elif node.kind == "close" and len(stack) > 1 and stack[-1][0].name == node.name:
                opening, *children = stack.pop()
                stack[-1].append(opening._replace(children=[*children, node]))
            else:  # a tag with no partner cannot move, so it is a boundary too
                written += [first.source + self._passage(rest) for first, *rest in stack]
                stack = [[node]]
        return "".join(written) + stack[0][0].source

    def _passage(self, nodes: Sequence[Node]) -> str:
        """The nodes between two boundaries. As little markup as possible is shown to the translator."""
        prose = [node for node in nodes if node.has_prose()]
        # One element around everything, or a menu of links, is no sentence.
        if all(node.children and (len(prose) == 1 or node.name == "a") for node in prose):
            return "".join(map(self._element, nodes))
        visible = [i for i, node in enumerate(nodes) if node.is_visible()]
        start, end = visible[0], visible[-1] + 1
        return _written(nodes[:start]) + self._sentences(nodes[start:end]) + _written(nodes[end:])

    def _element(self, node: Node) -> str:
        if not node.has_prose():
            return node.written()
        return node.source + self._passage(node.children[:-1]) + node.children[-1].source

    def _sentences(self, nodes: Sequence[Node]) -> str:
        """Translate nodes as one text, and put the markup where the translation has its tags."""
        markup: dict[str, str] = {}
        spaced, source = "".join(self._tagged(nodes, markup)), _written(nodes)
        text = _spaces_outside(" ".join(spaced.split()))
        translation = self.translate(text)
        if translation == text:
            return source
        bare = re.sub(r"</?g\d+>", "", spaced)
        before, after = bare[: -len(bare.lstrip())], bare[len(bare.rstrip()) :]  # the white space around it
        for attempt in _attempts(text, translation):
            parts = _TAG.split(before + _spaces_outside(attempt) + after)
            written = "".join(markup[part] if i % 2 else self.escape(part) for i, part in enumerate(parts))
            if self.same_markup(source, written):
                return written
        return source

    def _tagged(self, nodes: Sequence[Node], markup: dict[str, str]) -> Iterator[str]:
        """The nodes as prose and tags. `markup` gets what each tag stands for."""

        def tag(form: str, source: str) -> str:
            markup[name := form.format(len(markup) + 1)] = source
            return name

        for is_text, group in groupby(nodes, lambda node: node.kind == "text"):
            if is_text:  # where the prose itself says <g1>, that is an atom
                prose = "".join(node.text for node in group)
                yield _TAG.sub(lambda found: tag("<x{}/>", self.escape(found[0])), prose)
                continue
            for node in group:
                if node.has_prose():
                    yield (opening := tag("<g{}>", node.source))
                    yield from self._tagged(node.children[:-1], markup)
                    yield tag(opening.replace("<", "</"), node.children[-1].source)
                else:
                    yield tag("<x{}/>", node.written())


def _written(nodes: Iterable[Node]) -> str:
    return "".join(node.written() for node in nodes)


def _spaces_outside(text: str) -> str:
    """The text with no space just inside an element, where it would be underlined or undo Markdown's *."""
    text = re.sub(r"(?:<g\d+> *)+", lambda tags: " " * (" " in tags[0]) + tags[0].replace(" ", ""), text)
    text = re.sub(r"(?: ?</g\d+> ?)+", lambda tags: tags[0].replace(" ", "") + " " * (" " in tags[0]), text)
    return " ".join(text.split())


def _attempts(text: str, translation: str) -> Iterator[str]:
    """Ways to place a text's tags in its translation, the best first."""
    fits = untagged(translation) and tags_fit(text, translation)
    for placed in [translation] * bool(fits) + [_tags_by_position(untagged(translation), text)]:
        yield placed
        yield _TAG.sub(r" \1 ", placed)


def _tags_by_position(translation: str, text: str) -> str:
    """A translation with the text's tags, each as far into it as it was into the text."""
    parts = _TAG.split(text)
    places = [i for i in range(0, len(parts), 2) if has_words(parts[i])]
    words = re.findall(r"\S+ ?", translation)
    if len(words) < len(places):  # as in a script with no spaces
        words = re.findall(r"\S ?", translation)
    if len(words) < len(places):
        return text
    total, seen, start = sum(len(parts[i]) for i in places), 0, 0
    filled = [part if i % 2 else " " * (" " in part) for i, part in enumerate(parts)]
    for rank, i in enumerate(places, 1):
        seen += len(parts[i])
        # Every place gets a word, so that no link is left with nothing to click.
        end = min(max(round(len(words) * seen / total), start + 1), len(words) - len(places) + rank)
        filled[i], start = " " * parts[i].startswith(" ") + "".join(words[start:end]), end
    return "".join(filled)
