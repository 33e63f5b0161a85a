"""How much texts repeat themselves and each other, counted in words."""

from collections import Counter
from collections.abc import Sequence


def _ngrams(text: str, n: int) -> list[tuple[str, ...]]:
    words = text.split()
    return [tuple(words[i : i + n]) for i in range(len(words) - n + 1)]


def repetition(texts: Sequence[str]) -> float:
    """The share of three-word phrases that came earlier in the same text."""
    phrases = [_ngrams(text, 3) for text in texts]
    return sum(len(own) - len(set(own)) for own in phrases) / max(1, sum(map(len, phrases)))


def loops(texts: Sequence[str]) -> float:
    """The share of texts that hold some three-word phrase three times."""
    return sum(max(Counter(_ngrams(text, 3)).values(), default=0) >= 3 for text in texts) / max(1, len(texts))


def distinct(texts: Sequence[str], n: int) -> float:
    """The share of all the texts' n-grams that differ (Li et al. 2016)."""
    ngrams = [ngram for text in texts for ngram in _ngrams(text, n)]
    return len(set(ngrams)) / max(1, len(ngrams))
