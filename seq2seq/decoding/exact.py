"""Exact search for the best output (Stahlberg and Byrne 2019)."""

import math
from typing import NamedTuple

import numpy as np

from seq2seq.arrays import Array, Shaped, beside, namespace
from seq2seq.decoding.beam import largest_divisor, length_divisor
from seq2seq.decoding.config import EXACT_ROWS, DecodingConfig
from seq2seq.decoding.logits import LogitsProcessors
from seq2seq.decoding.search import Hypothesis, Rows
from seq2seq.kernels.topk import largest
from seq2seq.tokens import EOS

BackPointer = tuple["BackPointer", int, float] | None
"""The path so far, its next token, and that token's log-probability."""


def unwind(path: BackPointer) -> tuple[list[int], list[float]]:
    """An ended path's tokens without eos, and its log-probabilities."""
    tokens, log_probs = [], []
    while path:
        path, token, log_prob = path
        tokens.append(token)
        log_probs.append(log_prob)
    return tokens[:0:-1], log_probs[::-1]


class Branches(NamedTuple):
    """Extensions of some rows that are still to be searched, best first."""

    rows: Rows
    paths: list[BackPointer]
    parents: Shaped[Array, " branches"]
    tokens: Shaped[Array, " branches"]
    log_probs: Shaped[Array, " branches"]
    beam_scores: Shaped[Array, " branches"]

    def part(self, start: int, stop: int) -> "Branches":
        columns = (self.parents, self.tokens, self.log_probs, self.beam_scores)
        return Branches(self.rows, self.paths, *(column[start:stop] for column in columns))


class ExactSearch:
    """Depth-first search of one input, a few prefixes at a time, started from beam search's best.

    A path's total can only fall as it grows, so one that cannot beat the best ended path is dropped.
    """

    def __init__(
        self, root: Rows, processors: LogitsProcessors, config: DecodingConfig, best: Hypothesis
    ) -> None:
        self.root, self.processors, self.config, self.best = root, processors, config, best
        self.request = root.requests[0]
        self.budget = config.exact_cap or 0

    def run(self) -> Hypothesis:
        stack = [self._expand(self.root, [None], beside(self.root.features, [0], np.float32))]
        while stack:
            branches = stack.pop()
            hopeful = int((branches.beam_scores > self._total_to_beat(branches.rows)).sum())
            if not hopeful:
                continue
            if not self.budget:
                return self.best._replace(proved=False)
            count = min(hopeful, EXACT_ROWS, self.budget)
            stack.append(branches.part(count, hopeful))
            rows, paths, parents, tokens, log_probs, beam_scores = branches.part(0, count)
            steps = zip(parents.tolist(), tokens.tolist(), log_probs.tolist(), strict=True)
            paths = [(paths[parent], token, log_prob) for parent, token, log_prob in steps]
            stack.append(self._expand(rows.advance(tokens, parents), paths, beam_scores))
        return self.best._replace(proved=self.best.ended)

    def _expand(self, rows: Rows, paths: list[BackPointer], beam_scores: Shaped[Array, " rows"]) -> Branches:
        """Try ending each path here, and list the other extensions that might yet win."""
        self.budget -= len(paths)
        log_probs, scores = self.processors(rows)
        extended = scores + beam_scores[:, None]
        length = rows.position + 1 - self.request.start
        row = int(extended[:, EOS].argmax())
        score = extended[row, EOS].item() / length_divisor(self.config, length)
        if score > self._score_to_beat():
            ending = (paths[row], EOS, log_probs[row, EOS].item())
            self.best = Hypothesis(*unwind(ending), score, ended=True)
        extended[:, EOS] = -math.inf
        parents, tokens = namespace(extended).where(extended > self._total_to_beat(rows))
        # One more than the budget can reach is enough to tell that the proof is incomplete.
        (beam_scores,), (order,) = largest(extended[parents, tokens][None], self.budget + 1)
        parents, tokens = parents[order], tokens[order]
        return Branches(rows, paths, parents, tokens, log_probs[parents, tokens], beam_scores)

    def _score_to_beat(self) -> float:
        return self.best.score if self.best.ended else -math.inf

    def _total_to_beat(self, rows: Rows) -> float:
        """What an extension of these rows must exceed to stand a chance."""
        if rows.position + 1 == self.request.end:  # no room is left for eos
            return math.inf
        length = rows.position + 1 - self.request.start
        return self._score_to_beat() * largest_divisor(self.config, length, self.request.max_tokens)
