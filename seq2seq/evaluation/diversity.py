"""How much texts repeat themselves and each other, counted in words."""

from collections.abc import Sequence

from seq2seq.data.text import has_loop, phrases


def repetition(texts: Sequence[str]) -> float:
    """The share of three-word phrases that came earlier in the same text."""
    each = [phrases(text, 3) for text in texts]
    return sum(len(own) - len(set(own)) for own in each) / max(1, sum(map(len, each)))


def loops(texts: Sequence[str]) -> float:
    """The share of texts that hold some three-word phrase three times."""
    return sum(map(has_loop, texts)) / max(1, len(texts))


def distinct(texts: Sequence[str], n: int) -> float:
    """The share of all the texts' n-grams that differ (Li et al. 2016)."""
    ngrams = [ngram for text in texts for ngram in phrases(text, n)]
    return len(set(ngrams)) / max(1, len(ngrams))
