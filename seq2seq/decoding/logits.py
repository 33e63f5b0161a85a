"""Logits processors: they reshape the next-token scores before a strategy chooses from them."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional as F

from seq2seq.decoding import truncation
from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.search import Placeholder, Request, Rows
from seq2seq.kernels.topk import Column, Scores, keep_at_least, largest
from seq2seq.tokens import EOS, PAD, SOS, UNK

History = Int[Tensor, "rows position"]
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
        never: Int[Tensor, " banned"],
        on_scores: OnScores | None = None,
    ) -> None:
        self.config, self.never, self.on_scores = config, never, on_scores
        self.longest_prefix = max(request.start for request in requests)
        self.latest_eos_ban = max(request.start + request.min_tokens for request in requests)
        self.is_constrained = any(request.required for request in requests)
        self.placeholders = tuple(
            sorted({each.token for request in requests for each in request.placeholders})
        )
        self.needs_history = bool(
            self.placeholders or config.no_repeat_ngram or config.repetition_penalty not in (None, 1)
        )
        self.processors: list[tuple[str, LogitsProcessor]] = []
        self.with_state: list[Mirostat | DegenerationPenalty] = []
        self.left_to_sampler: truncation.MassCut | None = None
        self._add_processors(config)

    def _add_processors(self, config: DecodingConfig) -> None:
        if config.temperature and config.temperature != 1:
            self._add("temperature", torch.div, max(config.temperature, _COLDEST))
            if config.strategy == "beam":  # which compares rows with each other
                self._add("temperature", torch.log_softmax, -1)
        if config.mirostat:
            mirostat = Mirostat(config.mirostat, config.mirostat_rate or 0.0, self.longest_prefix)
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
        scores = log_probs = rows.stepper.scores(rows.features).index_fill_(1, self.never, -math.inf)
        watch = self.on_scores
        if watch:
            watch("model", scores)
        if self.is_constrained:  # which may overrule a ban, and then reports the stepper's score
            scores = log_probs.clone()
        if rows.position < self.latest_eos_ban:
            too_short = [rows.position < request.start + request.min_tokens for request in rows.requests]
            ban_(
                scores, (rows.per_row(too_short) * EOS)[:, None]
            )  # the others get pad, which is banned already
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
                scores = require_placeholders(scores, rows, self.placeholders)
                if watch:
                    watch("verbatim", scores)
        for option, processor in self.processors:
            scores = processor(scores, rows)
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
        """`Rows.advance`, with the processors' states in step."""
        rows = rows.advance(tokens, parents, kept)
        for processor in self.with_state:
            processor.follow(tokens, parents, rows)
        return rows

    def skip_prefixes(self, rows: Rows) -> Rows:
        """While every row is inside its prefix there is nothing to choose, so nothing is scored."""
        while rows.position < self.longest_prefix and all(
            rows.position < request.start for request in rows.requests
        ):
            rows = self.advance(rows, rows.prefix_tokens())
        return rows


def _force(scores: Scores, tokens: Int[Tensor, " rows"]) -> Scores:
    """Leave a row that is still inside its prefix one choice, at no cost."""
    forced = (tokens >= 0).nonzero()[:, 0]
    scores = scores.index_fill(0, forced, -math.inf)
    scores[forced, tokens[forced]] = 0.0
    return scores


def require_placeholders(scores: Scores, rows: Rows, tokens: tuple[int, ...]) -> Scores:
    """Let each row write only its own placeholders, each once and in turn, and end only after the last.

    `tokens` are all of the batch's. A row that would end too soon can write the next one instead, at a cost.
    """
    assert rows.history is not None
    columns = rows.history.new_tensor(tokens)
    bits = 1 << torch.arange(len(tokens), device=scores.device)  # a set of placeholders is one integer
    written = ((rows.history[:, :, None] == columns).any(1) * bits).sum(1).tolist()
    last = rows.history[:, -1].tolist() if rows.position else [SOS] * len(written)
    width, allowed, too_soon = rows.width, [0] * len(written), [0] * len(written)
    lacking, out_of_room = [], []
    for place, request in enumerate(rows.requests):
        for row in range(place * width, (place + 1) * width) if request.placeholders else ():
            following = _next_placeholders(request.placeholders, tokens, written[row])
            if not following:  # it has written all, or is not live and at a dead end
                continue
            lacking.append(row)
            if len(request.placeholders) - written[row].bit_count() >= request.end - rows.position:
                out_of_room.append(row)
            for bit, each in following:
                allowed[row] |= bit
                too_soon[row] |= bit * (last[row] in each.not_next_to)

    is_allowed, is_too_soon = bits.new_tensor([allowed, too_soon])[:, :, None] & bits != 0
    own = torch.logaddexp(scores[:, columns], scores[:, EOS, None] - _COST_OF_NOT_ENDING)
    own.sub_(_COST_OF_EMPTY_ELEMENT * is_too_soon).masked_fill_(~is_allowed, -math.inf)
    scores = scores.index_fill(0, bits.new_tensor(out_of_room), -math.inf)
    scores[:, EOS].index_fill_(0, bits.new_tensor(lacking), -math.inf)
    return scores.index_copy_(1, columns, own)


@lru_cache(maxsize=2**14)
def _next_placeholders(
    placeholders: tuple[Placeholder, ...], tokens: tuple[int, ...], written: int
) -> list[tuple[int, Placeholder]]:
    """Those whose turn it is, each with its bit. Bit i of `written` stands for `tokens[i]`."""
    done = {token for i, token in enumerate(tokens) if written >> i & 1}
    unwritten = [each for each in placeholders if each.token not in done]
    still_open = done & {tag for each in unwritten for tag in each.inside}
    following = (each for each in unwritten if each.after <= done and each.inside == still_open)
    return [(1 << tokens.index(each.token), each) for each in following]


def penalise_repeats(scores: Scores, history: History, penalty: float) -> Scores:
    """Scale the scores of tokens already used, downwards if penalty > 1 (Keskar et al. 2019)."""
    used = scores.gather(1, history)
    lowered = F.leaky_relu_(used, penalty**2).div_(penalty)  # negative: · penalty; positive: / penalty
    return scores.scatter(1, history, lowered)


def repeating_tokens(history: History, n: int) -> Int[Tensor, "rows ngrams"]:
    """The tokens that would complete an n-gram a second time, with pad in the other places."""
    ngrams = max(history.shape[1] - n + 1, 0)
    endings = history[:, n - 1 :]
    for offset in range(n - 1 if ngrams else 0):
        differs = history[:, offset : offset + ngrams] != history[:, ngrams + offset, None]
        endings = endings.masked_fill(differs, PAD)
    return endings


def ban_(scores: Scores, tokens: Int[Tensor, "rows banned"]) -> Scores:
    """Rule tokens out in place, except in a row that would be left with none."""
    before = scores.gather(1, tokens)
    best = scores.scatter_(1, tokens, -math.inf).amax(-1, keepdim=True)
    return scores.scatter_(1, tokens, before.masked_fill_(best > -math.inf, -math.inf))


class DegenerationPenalty:
    """Among the top k, penalise a token v whose vector h_v resembles an earlier one (Su et al. 2022).

    Contrastive search scores (1 - α) · p(v) - α · max_j cos(h_v, h_j). The other strategies need log
    scores, and get ln p(v) - α / (1 - α) · max_j cos(h_v, h_j). In both, p is taken before the cut to k.
    """

    def __init__(self, alpha: float, k: int, *, on_states: bool, in_log_space: bool) -> None:
        self.alpha, self.k, self.on_states, self.in_log_space = alpha, k, on_states, in_log_space
        self.earlier: Float[Tensor, "rows position features"] | None = None

    def __call__(self, scores: Scores, rows: Rows) -> Scores:
        log_probs, tokens = largest(scores.log_softmax(-1), self.k)
        likeness = self._likeness(tokens, rows)
        if self.in_log_space:
            penalised = log_probs - self.alpha / (1 - self.alpha) * likeness
        else:
            penalised = (1 - self.alpha) * log_probs.exp() - self.alpha * likeness
            penalised.masked_fill_(log_probs.isneginf(), -math.inf)
        return torch.full_like(scores, -math.inf).scatter_(1, tokens, penalised)

    def _likeness(self, tokens: Int[Tensor, "rows k"], rows: Rows) -> Float[Tensor, "rows k"] | float:
        if self.earlier is None:
            return 0.0
        count, k = tokens.shape
        if self.on_states:
            copies = rows.state.select(torch.arange(count * k, device=tokens.device) // k)
            vectors = rows.stepper.step(tokens.flatten(), copies).features.unflatten(0, (count, k))
        else:
            vectors = rows.stepper.embed(tokens)
        return (F.normalize(vectors.float(), dim=-1) @ self.earlier.mT).amax(-1)

    def follow(self, tokens: Int[Tensor, " new"], parents: Int[Tensor, " new"] | None, rows: Rows) -> None:
        vectors = rows.features if self.on_states else rows.stepper.embed(tokens)
        newest = F.normalize(vectors.float(), dim=-1)[:, None]
        if self.earlier is None:
            self.earlier = newest
        else:
            earlier = self.earlier if parents is None else self.earlier.index_select(0, parents)
            self.earlier = torch.cat([earlier, newest], dim=1)


class Mirostat:
    """Mirostat 2 (Basu et al. 2020): keep -log₂ p ≤ μ; after drawing x, μ ← μ - η · (-log₂ p(x) - τ).

    μ starts at 2τ. The update reads p before any truncation, so τ is the text's surprise under the model.
    Here all is in nats, and the state is the floor on ln p, which is -μ.
    """

    def __init__(self, target_bits: float, rate: float, longest_prefix: int) -> None:
        self.target, self.rate, self.longest_prefix = target_bits * math.log(2), rate, longest_prefix
        self.floor: Column = torch.empty(0)
        self.untruncated: Scores | None = None

    def observe(self, scores: Scores, rows: Rows) -> Scores:
        self.untruncated = scores.log_softmax(-1)
        if not len(self.floor):
            self.floor = scores.new_zeros(len(scores), 1)
        if rows.position <= self.longest_prefix:
            self.floor[rows.per_row([rows.position <= request.start for request in rows.requests])] = (
                -2 * self.target
            )
        return self.untruncated

    def cut(self, scores: Scores, rows: Rows) -> Scores:
        log_probs = scores if scores is self.untruncated else scores.log_softmax(-1)
        return keep_at_least(self.floor.minimum(log_probs.amax(-1, keepdim=True)), log_probs, scores)

    def follow(self, tokens: Int[Tensor, " new"], parents: Int[Tensor, " new"] | None, rows: Rows) -> None:
        if self.untruncated is None:  # the tokens came from prefixes
            return
        if parents is None:
            drawn = self.untruncated.gather(1, tokens[:, None])
        else:
            drawn, self.floor = self.untruncated[parents, tokens, None], self.floor[parents]
        self.floor = self.floor.sub(drawn + self.target, alpha=self.rate)
        self.untruncated = None
