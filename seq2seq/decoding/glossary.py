"""Beam search whose output must hold given phrases."""

import math
from collections import defaultdict
from functools import lru_cache, reduce
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float

from seq2seq.decoding.beam import Beam
from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.ranking import Scores, largest
from seq2seq.decoding.records import Job
from seq2seq.decoding.rows import Rows
from seq2seq.decoding.strategy import Choice, Totals
from seq2seq.errors import require
from seq2seq.tokens import EOS, PAD

_RULED_OUT = -30.0  # the score of a required token that a scorer has cut or banned


class Progress(NamedTuple):
    """The phrases that a path lacks, each with how many of its tokens the path ends in."""

    unmet: tuple[tuple[tuple[int, ...], int], ...]
    needed: int
    """Tokens that suffice to meet them all: finish the phrase that is furthest on, then write the rest."""

    @staticmethod
    def of(unmet: list[tuple[tuple[int, ...], int]]) -> "Progress":
        head_start = max((matched for _, matched in unmet), default=0)
        return Progress(tuple(unmet), sum(len(phrase) for phrase, _ in unmet) - head_start)


@lru_cache(maxsize=2**14)
def _after(progress: Progress, token: int) -> Progress:
    unmet = []
    for phrase, matched in progress.unmet:
        tail = (*phrase[:matched], token)
        while tail != phrase[: len(tail)]:
            tail = tail[1:]
        if tail != phrase:
            unmet.append((phrase, len(tail)))
    return Progress.of(unmet)


def _progress_after_prefix(job: Job) -> Progress:
    phrases = dict.fromkeys(tuple(phrase) for phrase in job.request.required if len(phrase))
    progress = reduce(_after, job.request.prefix, Progress.of([(phrase, 0) for phrase in phrases]))
    require(
        progress.needed <= job.end - job.start,
        f"The glossary's terms take {progress.needed} tokens, and the output may have only "
        f"{job.end - job.start}. Raise --max-tokens.",
    )
    return progress


class Extension(NamedTuple):
    total: float
    row: int
    token: int
    progress: Progress


class GlossaryBeam(Beam):
    """Dynamic beam allocation (Post and Vilar 2018).

    Extensions are put in banks by how many required tokens they lack, and the banks take turns to fill the
    beam, so that fluent paths cannot crowd out obedient ones. A path may not end before it has every
    phrase, nor put one off until it no longer fits.
    """

    def __init__(self, config: DecodingConfig, rows: Rows, *, totals_only_fall: bool) -> None:
        super().__init__(config, rows, totals_only_fall=totals_only_fall)
        self.progress = [[_progress_after_prefix(job)] * self.size for job in rows.jobs]

    def choose(self, scores: Scores, totals: Totals, rows: Rows) -> Choice:
        likeliest = largest(scores, self.size + 1)[1].tolist()  # one more, as eos may be refused
        table, row_totals, width = scores.cpu().numpy(), totals.tolist(), rows.width
        chosen: list[Extension] = []
        for place, (job, (places,)) in enumerate(zip(rows.jobs, self.places.tolist(), strict=True)):
            extensions = []
            for row, progress in enumerate(self.progress[job.index][:width], start=place * width):
                if row_totals[row] > -math.inf:
                    path = Extension(row_totals[row], row, PAD, progress)
                    extensions += _extend(path, table[row], likeliest[row], job, rows.position)
            beam = _allocate(extensions)[:places]
            beam += [beam[0]._replace(total=-math.inf)] * (self.size - len(beam))
            self.progress[job.index] = [extension.progress for extension in beam]
            chosen += beam
        new_totals, parents, tokens, _ = zip(*chosen, strict=True)
        as_indices = self.places.new_tensor
        return self._counted(Choice(as_indices(tokens), totals.new_tensor(new_totals), as_indices(parents)))


def _extend(
    path: Extension, scores: Float[np.ndarray, " vocabulary"], likeliest: list[int], job: Job, position: int
) -> list[Extension]:
    """A path's likeliest extensions and those that go on with a phrase, if they can still meet them all."""
    if position < job.start:
        return [path._replace(token=job.request.prefix[position])]
    wanted = {phrase[matched] for phrase, matched in path.progress.unmet}
    extensions = []
    for token in dict.fromkeys([*likeliest, *wanted]):
        score = scores.item(token)
        if score == -math.inf and token in wanted:
            score = _RULED_OUT
        progress = _after(path.progress, token) if wanted else path.progress
        room = 0 if token == EOS else job.end - position - 1
        if score > -math.inf and progress.needed <= room:
            extensions.append(Extension(path.total + score, path.row, token, progress))
    return extensions


def _allocate(extensions: list[Extension]) -> list[Extension]:
    """Each bank's best, from the bank that lacks least, then each bank's second best, and so on."""
    banks = defaultdict(list)
    for extension in sorted(extensions, key=lambda extension: -extension.total):
        banks[extension.progress.needed].append(extension)
    turns = zip_longest(*(banks[needed] for needed in sorted(banks)))
    return [extension for turn in turns for extension in turn if extension]
