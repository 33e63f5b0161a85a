"""Logits processors: they reshape the next-token scores before a strategy chooses from them."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from seq2seq.arrays import (
    Array,
    Column,
    Device,
    Scores,
    Shaped,
    beside,
    copy,
    log_softmax,
    namespace,
    on_device,
    put_along_,
    row_max,
    row_numbers,
    take_along,
    unit_vectors,
)
from seq2seq.decoding import truncation
from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.search import Request, Rows
from seq2seq.kernels.topk import keep_at_least, largest
from seq2seq.stepper import Indices, Packing
from seq2seq.tokens import EOS, PAD, SOS, UNK

History = Shaped[Array, "rows position"]
LogitsProcessor = Callable[[Scores, Rows], Scores]
"""Reshapes next-token scores, in log space, and leaves its argument as it was."""
OnScores = Callable[[str, Scores], object]
"""Called with "model" and the stepper's scores, then with each option's name and the scores after it."""

_COLDEST = 1e-20  # a lower temperature would overflow the scores
_COST_OF_NOT_ENDING = 2.0
_COST_OF_EMPTY_ELEMENT = 100.0  # not a ban, since a row may have no other choice


def never_written(allow_unknown: bool) -> list[int]:
    return [PAD, SOS] if allow_unknown else [PAD, SOS, UNK]


class LogitsProcessors:
    """Turns the stepper's scores into the ones that a strategy chooses by."""

    def __init__(
        self,
        config: DecodingConfig,
        requests: list[Request],
        never: Sequence[int],
        device: Device,
        on_scores: OnScores | None = None,
    ) -> None:
        self.config, self.never, self.on_scores = config, on_device(never, device), on_scores
        self.longest_prefix = max(request.start for request in requests)
        self.latest_eos_ban = max(request.start + request.min_tokens for request in requests)
        self.eos_bans = on_device([request.start + request.min_tokens for request in requests], device)
        prefixes = np.full((self.longest_prefix, len(requests)), -1)
        for place, request in enumerate(requests if self.longest_prefix else ()):
            prefixes[: request.start, place] = request.prefix
        self.prefixes = on_device(prefixes, device)
        """The token that each request's prefix dictates at each position, or -1 past its end."""
        self.is_constrained = any(request.required for request in requests)
        has_placeholders = any(request.placeholders for request in requests)
        self.placeholders = RequirePlaceholders(requests, device) if has_placeholders else None
        self.needs_history = bool(
            self.placeholders or config.no_repeat_ngram or config.repetition_penalty not in (None, 1)
        )
        self.processors: list[tuple[str, LogitsProcessor]] = []
        self.with_state: list[Mirostat | DegenerationPenalty] = []
        self.left_to_sampler: truncation.MassCut | None = None
        self._add_processors(config, [request.start for request in requests])

    def _add_processors(self, config: DecodingConfig, starts: list[int]) -> None:
        if config.temperature and config.temperature != 1:
            self._add("temperature", operator.truediv, max(config.temperature, _COLDEST))
            if config.strategy == "beam":  # which compares rows with each other
                self._add("temperature", log_softmax)
        if config.mirostat:
            mirostat = Mirostat(config.mirostat, config.mirostat_rate or 0.0, starts)
            self.processors.append(("mirostat", mirostat.observe))
            self.with_state.append(mirostat)
        if config.top_k and config.degeneration_penalty:
            penalty = DegenerationPenalty(
                config.degeneration_penalty,
                config.top_k,
                on_states=config.degeneration_on == "states",
                in_log_space=config.strategy != "contrastive",
            )
            self.processors.append(("top_k", penalty))  # the cut is k's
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
            self.processors.append(("mirostat", mirostat.cut))

    def _add(self, option: str, processor: Callable[..., Scores], *settings: Any) -> None:
        self.processors.append((option, lambda scores, rows: processor(scores, *settings)))

    def _add_mass_cut(self, option: str, cut: truncation.MassCut, *followers: float | None) -> None:
        """A sampler can honour the last cut without sorting, so it is left that one, unless it is watched."""
        config = self.config
        is_last = not any([*followers, config.epsilon, config.eta, config.mirostat])
        if is_last and config.strategy in ("sample", "mbr") and not self.on_scores:
            self.left_to_sampler = cut
        else:
            self._add(option, cut)

    def __call__(self, rows: Rows) -> tuple[Scores, Scores]:
        """The stepper's own scores of the tokens not banned, and what the processors make of them."""
        scores = log_probs = rows.stepper.scores(rows.features)
        scores[:, self.never] = -math.inf
        watch = self.on_scores
        if watch:
            watch("model", scores)
        if self.is_constrained:  # which may overrule a ban, and then reports the stepper's score
            scores = copy(log_probs)
        if rows.position < self.latest_eos_ban:
            too_short = self.eos_bans[rows.origins] > rows.position
            ban_(scores, (too_short * EOS)[:, None])  # the others get pad, which is banned already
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
            if self.placeholders:
                scores = self.placeholders(scores, rows)
                if watch:
                    watch("verbatim", scores)
        for option, processor in self.processors:
            scores = processor(scores, rows)
            if watch:
                watch(option, scores)
        if rows.position < self.longest_prefix:
            scores = _force(scores, self.prefixes[rows.position][rows.origins])
        return log_probs, scores

    def advance(
        self,
        rows: Rows,
        tokens: Shaped[Array, " new"],
        parents: Indices | None = None,
        kept: np.ndarray | None = None,
        packing: Packing | None = None,
    ) -> Rows:
        """`Rows.advance`, with the processors' states in step."""
        rows = rows.advance(tokens, parents, kept, packing)
        for processor in self.with_state:
            processor.follow(tokens, parents, rows)
        return rows

    def skip_prefixes(self, rows: Rows) -> Rows:
        """While every row is inside its prefix there is nothing to choose, so nothing is scored."""
        while rows.position < self.longest_prefix and all(
            rows.position < request.start for request in rows.requests
        ):
            rows = self.advance(rows, self.prefixes[rows.position][rows.origins])
        return rows


def _force(scores: Scores, tokens: Shaped[Array, " rows"]) -> Scores:
    """Leave a row that is still inside its prefix one choice, at no cost."""
    xp = namespace(scores)
    is_forced, columns = tokens[:, None] >= 0, tokens[:, None].clip(min=0)
    scores = xp.where(is_forced, -math.inf, scores)
    return put_along_(scores, columns, xp.where(is_forced, 0.0, take_along(scores, columns)))


class RequirePlaceholders:
    """Lets each row write only its own placeholders, each once and in turn, and end only after the last.

    A row that would end too soon can write the next one instead, at a cost. The rules are tables, by request
    and by placeholder of the batch, so that applying them reads nothing back from a GPU.
    """

    def __init__(self, requests: list[Request], device: Device) -> None:
        tokens = sorted({each.token for request in requests for each in request.placeholders})
        own = np.zeros((len(requests), len(tokens)), bool)
        after, inside = np.zeros((2, *own.shape, len(tokens)), bool)
        most = max(len(each.not_next_to) for request in requests for each in request.placeholders)
        not_next_to = np.full((*own.shape, most), -1)
        for place, request in enumerate(requests):
            for each in request.placeholders:
                at = place, tokens.index(each.token)
                own[at], not_next_to[at][: len(each.not_next_to)] = True, list(each.not_next_to)
                after[at], inside[at] = (
                    [token in them for token in tokens] for them in (each.after, each.inside)
                )
        self.own, self.after, self.inside = (on_device(x, device, bool) for x in (own, after, inside))
        self.tokens, self.not_next_to = on_device(tokens, device), on_device(not_next_to, device)
        self.ends = on_device([request.end for request in requests], device)

    def __call__(self, scores: Scores, rows: Rows) -> Scores:
        assert rows.history is not None
        xp, origins, inside = namespace(scores), rows.origins, self.inside[rows.origins]
        written = (rows.history[:, :, None] == self.tokens).any(1)
        unwritten = self.own[origins] & ~written
        still_open = written & (inside & unwritten[:, :, None]).any(1)
        must_wait = (self.after[origins] & unwritten[:, None]) | (inside != still_open[:, None])
        allowed = unwritten & ~must_wait.any(2)
        lacking = allowed.any(1)  # else it has written all, or is not live and at a dead end
        out_of_room = lacking & (unwritten.sum(1) >= self.ends[origins] - rows.position)

        last = rows.history[:, -1:, None] if rows.position else SOS
        own = xp.logaddexp(scores[:, self.tokens], scores[:, EOS, None] - _COST_OF_NOT_ENDING)
        own = xp.where((self.not_next_to[origins] == last).any(2), own - _COST_OF_EMPTY_ELEMENT, own)
        scores = copy(scores)
        scores[out_of_room] = -math.inf
        scores[:, EOS] = xp.where(lacking, -math.inf, scores[:, EOS])
        scores[:, self.tokens] = xp.where(allowed, own, -math.inf)
        return scores


def penalise_repeats(scores: Scores, history: History, penalty: float) -> Scores:
    """Scale the scores of tokens already used, downwards if penalty > 1 (Keskar et al. 2019)."""
    used = take_along(scores, history)
    return put_along_(copy(scores), history, namespace(used).where(used < 0, used * penalty, used / penalty))


def repeating_tokens(history: History, n: int) -> Shaped[Array, "rows ngrams"]:
    """The tokens that would complete an n-gram a second time, with pad in the other places."""
    ngrams = max(history.shape[1] - n + 1, 0)
    endings = history[:, n - 1 :]
    for offset in range(n - 1 if ngrams else 0):
        differs = history[:, offset : offset + ngrams] != history[:, ngrams + offset, None]
        endings = namespace(history).where(differs, PAD, endings)
    return endings


def ban_(scores: Scores, tokens: Shaped[Array, "rows banned"]) -> Scores:
    """Rule tokens out in place, except in a row that would be left with none."""
    before = take_along(scores, tokens)
    best = row_max(put_along_(scores, tokens, -math.inf))
    return put_along_(scores, tokens, namespace(scores).where(best > -math.inf, -math.inf, before))


class DegenerationPenalty:
    """Among the top k, penalise a token v whose vector h_v resembles an earlier one (Su et al. 2022).

    Contrastive search scores (1 - α) · p(v) - α · max_j cos(h_v, h_j). The other strategies need log
    scores, and get ln p(v) - α / (1 - α) · max_j cos(h_v, h_j). In both, p is taken before the cut to k.
    """

    def __init__(self, alpha: float, k: int, *, on_states: bool, in_log_space: bool) -> None:
        self.alpha, self.k, self.on_states, self.in_log_space = alpha, k, on_states, in_log_space
        self.earlier: Shaped[Array, "rows position features"] | None = None

    def __call__(self, scores: Scores, rows: Rows) -> Scores:
        xp = namespace(scores)
        log_probs, tokens = largest(log_softmax(scores), self.k)
        likeness = self._likeness(tokens, rows)
        if self.in_log_space:
            penalised = log_probs - self.alpha / (1 - self.alpha) * likeness
        else:
            penalised = (1 - self.alpha) * xp.exp(log_probs) - self.alpha * likeness
            penalised = xp.where(log_probs > -math.inf, penalised, -math.inf)
        return put_along_(xp.full_like(scores, -math.inf), tokens, penalised)

    def _likeness(self, tokens: Shaped[Array, "rows k"], rows: Rows) -> Shaped[Array, "rows k"] | float:
        if self.earlier is None:
            return 0.0
        count, k = tokens.shape
        if self.on_states:
            flat = tokens.reshape(-1)
            vectors = rows.stepper.step(flat, rows.state.select(row_numbers(flat) // k)).features
            vectors = vectors.reshape(count, k, -1)
        else:
            vectors = rows.stepper.embed(tokens)
        return row_max(unit_vectors(vectors) @ self.earlier.mT)[..., 0]

    def follow(self, tokens: Shaped[Array, " new"], parents: Indices | None, rows: Rows) -> None:
        vectors = rows.features if self.on_states else rows.stepper.embed(tokens)
        newest = unit_vectors(vectors)[:, None]
        if self.earlier is None:
            self.earlier = newest
        else:
            earlier = self.earlier if parents is None else self.earlier[parents]
            self.earlier = namespace(newest).concatenate([earlier, newest], 1)


class Mirostat:
    """Mirostat 2 (Basu et al. 2020): keep -log₂ p ≤ μ; after drawing x, μ ← μ - η · (-log₂ p(x) - τ).

    μ starts at 2τ. The update reads p before any truncation, so τ is the text's surprise under the model.
    Here all is in nats, and the state is the floor on ln p, which is -μ.
    """

    def __init__(self, target_bits: float, rate: float, starts: list[int]) -> None:
        self.target, self.rate, self.starts = target_bits * math.log(2), rate, starts
        self.longest_prefix = max(starts)
        self.floor: Column = None
        self.untruncated: Scores | None = None

    def observe(self, scores: Scores, rows: Rows) -> Scores:
        self.untruncated = log_softmax(scores)
        if self.floor is None:
            self.floor = namespace(scores).zeros_like(scores[:, :1])
        if rows.position <= self.longest_prefix:
            self.floor[beside(scores, self.starts)[rows.origins] >= rows.position] = -2 * self.target
        return self.untruncated

    def cut(self, scores: Scores, rows: Rows) -> Scores:
        log_probs = scores if scores is self.untruncated else log_softmax(scores)
        return keep_at_least(namespace(scores).minimum(self.floor, row_max(log_probs)), log_probs, scores)

    def follow(self, tokens: Shaped[Array, " new"], parents: Indices | None, rows: Rows) -> None:
        if self.untruncated is None:  # the tokens came from prefixes
            return
        if parents is None:
            drawn = take_along(self.untruncated, tokens[:, None])
        else:
            drawn, self.floor = self.untruncated[parents, tokens][:, None], self.floor[parents]
        self.floor = self.floor - self.rate * (drawn + self.target)
        self.untruncated = None
