"""Scorers that depend on what a row has written so far."""

import math
from typing import Protocol

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional as F

from seq2seq.decoding.ranking import Column, Scores, keep_at_least, largest
from seq2seq.decoding.rows import Rows
from seq2seq.tokens import PAD

History = Int[Tensor, "rows position"]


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


class Remembers(Protocol):
    """A scorer with a state for each row."""

    def follow(self, tokens: Int[Tensor, " new"], parents: Int[Tensor, " new"] | None, rows: Rows) -> None:
        """Catch up with `rows`, which `Rows.advance` made from these tokens and parents."""
        ...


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
            self.floor[rows.per_row([rows.position <= job.start for job in rows.jobs])] = -2 * self.target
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
