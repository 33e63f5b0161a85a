"""Lexically constrained beam search: the output must hold given phrases."""

import math
from collections import defaultdict
from functools import lru_cache, reduce
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int

from seq2seq.decoding.beam import Beam
from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.search import BeamScores, Choice, Request, Rows
from seq2seq.errors import require
from seq2seq.kernels.topk import Scores, largest
from seq2seq.tokens import EOS, PAD

_RULED_OUT = -30.0  # the score of a required token that a processor has cut or banned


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

    def __init__(self, config: DecodingConfig, rows: Rows, *, scores_only_fall: bool) -> None:
        super().__init__(config, rows, scores_only_fall=scores_only_fall)
        self.constraints = [[_constraints_after_prefix(request)] * self.size for request in rows.requests]

    def keep(self, requests: Int[torch.Tensor, " kept"]) -> None:
        super().keep(requests)
        self.constraints = [self.constraints[place] for place in requests.tolist()]

    def choose(self, scores: Scores, beam_scores: BeamScores, rows: Rows) -> Choice:
        likeliest = largest(scores, self.size + 1)[1].tolist()  # one more, as eos may be refused
        table, old_scores, width = scores.cpu().numpy(), beam_scores.tolist(), rows.width
        chosen: list[Extension] = []
        for place, (request, (places,)) in enumerate(zip(rows.requests, self.places.tolist(), strict=True)):
            extensions = []
            for row, constraints in enumerate(self.constraints[place][:width], start=place * width):
                if old_scores[row] > -math.inf:
                    path = Extension(old_scores[row], row, PAD, constraints)
                    extensions += _extend(path, table[row], likeliest[row], request, rows.position)
            beam = _allocate(extensions)[:places]
            beam += [beam[0]._replace(total=-math.inf)] * (self.size - len(beam))
            self.constraints[place] = [extension.constraints for extension in beam]
            chosen += beam
        new_scores, parents, tokens, _ = zip(*chosen, strict=True)
        as_indices = self.places.new_tensor
        return self._counted(
            Choice(as_indices(tokens), beam_scores.new_tensor(new_scores), as_indices(parents))
        )


def _extend(
    path: Extension,
    scores: Float[np.ndarray, " vocabulary"],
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
            score = _RULED_OUT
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
