"""The one loop that extends paths until each has reached eos or its length limit."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from seq2seq.decoding.ranking import Scores
from seq2seq.decoding.records import Hypothesis
from seq2seq.decoding.rows import Rows
from seq2seq.decoding.scoring import Scoring
from seq2seq.decoding.strategy import Choice, Strategy
from seq2seq.tokens import EOS

OnToken = Callable[[int, int], object]
"""Called with an input's index and its new token."""
OnChoice = Callable[[Rows, Scores, Choice], object]
"""Called at each step with the rows, their next-token scores, and what the strategy chose from them."""

_GPU_STEPS_UNREAD = 4  # reading makes a GPU wait, and a few steps too many cost less


def search(
    rows: Rows, scoring: Scoring, strategy: Strategy, on_token: OnToken | None, on_choice: OnChoice | None
) -> list[list[Hypothesis]]:
    """Each job's finished paths, best first. A job leaves the batch once its results are settled."""
    paths, ends = Paths(rows, strategy), {job.end for job in rows.jobs}
    reads_each_step = rows.features.is_cpu or on_token or on_choice or scoring.has_glossary
    totals, unread = torch.zeros(len(rows.jobs), device=rows.features.device), []
    while True:
        rows = scoring.skip_prefixes(rows)
        log_probs, scores = scoring(rows)
        tokens, totals, parents = choice = strategy.choose(scores, totals, rows)
        if on_choice:
            on_choice(rows, scores, choice)
        if on_token:
            for job, token in zip(rows.jobs, tokens.tolist(), strict=True):
                if token != EOS and rows.position >= job.start:
                    on_token(job.index, token)
        chosen = log_probs.gather(1, tokens[:, None])[:, 0] if parents is None else log_probs[parents, tokens]
        unread.append((choice, chosen, rows.position + 1))
        totals, kept = totals.masked_fill(tokens == EOS, -math.inf), None

        if reads_each_step or len(unread) == _GPU_STEPS_UNREAD or rows.position + 1 in ends:
            while unread:
                paths.extend(*unread.pop(0))
            if dropped := paths.drop_settled():
                if not len(dropped[0]):
                    return paths.hypotheses()
                kept, staying = (torch.from_numpy(places).to(tokens.device) for places in dropped)
                strategy.keep(kept)
                tokens, totals = tokens[staying], totals[staying]
                parents = staying if parents is None else parents[staying]
        rows = scoring.advance(rows, tokens, parents, kept)


class Finished(NamedTuple):
    """Paths that are over, one at each place of the arrays."""

    job: np.ndarray
    node: np.ndarray
    length: np.ndarray
    score: np.ndarray
    ended: np.ndarray
    """True for eos, and false for the length limit."""


class Paths:
    """The tree of all that a search has chosen. Each node points back to the one before, so no step copies."""

    def __init__(self, rows: Rows, strategy: Strategy) -> None:
        self.strategy, self.job_count = strategy, len(rows.jobs)
        self.jobs, self.starts, self.ends = np.array([(j.index, j.start, j.end) for j in rows.jobs]).T
        """Of the jobs that are still in the batch."""
        self.steps: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        """For each step's nodes: the nodes before them, their tokens and their log-probabilities."""
        self.size, self.written = 0, 0
        self.tips, self.totals = np.full(self.job_count, -1), np.zeros((self.job_count, 1))
        """Each row's last node, and its total by job."""
        self.finished: Finished | None = None

    def extend(self, choice: Choice, log_probs: Float[Tensor, " rows"], written: int) -> None:
        """Add a step's nodes, after which `written` tokens follow sos. File the paths that are over."""
        tokens = choice.tokens.cpu().numpy()
        before = self.tips if choice.parents is None else self.tips[choice.parents.cpu().numpy()]
        self.steps.append((before, tokens, log_probs.cpu().numpy()))
        self.tips = np.arange(self.size, self.size + len(tokens))
        self.size, self.written = self.size + len(tokens), written
        self.totals = choice.totals.cpu().numpy().astype(float).reshape(len(self.jobs), -1)

        ended = (tokens == EOS).reshape(self.totals.shape)
        over = (ended | (self.ends == written)[:, None]) & (self.totals > -math.inf)
        if over.any():
            places = over.nonzero()[0]
            lengths = written - self.starts[places]
            scores = self.strategy.scores(self.totals[over], lengths)
            new = Finished(self.jobs[places], self.tips[over.ravel()], lengths, scores, ended[over])
            self.finished = Finished(*map(np.append, self.finished, new)) if self.finished else new
            self.totals[over] = -math.inf

    def drop_settled(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Let go of the jobs whose results cannot change. If there are any, returns the jobs and rows that stay."""
        if not self.finished:
            return None
        best, bounds = self.totals.max(1), np.full(self.job_count, math.inf)
        lengths = np.maximum(self.written - self.starts, 0)
        bounds[self.jobs] = self.strategy.bounds(best, lengths, self.ends - self.starts)
        safe = self.finished.job[self.finished.score >= bounds[self.finished.job]]
        goes_on = (best > -math.inf) & (
            np.bincount(safe, minlength=self.job_count)[self.jobs] < self.strategy.wanted
        )
        if goes_on.all():
            return None
        staying = goes_on.repeat(self.totals.shape[1]).nonzero()[0]
        self.jobs, self.starts, self.ends = self.jobs[goes_on], self.starts[goes_on], self.ends[goes_on]
        self.tips = self.tips[staying]
        return goes_on.nonzero()[0], staying

    def hypotheses(self) -> list[list[Hypothesis]]:
        """Each job's finished paths, as many as the strategy wants, followed back to their starts."""
        assert self.finished
        job, _, _, score, ended = self.finished
        order = np.lexsort((-score, ~ended & self.strategy.prefers_ended, job))
        ranks = np.arange(len(order)) - job[order].searchsorted(job[order])
        job, node, length, score, ended = (own[order[ranks < self.strategy.wanted]] for own in self.finished)

        before, tokens, log_probs = map(np.concatenate, zip(*self.steps, strict=True))
        stops, nodes = length.cumsum(), np.empty(length.sum(), int)
        for back in range(1, length.max() + 1):
            reaches = length >= back
            nodes[stops[reaches] - back], node = node[reaches], before[node]
        all_tokens, all_log_probs = tokens[nodes].tolist(), log_probs[nodes].tolist()

        found: list[list[Hypothesis]] = [[] for _ in range(self.job_count)]
        spans = pairwise([0, *stops.tolist()])
        for index, (start, stop), own, eos in zip(
            job.tolist(), spans, score.tolist(), ended.tolist(), strict=True
        ):
            found[index].append(
                Hypothesis(all_tokens[start : stop - eos], all_log_probs[start:stop], own, eos)
            )
        return found
