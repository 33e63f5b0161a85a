"""Tables for TensorBoard's text tab.

It reads Markdown, but leaves a block of HTML as it is, less its attributes. So Unicode sets the direction.
"""

import html
from collections.abc import Iterable, Sequence

import regex

_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_LEFT_TO_RIGHT = regex.compile(r"\p{Bidi_Class=L}")


def runs_right_to_left(text: str) -> bool:
    """By most letters and not the first, as an Urdu sentence may begin with an English name."""
    return len(_RIGHT_TO_LEFT.findall(text)) > len(_LEFT_TO_RIGHT.findall(text))


def directed(text: str) -> str:
    """The text, marked to run in its own direction whatever surrounds it."""
    return f"\N{RIGHT-TO-LEFT ISOLATE}{text}\N{POP DIRECTIONAL ISOLATE}" if runs_right_to_left(text) else text


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = "".join(_row("td", row) for row in rows)
    return f"<table><thead>{_row('th', head)}</thead><tbody>{body}</tbody></table>"


def _row(tag: str, cells: Sequence[str]) -> str:
    # On one line, since Markdown finds fenced code even inside HTML.
    texts = (html.escape(directed(" ".join(cell.split()))) for cell in cells)
    return f"<tr>{''.join(f'<{tag}>{text}</{tag}>' for text in texts)}</tr>"
