"""Takes the text out of a document, and puts its translation back in the same places."""

import html
import re
from collections.abc import Callable, Iterable

_LINE_BREAK = re.compile(r"[\r\n]+")
_MARKUP = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style|code|pre)(?=[\s>]).*?(?:</\1\s*>|\Z)"  # unclosed, they run to the end
    r"|<[/!?]?[a-z](?:\"[^\"]*\"|'[^']*'|[^<>\"'])*>",
    re.DOTALL | re.IGNORECASE,
)
_LONG_REFERENCE = re.compile(r"&#[0-9]{100,};?")  # html.unescape raises on thousands of digits


class Layout:
    """Line breaks and indents stay, or under `is_html` tags, comments and code. `texts` lie between."""

    def __init__(
        self, document: str, is_html: bool = False, stays: Callable[[str], bool] = lambda _: False
    ) -> None:
        """`stays` picks out text that needs no translation."""
        self.is_html, self._stays = is_html, stays
        self.texts: list[str] = []
        self._kept = [""]  # what comes before each text, and after the last
        start = 0
        for mark in (_MARKUP if is_html else _LINE_BREAK).finditer(document):
            self._add(document[start : mark.start()])
            self._kept[-1] += mark[0]
            start = mark.end()
        self._add(document[start:])

    def _add(self, run: str) -> None:
        text = html.unescape(_LONG_REFERENCE.sub("\ufffd", run)) if self.is_html else run
        if not text.strip() or self._stays(text):
            self._kept[-1] += run
            return
        self._kept[-1] += text[: len(text) - len(text.lstrip())]
        self._kept.append(text[len(text.rstrip()) :])
        self.texts.append(text.strip())

    def filled(self, texts: Iterable[str]) -> str:
        escaped = [html.escape(text, quote=False) if self.is_html else text for text in texts]
        return "".join(kept + text for kept, text in zip(self._kept, [*escaped, ""], strict=True))
