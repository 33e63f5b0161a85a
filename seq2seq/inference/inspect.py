"""A look inside a model: word alignments, the search's tree, a token's choices and a word's neighbours."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn import functional as F

from seq2seq.data.tokenizer import SPECIAL_PIECES
from seq2seq.decoding.beam import length_divisor
from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.search import Request
from seq2seq.decoding.trace import Distribution, Fate, Tree
from seq2seq.errors import require
from seq2seq.inference.base import Output, TextModel, pause
from seq2seq.inference.translator import Sentence, Translator
from seq2seq.inference.word_attention import word_attention, words_of


@dataclass(frozen=True)
class Alignment:
    source: list[str]
    output: list[str]
    """As the model wrote them, but with the user's text for each stand-in."""
    confidence: list[float]
    """Each output word's probability, given the words before it."""
    attention: list[list[float]] | None
    """A row for each output word and a column for each source word. None for a model without attention.

    It is the mean over the heads and the word's tokens. What a row lacks of 1 went to the source's end mark.
    """


def alignment(translator: Translator, sentence: Sentence, rank: int = 0) -> Alignment:
    """The alignment of a sentence's best output, or of a later one."""
    tokenizer, request, output = translator.tokenizer, sentence.request, sentence.outputs[rank]
    prefix, tag = request.prefix, len(translator.tag)
    written = translator.written(request, output)
    log_probs = [0.0] * len(prefix) + output.log_probs
    _, source_words = words_of(tokenizer, request.source[tag:])
    spans, words = words_of(tokenizer, written)
    network = translator.members[0].network
    (weights,) = word_attention(network, tokenizer, [(request.source, written)], tag, translator.device)
    return Alignment(
        list(map(sentence.restored, source_words)),
        list(map(sentence.restored, words)),
        [math.exp(sum(log_probs[span])) for span in spans],
        None if weights is None else weights.tolist(),
    )


_MISSES = 3


@dataclass(frozen=True)
class Node:
    parent: int
    """The place in the step before of the node that it extends. 0 at the first step."""
    token: str
    text: str
    """The whole path."""
    log_prob: float
    total: float
    """The sum along the path, which decides what is kept."""
    fate: Fate
    score: float | None
    """A finished path's total over its length penalty, which decides the winner."""
    best: bool
    """Whether the winning path ends here."""


@dataclass(frozen=True)
class Token:
    text: str
    """What it adds to the output: nothing, for the end mark or the first bytes of a character."""
    distribution: Distribution


def beam_tree(
    model: TextModel, request: Request, config: DecodingConfig, restored: Callable[[str], str] = str
) -> list[list[Node]]:
    """Each step's chosen paths, best first, and then the best of those that were pruned."""
    tree, tokenizer = Tree(_MISSES), model.tokenizer
    winner = model.ids(model.watched(request, config, tree)[0])
    steps: list[list[Node]] = []
    paths: list[list[int]] = [[]]
    for length, branches in enumerate(tree.steps, 1):
        pause()
        paths = [[*paths[branch.parent], branch.token] for branch in branches]
        texts = tokenizer.decode([*request.prefix, *path] for path in paths)
        steps.append([])
        for (parent, token, log_prob, total, fate), path, text in zip(branches, paths, texts, strict=True):
            score = total / length_divisor(config, length) if fate == "finished" else None
            (piece,) = tokenizer.pieces([token])
            steps[-1].append(
                Node(parent, piece, restored(text), log_prob, total, fate, score, path == winner)
            )
    return steps


def explained(model: TextModel, request: Request, config: DecodingConfig, output: Output) -> list[Token]:
    """An output's new tokens, each with what it was chosen from."""
    prefix, ids = request.prefix, model.ids(output)
    texts = model.tokenizer.decode([*prefix, *ids[:count]] for count in range(len(ids) + 1))
    return [
        Token(texts[place + 1][len(texts[place]) :], distribution)
        for place, distribution in enumerate(model.distributions(request, config, output))
    ]


@dataclass(frozen=True)
class Neighbour:
    token: str
    similarity: float
    """The cosine between the two vectors."""


@dataclass(frozen=True)
class Neighbourhood:
    tokens: list[str]
    """The word's own tokens. Its vector is the mean of their rows of E."""
    neighbours: list[Neighbour]


@torch.inference_mode()
def neighbours(model: TextModel, word: str, count: int, as_token: bool = False) -> Neighbourhood:
    """The tokens whose rows of E point most nearly the way that the word's does."""
    tokenizer, rows = model.tokenizer, model.members[0].network.embedding.weight
    if as_token:
        ids = [model.id_of[word]] if word in model.id_of else []
        require(ids, f"This model has no token {word!r}. Look it up as a word.")
    else:  # it may be in either language, and the fitting normalisation gives the fewer tokens
        spellings = [tokenizer.normalise_source(word), tokenizer.normalise_target(word)]
        ids = min(tokenizer.encode_normalised(spellings), key=len)
        require(ids, "The word is empty. Type one.")
    cosines = F.cosine_similarity(rows, rows[ids].mean(0, keepdim=True))
    own = {*ids, *SPECIAL_PIECES}
    nearest = [token for token in cosines.argsort(descending=True).tolist() if token not in own][:count]
    found = map(Neighbour, tokenizer.pieces(nearest), cosines[nearest].tolist())
    return Neighbourhood(tokenizer.pieces(ids), list(found))
