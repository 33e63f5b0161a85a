"""The one loop that extends paths until each has reached eos or its length limit."""

import math
from collections.abc import Callable

import torch

from seq2seq.decoding.ranking import Scores
from seq2seq.decoding.records import Hypothesis, Path, unwind
from seq2seq.decoding.rows import Rows
from seq2seq.decoding.scoring import Scoring
from seq2seq.decoding.strategy import Choice, Strategy
from seq2seq.tokens import EOS

OnToken = Callable[[int, int], object]
"""Called with an input's index and its new token."""
OnChoice = Callable[[Rows, Scores, Choice], object]
"""Called at each step with the rows, their next-token scores, and what the strategy chose from them."""


class Search:
    """Fills each job's `finished`. A job leaves the batch as soon as its results are settled."""

    def __init__(
        self,
        rows: Rows,
        scoring: Scoring,
        strategy: Strategy,
        on_token: OnToken | None,
        on_choice: OnChoice | None,
    ) -> None:
        self.rows, self.scoring, self.strategy = rows, scoring, strategy
        self.on_token, self.on_choice = on_token, on_choice
        self.paths: list[Path] = [None] * len(rows.jobs)
        self.ends = {job.end for job in rows.jobs}

    def run(self) -> None:
        totals = torch.zeros(len(self.rows.jobs), device=self.rows.features.device)
        while True:
            self.rows = self.scoring.skip_prefixes(self.rows)
            log_probs, scores = self.scoring(self.rows)
            choice = self.strategy.choose(scores, totals, self.rows)
            if self.on_choice:
                self.on_choice(self.rows, scores, choice)
            tokens = self._record(choice, log_probs)
            kept = None
            if self._may_finish(tokens):
                choice, kept = self._finish(choice, tokens)
                if kept == []:
                    return
            totals = choice.totals
            self.rows = self.scoring.advance(self.rows, choice.tokens, choice.parents, kept)

    def _record(self, choice: Choice, log_probs: Scores) -> list[int]:
        """Extend the paths by the chosen tokens, and return those."""
        if choice.parents is None:
            earlier, chosen = self.paths, log_probs.gather(1, choice.tokens[:, None]).view(-1)
        else:
            earlier = [self.paths[parent] for parent in choice.parents.tolist()]
            chosen = log_probs[choice.parents, choice.tokens]
        tokens = choice.tokens.tolist()
        self.paths = list(zip(earlier, tokens, chosen.tolist(), strict=True))
        if self.on_token:
            for job, token in zip(self.rows.jobs, tokens, strict=True):
                if token != EOS and self.rows.position >= job.start:
                    self.on_token(job.index, token)
        return tokens

    def _may_finish(self, tokens: list[int]) -> bool:
        return EOS in tokens or self.rows.position + 1 in self.ends or any(j.finished for j in self.rows.jobs)

    def _finish(self, choice: Choice, tokens: list[int]) -> tuple[Choice, list[int] | None]:
        """File the paths that are over. Returns the choice that is left and, if jobs go, those that stay."""
        jobs, written = self.rows.jobs, self.rows.position + 1
        width, totals, kept = len(tokens) // len(jobs), choice.totals.tolist(), []
        for place, job in enumerate(jobs):
            first, last, length = place * width, (place + 1) * width, written - job.start
            if written == job.end or EOS in tokens[first:last]:
                for row in range(first, last):
                    if totals[row] > -math.inf and (written == job.end or tokens[row] == EOS):
                        job.finished.append(self._hypothesis(row, length, totals[row]))
                        totals[row] = -math.inf
            best = max(totals[first:last])
            if best > -math.inf and not (job.finished and self.strategy.is_settled(job, best, length)):
                kept.append(place)
        choice = choice._replace(totals=choice.totals.masked_fill(choice.tokens == EOS, -math.inf))
        return (choice, None) if len(kept) == len(jobs) else (self._narrow(choice, kept, width), kept)

    def _hypothesis(self, row: int, length: int, total: float) -> Hypothesis:
        tokens, log_probs = unwind(self.paths[row], length)
        return Hypothesis(tokens, log_probs, self.strategy.score(total, log_probs), len(tokens) < length)

    def _narrow(self, choice: Choice, kept: list[int], width: int) -> Choice:
        staying = [row for place in kept for row in range(place * width, (place + 1) * width)]
        self.paths = [self.paths[row] for row in staying]
        rows = choice.tokens.new_tensor(staying)
        parents = rows if choice.parents is None else choice.parents[rows]
        return Choice(choice.tokens[rows], choice.totals[rows], parents)
