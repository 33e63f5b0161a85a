"""Where sentences end."""

import sentencex

_WINDOW = 10_000
"""The characters that are split at once: sentencex takes quadratic time over quotation marks."""


def split_sentences(text: str, language: str | None) -> list[str]:
    """A text's sentences, without the spaces around them. An unknown language is split like English."""
    found, start = [], 0
    while len(text) - start > _WINDOW:
        window = text[start : start + _WINDOW]
        *whole, last = _split(window, language) or [""]
        # The last sentence may go on, so the next window begins with it, unless it fills this one.
        end = window.rindex(last) if whole else len(window.rsplit(" ", 1)[0]) or _WINDOW
        found += whole or _split(window[:end], language)
        start += end
    return found + _split(text[start:], language)


def _split(text: str, language: str | None) -> list[str]:
    return [sentence for part in sentencex.segment(language or "en", text) if (sentence := part.strip())]
