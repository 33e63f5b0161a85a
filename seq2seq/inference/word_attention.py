"""Groups a sentence's tokens into words."""

from collections.abc import Sequence
from itertools import pairwise

from seq2seq.data.tokenizer import Tokenizer


def words_of(tokenizer: Tokenizer, ids: Sequence[int]) -> tuple[list[slice], list[str]]:
    """Each word's tokens, and its text."""
    starts = [i for i, token in enumerate(ids) if i == 0 or tokenizer.starts_word(token)]
    spans = [slice(*bounds) for bounds in pairwise([*starts, len(ids)])]
    words = tokenizer.decode(ids[span] for span in spans)
    return [span for span, word in zip(spans, words, strict=True) if word], list(filter(None, words))
