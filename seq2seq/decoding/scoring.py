"""The scorers that a config asks for, in their order."""

import math
from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from seq2seq.decoding import truncation
from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.penalties import (
    DegenerationPenalty,
    Mirostat,
    Remembers,
    ban_,
    penalise_repeats,
    repeating_tokens,
)
from seq2seq.decoding.ranking import Scores
from seq2seq.decoding.records import Job
from seq2seq.decoding.rows import Rows
from seq2seq.tokens import EOS, PAD, SOS, UNK

Scorer = Callable[[Scores, Rows], Scores]
"""Reshapes next-token scores, in log space, and leaves its argument as it was."""
OnScores = Callable[[str, Scores], object]
"""Called with "model" and the stepper's scores, then with each option's name and the scores after it."""

_COLDEST = 1e-20  # a lower temperature would overflow the scores


def never_written(allow_unknown: bool) -> list[int]:
    return [PAD, SOS] if allow_unknown else [PAD, SOS, UNK]


class Scoring:
    """Turns the stepper's scores into the ones that a strategy chooses by."""

    def __init__(
        self,
        config: DecodingConfig,
        jobs: list[Job],
        never: Int[Tensor, " banned"],
        on_scores: OnScores | None = None,
    ) -> None:
        self.config, self.never, self.on_scores = config, never, on_scores
        self.longest_prefix = max(job.start for job in jobs)
        self.latest_eos_ban = max(job.earliest_eos for job in jobs)
        self.has_glossary = any(job.request.required for job in jobs)
        self.needs_history = bool(config.no_repeat_ngram) or config.repetition_penalty not in (None, 1)
        self.scorers: list[tuple[str, Scorer]] = []
        self.with_state: list[Remembers] = []
        self.left_to_sampler: truncation.MassCut | None = None
        self._add_scorers(config)

    def _add_scorers(self, config: DecodingConfig) -> None:
        if config.temperature and config.temperature != 1:
            self._add("temperature", torch.div, max(config.temperature, _COLDEST))
            if config.strategy == "beam":  # which compares rows with each other
                self._add("temperature", torch.log_softmax, -1)
        if config.mirostat:
            mirostat = Mirostat(config.mirostat, config.mirostat_rate or 0.0, self.longest_prefix)
            self.scorers.append(("mirostat", mirostat.observe))
            self.with_state.append(mirostat)
        if config.top_k and config.degeneration_penalty:
            penalty = DegenerationPenalty(
                config.degeneration_penalty,
                config.top_k,
                on_states=config.degeneration_on == "states",
                in_log_space=config.strategy != "contrastive",
            )
            self.scorers.append(("top_k", penalty))  # the cut is k's
            self.with_state.append(penalty)
        elif config.top_k:
            self._add("top_k", truncation.top_k, config.top_k)
        if config.top_p and config.top_p < 1:
            self._add_mass_cut("top_p", truncation.top_p(config.top_p), config.min_p, config.typical)
        if config.min_p:
            self._add("min_p", truncation.min_p, config.min_p)
        if config.typical and config.typical < 1:
            self._add_mass_cut("typical", truncation.typical(config.typical))
        if config.epsilon:
            self._add("epsilon", truncation.epsilon, config.epsilon)
        if config.eta:
            self._add("eta", truncation.eta, config.eta)
        if config.mirostat:
            self.scorers.append(("mirostat", mirostat.cut))

    def _add(self, option: str, scorer: Callable[..., Scores], *settings: Any) -> None:
        self.scorers.append((option, lambda scores, rows: scorer(scores, *settings)))

    def _add_mass_cut(self, option: str, cut: truncation.MassCut, *followers: float | None) -> None:
        """A sampler can honour the last cut without sorting, so it is left that one, unless it is watched."""
        config = self.config
        is_last = not any([*followers, config.epsilon, config.eta, config.mirostat])
        if is_last and config.strategy in ("sample", "mbr") and not self.on_scores:
            self.left_to_sampler = cut
        else:
            self._add(option, cut)

    def __call__(self, rows: Rows) -> tuple[Scores, Scores]:
        """The stepper's own scores of the tokens not banned, and what the scorers make of them."""
        scores = log_probs = rows.stepper.scores(rows.features).index_fill_(1, self.never, -math.inf)
        watch = self.on_scores
        if watch:
            watch("model", scores)
        if self.has_glossary:  # which may overrule a ban, and then reports the stepper's score
            scores = log_probs.clone()
        if rows.position < self.latest_eos_ban:
            too_short = rows.per_row([EOS if rows.position < job.earliest_eos else PAD for job in rows.jobs])
            ban_(scores, too_short[:, None])
            if watch:
                watch("min_tokens", scores)
        if rows.history is not None:
            if n := self.config.no_repeat_ngram:
                ban_(scores, repeating_tokens(rows.history, n))
                if watch:
                    watch("no_repeat_ngram", scores)
            if penalty := self.config.repetition_penalty:
                scores = penalise_repeats(scores, rows.history, penalty)
                if watch:
                    watch("repetition_penalty", scores)
        for option, scorer in self.scorers:
            scores = scorer(scores, rows)
            if watch:
                watch(option, scores)
        if rows.position < self.longest_prefix:
            scores = _force(scores, rows.prefix_tokens())
        return log_probs, scores

    def advance(
        self,
        rows: Rows,
        tokens: Int[Tensor, " new"],
        parents: Int[Tensor, " new"] | None = None,
        kept: Int[Tensor, " kept"] | None = None,
    ) -> Rows:
        """`Rows.advance`, with the scorers' states in step."""
        rows = rows.advance(tokens, parents, kept)
        for scorer in self.with_state:
            scorer.follow(tokens, parents, rows)
        return rows

    def skip_prefixes(self, rows: Rows) -> Rows:
        """While every row is inside its prefix there is nothing to choose, so nothing is scored."""
        while rows.position < self.longest_prefix and all(rows.position < job.start for job in rows.jobs):
            rows = self.advance(rows, rows.prefix_tokens())
        return rows


def _force(scores: Scores, tokens: Int[Tensor, " rows"]) -> Scores:
    """Leave a row that is still inside its prefix one choice, at no cost."""
    forced = (tokens >= 0).nonzero()[:, 0]
    scores = scores.index_fill(0, forced, -math.inf)
    scores[forced, tokens[forced]] = 0.0
    return scores
