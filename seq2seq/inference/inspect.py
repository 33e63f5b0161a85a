"""A look inside a model: word alignments, the beam's tree, a token's candidates and a word's neighbours."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from seq2seq.arrays import Shaped, on_device, to_numpy, unit_vectors
from seq2seq.data.batching import padded
from seq2seq.data.tokenizer import SPECIAL_PIECES, Tokenizer
from seq2seq.decoding.beam import length_divisor
from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.search import Request
from seq2seq.decoding.trace import Branch, Distribution, Status, Tree
from seq2seq.errors import require
from seq2seq.inference.base import Output, TextModel
from seq2seq.inference.placeholders import Masked
from seq2seq.inference.translator import Sentence, Translator
from seq2seq.stepper import pause
from seq2seq.tokens import SOS, TERMS

_PRUNED_SHOWN = 3  # at each step of a tree


@dataclass(frozen=True)
class Alignment:
    """A translation word by word. The words have the user's text in place of each placeholder."""

    source: list[str]
    output: list[str]
    confidence: list[float]
    """Each output word's probability, given the words before it."""
    attention: list[list[float]] | None
    """A row for each output word and a column for each source word. None for a model without attention.

    It is the mean over the heads and the word's tokens. What a row lacks of 1 went to the source's end mark.
    """


def alignment(translator: Translator, sentence: Sentence, rank: int = 0) -> Alignment:
    """The alignment of a sentence's best output, or of a later one."""
    request, output, tag = sentence.request, sentence.outputs[rank], len(translator.tag)
    written = translator.written(request, output)
    log_probs = [0.0] * len(request.prefix) + output.log_probs
    columns, source_words = _source_words(translator.tokenizer, request.source[tag:])
    rows, words = words_of(translator.tokenizer, written)
    attention = None
    if (weights := _attention_weights(translator, request.source, written)) is not None:
        attention = [[float(weights[row, tag:][:, span].sum(1).mean()) for span in columns] for row in rows]
    return Alignment(
        [as_read(sentence, word) for word in source_words],
        list(map(sentence.restored, words)),
        [math.exp(sum(log_probs[row])) for row in rows],
        attention,
    )


def _attention_weights(
    translator: Translator, source: Sequence[int], written: Sequence[int]
) -> Shaped[np.ndarray, "written source"] | None:
    """The mean over the heads. Feeding an output back gives the weights, so the search need keep none."""
    model, weights = translator.members[0], []
    with model.running():
        stepper = model.bind(padded([source]), 1, "float32")
        state = stepper.start()
        for token in (SOS, *written):
            pause()
            _, state, attention = stepper.step(on_device([token], translator.search_device), state)
            if attention is None:
                return None
            weights.append(to_numpy(attention[0]).mean(0))
    return np.stack(weights)


def words_of(tokenizer: Tokenizer, ids: Sequence[int]) -> tuple[list[slice], list[str]]:
    """Each word's tokens, and its text."""
    starts = [i for i, token in enumerate(ids) if i == 0 or tokenizer.starts_word(token)]
    spans = [slice(*bounds) for bounds in pairwise([*starts, len(ids)])]
    words = tokenizer.decode(ids[span] for span in spans)
    return [span for span, word in zip(spans, words, strict=True) if word], list(filter(None, words))


def _source_words(tokenizer: Tokenizer, ids: Sequence[int]) -> tuple[list[slice], list[str]]:
    """As `words_of`, but a name or term is one word with the two placeholders that stand around it."""
    spans: list[slice] = []
    words: list[str] = []
    for span, word in zip(*words_of(tokenizer, ids), strict=True):
        if words and sum(character in TERMS for character in words[-1]) % 2:
            span, word = slice(spans.pop().start, span.stop), f"{words.pop()} {word}"
        spans.append(span)
        words.append(word)
    return spans, words


def as_read(sentence: Sentence, source: str) -> str:
    """Some of a sentence's source, for people. A name or term shows its own words, not its translation."""
    return sentence.restored(re.sub(f"([{TERMS}]) ?(.*?)\\1", r"\2", source))


@dataclass(frozen=True)
class Node:
    """A `Branch` of the search, as text."""

    parent: int
    token: str
    """Its name, or the user's text for a placeholder."""
    text: str
    """The whole path."""
    log_prob: float
    total: float
    status: Status
    score: float | None
    """A finished path's total over its length penalty, which decides the winner."""
    best: bool
    """Whether the winning path ends here."""
    placeholder: bool
    """A path cannot end without its placeholders, so their `log_prob` includes some of the end's."""


def beam_tree(
    model: TextModel, request: Request, config: DecodingConfig, masked: Masked | None = None
) -> list[list[Node]]:
    """Run a beam search, and list each step's chosen paths, best first, and then the best pruned ones.

    With a sentence's `masked`, the paths read as translations do, with all of the user's text.
    """
    tree, tokenizer, masked = Tree(_PRUNED_SHOWN), model.tokenizer, masked or Masked()
    winner = model.ids(model.watched(request, config, tree)[0])

    def node(branch: Branch) -> Node:
        pause()
        parent, path, log_prob, total, status = branch
        last, text = tokenizer.decode([path[-1:], [*request.prefix, *path]])
        is_placeholder = last in masked.spans
        token = masked.spans[last] if is_placeholder else tokenizer.pieces(path[-1:])[0]
        text = masked.before + masked.restored(text) + masked.after * (status == "finished")
        score = total / length_divisor(config, len(path)) if status == "finished" else None
        return Node(parent, token, text, log_prob, total, status, score, path == winner, is_placeholder)

    return [list(map(node, step)) for step in tree.steps]


@dataclass(frozen=True)
class Token:
    text: str
    """What it adds to the output: nothing, for the end mark or the first bytes of a character."""
    distribution: Distribution


def explain(model: TextModel, request: Request, config: DecodingConfig, output: Output) -> list[Token]:
    """An output's new tokens, each with the distribution that it was chosen from."""
    prefix, ids = request.prefix, model.ids(output)
    texts = model.tokenizer.decode([*prefix, *ids[:count]] for count in range(len(ids) + 1))
    added = (after[len(before) :] for before, after in pairwise(texts))
    return list(map(Token, added, model.distributions(request, config, output)))


@dataclass(frozen=True)
class Neighbour:
    token: str
    similarity: float
    """The cosine between the two vectors."""


@dataclass(frozen=True)
class Neighbourhood:
    tokens: list[str]
    """The word's own tokens. Its vector is the mean of their embeddings."""
    neighbours: list[Neighbour]


def neighbours(model: TextModel, word: str, count: int, as_token: bool = False) -> Neighbourhood:
    """The tokens whose embeddings are nearest to a word's, by cosine."""
    tokenizer, rows = model.tokenizer, model.members[0].embeddings
    if as_token:
        ids = [model.id_of[word]] if word in model.id_of else []
        require(ids, f"This model has no token {word!r}. Look it up as a word.")
    else:  # it may be in either language, and the fitting normalisation gives the fewer tokens
        spellings = [tokenizer.normalise_source(word), tokenizer.normalise_target(word)]
        ids = min(tokenizer.encode_normalised(spellings), key=len)
        require(ids, "The word is empty. Type one.")
    cosines = unit_vectors(rows) @ unit_vectors(rows[ids].mean(0))
    skipped = {*ids, *SPECIAL_PIECES}
    nearest = [token for token in (-cosines).argsort().tolist() if token not in skipped][:count]
    found = map(Neighbour, tokenizer.pieces(nearest), cosines[nearest].tolist())
    return Neighbourhood(tokenizer.pieces(ids), list(found))
