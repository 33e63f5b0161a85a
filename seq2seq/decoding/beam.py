"""Beam search, and lexically constrained beam search, whose output must hold given phrases."""

import math
from collections import defaultdict
from functools import lru_cache, reduce
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from seq2seq.arrays import Array, Scores, Shaped, beside, is_numpy, namespace, row_max, row_numbers, to_numpy
from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.search import RULED_OUT, BeamScores, Choice, Hypothesis, Request, Rows, Strategy
from seq2seq.errors import require
from seq2seq.kernels.topk import largest
from seq2seq.stepper import Indices
from seq2seq.tokens import EOS, PAD


def length_divisor(config: DecodingConfig, length: Any) -> Any:
    """1, |Y|^α, or ((5 + |Y|) / 6)^α (Wu et al. 2016). |Y| counts the new tokens and eos."""
    base = (5 + length) / 6 if config.length_penalty == "gnmt" else length
    return base ** float(config.length_alpha or 0)


def largest_divisor(config: DecodingConfig, length: Any, limit: Any) -> Any:
    """The most that a live path of this length can come to be divided by."""
    return length_divisor(config, limit if (config.length_alpha or 0) >= 0 else length + 1)


def best_extensions(
    beam_scores: Shaped[Array, "rows columns"], rows: Rows, size: int
) -> tuple[Shaped[Array, " new_rows"], Shaped[Array, " new_rows"], Shaped[Array, " new_rows"]]:
    """The columns, values and rows of each request's `size` highest beam scores, best first."""
    columns = beam_scores.shape[1]
    if rows.packing:
        packed, beam_scores = beam_scores, np.full((len(rows.packing.rows), columns), -math.inf, np.float32)
        beam_scores[rows.packing.places] = packed
    values, best = largest(beam_scores.reshape(len(rows.requests), -1), size)
    best = (best + row_numbers(best)[:, None] * (rows.width * columns)).reshape(-1)
    parents = best // columns
    return best % columns, values.reshape(-1), rows.packing.rows[parents] if rows.packing else parents


class Beam(Strategy):
    """Keep the best paths. A path that ends keeps its place, so the live beam narrows to nothing.

    With a margin, a path is also dropped once it trails the best by that much (Freitag and Al-Onaizan 2017).
    The beam is then wide only where the model is in doubt. An ended path counts as the total that would tie
    with it at the present length.
    """

    prefers_ended = takes_packed_rows = True

    def __init__(self, config: DecodingConfig, rows: Rows, *, scores_only_fall: bool) -> None:
        self.config, self.size, self.wanted = config, config.paths, config.n_best or 1
        self.scores_only_fall = scores_only_fall
        like, requests = rows.features, rows.requests
        self.ranks = beside(like, range(self.size))
        self.slots = beside(like, [[self.size]] * len(requests))
        """For each request, the places in the beam that no ended path has taken."""
        # A path that obeys a glossary may well trail.
        margins = [[math.inf if each.required else config.beam_margin or math.inf] for each in requests]
        self.margins = beside(like, margins, np.float32)
        self.starts = beside(like, [[each.start] for each in requests], np.float32)
        self.best_ended = namespace(like).full_like(self.margins, -math.inf)
        """For each request, the best score of an ended path."""

    def choose(self, scores: Scores, beam_scores: BeamScores, rows: Rows) -> Choice:
        values, tokens = largest(scores, self.size)  # no other token of a row can be among its request's best
        columns, beam_scores, parents = best_extensions(values + beam_scores[:, None], rows, self.size)
        return self._narrowed(Choice(tokens[parents, columns], beam_scores, parents), rows)

    def _narrowed(self, choice: Choice, rows: Rows) -> Choice:
        """Drop the paths that have no slot or trail too far, and give a slot to each that ends."""
        xp, totals = namespace(choice.tokens), choice.beam_scores.reshape(len(self.slots), -1)
        divisor = length_divisor(self.config, (rows.position + 1 - self.starts).clip(min=1))
        floor = xp.maximum(totals[:, :1], self.best_ended * divisor) - self.margins
        totals = xp.where((self.ranks[: totals.shape[1]] < self.slots) & (totals >= floor), totals, -math.inf)
        ends = choice.tokens == EOS
        if not is_numpy(ends) or np.count_nonzero(ends):
            ended = xp.where(ends.reshape(totals.shape), totals, -math.inf)
            self.slots = self.slots - (ended > -math.inf).sum(1)[:, None]
            self.best_ended = xp.maximum(self.best_ended, row_max(ended) / divisor)
        return Choice(choice.tokens, totals.reshape(-1), choice.parents)

    def keep(self, requests: Indices) -> None:
        self.slots, self.margins = self.slots[requests], self.margins[requests]
        self.starts, self.best_ended = self.starts[requests], self.best_ended[requests]

    def scores(self, beam_scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        return beam_scores / length_divisor(self.config, lengths)

    def bounds(self, beam_scores: np.ndarray, lengths: np.ndarray, limits: np.ndarray) -> np.ndarray:
        if not self.scores_only_fall:
            return np.full_like(beam_scores, math.inf)
        return beam_scores / largest_divisor(self.config, lengths, limits)

    def results(self, finished: list[Hypothesis]) -> list[Hypothesis]:
        return finished


class Constraints(NamedTuple):
    """The phrases that a path lacks, each with how many of its tokens the path ends in."""

    unmet: tuple[tuple[tuple[int, ...], int], ...]
    needed: int
    """Tokens that suffice to meet them all: finish the phrase that is furthest on, then write the rest."""

    @staticmethod
    def of(unmet: list[tuple[tuple[int, ...], int]]) -> "Constraints":
        head_start = max((matched for _, matched in unmet), default=0)
        return Constraints(tuple(unmet), sum(len(phrase) for phrase, _ in unmet) - head_start)


@lru_cache(maxsize=2**14)
def _after(constraints: Constraints, token: int) -> Constraints:
    unmet = []
    for phrase, matched in constraints.unmet:
        tail = (*phrase[:matched], token)
        while tail != phrase[: len(tail)]:
            tail = tail[1:]
        if tail != phrase:
            unmet.append((phrase, len(tail)))
    return Constraints.of(unmet)


def _constraints_after_prefix(request: Request) -> Constraints:
    phrases = dict.fromkeys(tuple(phrase) for phrase in request.required if len(phrase))
    constraints = reduce(_after, request.prefix, Constraints.of([(phrase, 0) for phrase in phrases]))
    require(
        constraints.needed <= request.max_tokens,
        f"The glossary's terms take {constraints.needed} tokens, and the output may have only "
        f"{request.max_tokens}. Raise --max-tokens.",
    )
    return constraints


class Extension(NamedTuple):
    total: float
    row: int
    token: int
    constraints: Constraints


class ConstrainedBeam(Beam):
    """Dynamic beam allocation (Post and Vilar 2018).

    Extensions are put in banks by how many required tokens they lack, and the banks take turns to fill the
    beam, so that fluent paths cannot crowd out obedient ones. A path may not end before it has every
    phrase, nor put one off until it no longer fits.
    """

    takes_packed_rows = False

    def __init__(self, config: DecodingConfig, rows: Rows, *, scores_only_fall: bool) -> None:
        super().__init__(config, rows, scores_only_fall=scores_only_fall)
        self.constraints = [[_constraints_after_prefix(request)] * self.size for request in rows.requests]

    def keep(self, requests: Indices) -> None:
        super().keep(requests)
        self.constraints = [self.constraints[place] for place in requests.tolist()]

    def choose(self, scores: Scores, beam_scores: BeamScores, rows: Rows) -> Choice:
        likeliest = largest(scores, self.size + 1)[1].tolist()  # one more, as eos may be refused
        table, old_scores, width = to_numpy(scores), beam_scores.tolist(), rows.width
        chosen: list[Extension] = []
        for place, (request, (slots,)) in enumerate(zip(rows.requests, self.slots.tolist(), strict=True)):
            extensions = []
            for row, constraints in enumerate(self.constraints[place][:width], start=place * width):
                if old_scores[row] > -math.inf:
                    path = Extension(old_scores[row], row, PAD, constraints)
                    extensions += _extend(path, table[row], likeliest[row], request, rows.position)
            beam = _allocate(extensions)[:slots]
            beam += [beam[0]._replace(total=-math.inf)] * (self.size - len(beam))
            self.constraints[place] = [extension.constraints for extension in beam]
            chosen += beam
        new_scores, parents, tokens, _ = zip(*chosen, strict=True)
        choice = Choice(
            beside(scores, tokens), beside(scores, new_scores, np.float32), beside(scores, parents)
        )
        return self._narrowed(choice, rows)


def _extend(
    path: Extension,
    scores: Shaped[Array, " vocabulary"],
    likeliest: list[int],
    request: Request,
    position: int,
) -> list[Extension]:
    """A path's likeliest extensions and those that go on with a phrase, if they can still meet them all."""
    if position < request.start:
        return [path._replace(token=request.prefix[position])]
    wanted = {phrase[matched] for phrase, matched in path.constraints.unmet}
    extensions = []
    for token in dict.fromkeys([*likeliest, *wanted]):
        score = scores.item(token)
        if score == -math.inf and token in wanted:
            score = RULED_OUT
        constraints = _after(path.constraints, token) if wanted else path.constraints
        room = 0 if token == EOS else request.end - position - 1
        if score > -math.inf and constraints.needed <= room:
            extensions.append(Extension(path.total + score, path.row, token, constraints))
    return extensions


def _allocate(extensions: list[Extension]) -> list[Extension]:
    """Each bank's best, from the bank that lacks least, then each bank's second best, and so on."""
    banks = defaultdict(list)
    for extension in sorted(extensions, key=lambda extension: -extension.total):
        banks[extension.constraints.needed].append(extension)
    turns = zip_longest(*(banks[needed] for needed in sorted(banks)))
    return [extension for turn in turns for extension in turn if extension]
