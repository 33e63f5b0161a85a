"""Tells which of a translator's two languages a text is in."""

import re
from typing import Literal

from seq2seq.data.languages import is_foreign, script_of
from seq2seq.data.tokenizer import Tokenizer, bare_words

Side = Literal["source", "target", "neither", "unclear"]

_CLEAR_MAJORITY = 3
_ADDRESS = re.compile(r"\w[./@:_]+\w", re.ASCII)


def side_of(text: str, tokenizer: Tokenizer) -> Side:
    """By the script; and where both languages use the text's script, by the pieces typical of each."""
    ours, theirs = script_of(tokenizer.source_lang), script_of(tokenizer.target_lang)
    if ours and theirs and ours != theirs and not theirs.search("".join(ours.findall(text))):
        return _by_script(text, ours, theirs)
    return _by_pieces(text, tokenizer)


def is_not_target(text: str, tokenizer: Tokenizer) -> bool:
    """Whether a text is evidently in some other language than the target."""
    return is_foreign(text, script_of(tokenizer.target_lang)) or side_of(text, tokenizer) == "source"


def _by_script(text: str, ours: re.Pattern[str], theirs: re.Pattern[str]) -> Side:
    if not (ours.search(text) and theirs.search(text)):
        return "source" if ours.search(text) else "target" if theirs.search(text) else "neither"
    source, target = (_weight(text, script) for script in (ours, theirs))
    return "source" if source > target else "target" if target > source else "unclear"


def _weight(text: str, script: re.Pattern[str]) -> float:
    """Latin names, terms and addresses are at home in any language, so they say less."""
    if not script.match("a"):
        return len(re.findall(f"{script.pattern}{{1,4}}", text))  # some scripts put no space between words
    words = (word for word in text.split() if script.match(word) and word.islower())
    return sum(not _ADDRESS.search(word) for word in words) - 0.5


def _by_pieces(text: str, tokenizer: Tokenizer) -> Side:
    words = set(bare_words(tokenizer.normalise_source(text)))
    if not words:
        return "neither"
    if not tokenizer.is_two_way:
        return "unclear"
    tokens = {token for row in tokenizer.encode_normalised(list(words)) for token in row}
    source, target = (len(tokens & own) for own in tokenizer.own_tokens)
    # One piece among many may be of a name that happened to occur on one side only.
    if max(source, target) < max(min(2, len(words) / 2), _CLEAR_MAJORITY * min(source, target)):
        return "unclear"
    return "source" if source > target else "target"
