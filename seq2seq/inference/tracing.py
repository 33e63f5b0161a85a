"""A search laid open, in text: the tree of a beam search, and the choice behind each token of an output."""

from collections.abc import Callable
from dataclasses import dataclass

from seq2seq.decoding.beam import length_divisor
from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.search import Request
from seq2seq.decoding.trace import Distribution, Fate, Tree
from seq2seq.inference.text_model import Output, TextModel, pause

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
