"""Runs of words, and the loops that they give away."""

from collections import Counter


def phrases(text: str, words: int) -> list[tuple[str, ...]]:
    split = text.split()
    return [tuple(split[i : i + words]) for i in range(len(split) - words + 1)]


def has_loop(text: str) -> bool:
    """Whether some three-word phrase comes three times."""
    return max(Counter(phrases(text, 3)).values(), default=0) >= 3
