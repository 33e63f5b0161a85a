"""A look inside a model: word alignments, the beam's tree, a token's candidates and a word's neighbours."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch.nn import functional as F

from seq2seq.data.tokenizer import SPECIAL_PIECES
from seq2seq.decoding.beam import length_divisor
from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.search import Request
from seq2seq.decoding.trace import Branch, Distribution, Status, Tree
from seq2seq.errors import require
from seq2seq.inference.base import Output, TextModel, pause
from seq2seq.inference.translator import Sentence, Translator
from seq2seq.inference.word_attention import word_attention, words_of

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


def beam_tree(
    model: TextModel, request: Request, config: DecodingConfig, restored: Callable[[str], str] = str
) -> list[list[Node]]:
    """Run a beam search, and list each step's chosen paths, best first, and then the best pruned ones."""
    tree, tokenizer = Tree(_PRUNED_SHOWN), model.tokenizer
    winner = model.ids(model.watched(request, config, tree)[0])

    def node(branch: Branch) -> Node:
        pause()
        parent, path, log_prob, total, status = branch
        (name,) = tokenizer.pieces(path[-1:])
        last, text = tokenizer.decode([path[-1:], [*request.prefix, *path]])
        token = name if restored(last) == last else restored(last)
        score = total / length_divisor(config, len(path)) if status == "finished" else None
        return Node(parent, token, restored(text), log_prob, total, status, score, path == winner)

    return [list(map(node, step)) for step in tree.steps]


def translation_tree(translator: Translator, sentence: Sentence, config: DecodingConfig) -> list[list[Node]]:
    """The tree of a sentence's search. Its paths read as translations do, with all of the user's text."""
    request, best = sentence.request, sentence.outputs[0]
    # A bullet, tag or emoji at either end never goes through the model, and is put around what it writes.
    written = sentence.restored(translator.tokenizer.decode([translator.written(request, best)])[0])
    before, _, after = best.text.partition(written) if written and written in best.text else ("", "", "")
    return [
        [replace(node, text=before + node.text + after * (node.status == "finished")) for node in step]
        for step in beam_tree(translator, request, config, sentence.restored)
    ]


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


@torch.inference_mode()
def neighbours(model: TextModel, word: str, count: int, as_token: bool = False) -> Neighbourhood:
    """The tokens whose embeddings are nearest to a word's, by cosine."""
    tokenizer, rows = model.tokenizer, model.members[0].network.embedding.weight
    if as_token:
        ids = [model.id_of[word]] if word in model.id_of else []
        require(ids, f"This model has no token {word!r}. Look it up as a word.")
    else:  # it may be in either language, and the fitting normalisation gives the fewer tokens
        spellings = [tokenizer.normalise_source(word), tokenizer.normalise_target(word)]
        ids = min(tokenizer.encode_normalised(spellings), key=len)
        require(ids, "The word is empty. Type one.")
    cosines = F.cosine_similarity(rows, rows[ids].mean(0, keepdim=True))
    skipped = {*ids, *SPECIAL_PIECES}
    nearest = [token for token in cosines.argsort(descending=True).tolist() if token not in skipped][:count]
    found = map(Neighbour, tokenizer.pieces(nearest), cosines[nearest].tolist())
    return Neighbourhood(tokenizer.pieces(ids), list(found))
