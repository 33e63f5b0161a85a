"""Where sentences end."""

import sentencex


def split_sentences(text: str, language: str | None) -> list[str]:
    """A text's sentences, without the spaces around them. An unknown language is split like English."""
    return [sentence for part in sentencex.segment(language or "en", text) if (sentence := part.strip())]
