"""The search loop, which extends paths until each has reached eos or its length limit.

At each step, logits processors reshape the model's scores, and a strategy chooses from them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from seq2seq.kernels.topk import Scores, argmax
from seq2seq.tokens import EOS, SOS
from seq2seq.types import State, Stepper

if TYPE_CHECKING:
    from seq2seq.decoding.logits import LogitsProcessors

RULED_OUT = -30.0
"""The score of a token that the output must hold, where it has been cut or banned."""


class Placeholder(NamedTuple):
    """A token that an output must hold exactly once."""

    token: int
    after: frozenset[int] = frozenset()
    """The placeholders that must come before it."""
    inside: frozenset[int] = frozenset()
    """The opening tags of the elements that it lies in. A closing tag lies in its own."""
    not_next_to: frozenset[int] = frozenset()
    """The tokens that it follows directly only if it must, so that an element is not left empty."""


@dataclass(frozen=True)
class Request:
    """What one input asks for. Where the config also limits the length, the tighter limit holds."""

    max_tokens: int
    """The most new tokens."""
    prefix: Sequence[int] = ()
    """A prompt or forced prefix, without sos."""
    required: Sequence[Sequence[int]] = ()
    """Phrases that beam search's output must hold."""
    seed: int = 0
    """Names the input's own random stream."""
    min_tokens: int = 0
    """The fewest new tokens."""
    source: Sequence[int] = ()
    """What to translate. The search leaves it to the stepper."""
    placeholders: tuple[Placeholder, ...] = ()

    @property
    def start(self) -> int:
        """The position of the first new token. Positions count the tokens after sos."""
        return len(self.prefix)

    @property
    def end(self) -> int:
        """The position that no token may take."""
        return len(self.prefix) + self.max_tokens


class Hypothesis(NamedTuple):
    tokens: list[int]
    """The new tokens, without the prefix, sos and eos."""
    log_probs: list[float]
    """The stepper's own score of each new token, and last of eos if it ended."""
    score: float
    """What the strategy ranked it by."""
    ended: bool
    """True if it reached eos, false if the length limit cut it."""
    proved: bool | None = None
    """Under exact search, whether nothing can score higher."""


class Rows(NamedTuple):
    """Each request's rows, about to choose the token at `position`. A value, like the state in it."""

    stepper: Stepper
    requests: list[Request]
    position: int
    features: Float[Tensor, "rows features"]
    state: State
    history: Int[Tensor, "rows position"] | None
    """The tokens so far, kept only when a processor reads them."""

    @staticmethod
    def after_sos(
        stepper: Stepper, requests: list[Request], device: torch.device | str, history: bool
    ) -> "Rows":
        sos = torch.full((len(requests),), SOS, device=device)
        step = stepper.step(sos, stepper.start())
        return Rows(stepper, requests, 0, step.features, step.state, sos[:, None][:, :0] if history else None)

    @property
    def width(self) -> int:
        return self.features.shape[0] // len(self.requests)

    def per_row(self, per_request: Sequence[float]) -> Shaped[Tensor, " rows"]:
        values = torch.from_numpy(np.repeat(per_request, self.width))
        return values.to(self.features.device, non_blocking=True)

    def prefix_tokens(self) -> Int[Tensor, " rows"]:
        """The token that each row's prefix dictates here, or -1 past its end."""
        at = self.position
        return self.per_row([request.prefix[at] if at < request.start else -1 for request in self.requests])

    def advance(
        self,
        tokens: Int[Tensor, " new"],
        parents: Int[Tensor, " new"] | None,
        kept: Int[Tensor, " kept"] | None = None,
    ) -> "Rows":
        """Extend row `parents[i]` (row i, if None) by `tokens[i]`. If requests are dropped, `kept` stay."""
        requests, state, history = self.requests, self.state, self.history
        if parents is not None:
            state = state.select(parents, kept)
            history = None if history is None else history.index_select(0, parents)
        if kept is not None:
            requests = [requests[place] for place in kept.tolist()]
        if history is not None:
            history = torch.cat([history, tokens[:, None]], dim=1)
        step = self.stepper.step(tokens, state)
        return Rows(self.stepper, requests, self.position + 1, step.features, step.state, history)

    def only(self, place: int) -> "Rows":
        """One request's row, of rows that are one to a request."""
        row, one = torch.tensor([place], device=self.features.device), slice(place, place + 1)
        history = None if self.history is None else self.history[one]
        state = self.state.select(row, row)
        return Rows(self.stepper, self.requests[one], self.position, self.features[one], state, history)


BeamScores = Float[Tensor, " rows"]
"""What a strategy has accumulated along each row's path: 0 at the start, -inf in a row that is not live."""


class Choice(NamedTuple):
    tokens: Int[Tensor, " new_rows"]
    beam_scores: Float[Tensor, " new_rows"]
    parents: Int[Tensor, " new_rows"] | None = None
    """The row that each token extends. None if each extends its own."""


class Strategy:
    wanted: float = math.inf
    """How many of a request's best finished paths are its results."""
    prefers_ended = False
    """Whether paths that the length limit cut come after all that ended."""

    def choose(self, scores: Scores, beam_scores: BeamScores, rows: Rows) -> Choice:
        """The next rows, the same number for each request."""
        raise NotImplementedError

    def keep(self, requests: Int[Tensor, " kept"]) -> None:
        """Only the requests at these places go on."""

    def scores(self, beam_scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """What finished paths are ranked by."""
        return beam_scores

    def bounds(self, beam_scores: np.ndarray, lengths: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """The best score that each live path could still finish with. No total exceeds its parent's."""
        return beam_scores

    def results(self, finished: list[Hypothesis]) -> list[Hypothesis]:
        """A request's outputs. By default, its finished paths ranked by their log-probability."""
        return best_first([path._replace(score=sum(path.log_probs)) for path in finished])


def best_first(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    return sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)


class Greedy(Strategy):
    """Take the best token. Under the degeneration penalty, this is contrastive search."""

    def choose(self, scores: Scores, beam_scores: BeamScores, rows: Rows) -> Choice:
        return Choice(argmax(scores), beam_scores)


OnChoice = Callable[[Rows, Scores, Choice], object]
"""Called at each step with the rows, their next-token scores, and what the strategy chose from them."""

_GPU_STEPS_UNREAD = 4  # reading makes a GPU wait, and a few steps too many cost less


def search(
    rows: Rows, processors: "LogitsProcessors", strategy: Strategy, on_choice: OnChoice | None
) -> list[list[Hypothesis]]:
    """Each request's finished paths, best first. A request leaves the batch once its results are settled."""
    paths, ends = Paths(rows, strategy), {request.end for request in rows.requests}
    reads_each_step = rows.features.is_cpu or on_choice or processors.is_constrained
    beam_scores, unread = torch.zeros(len(rows.requests), device=rows.features.device), []
    while True:
        rows = processors.skip_prefixes(rows)
        log_probs, scores = processors(rows)
        tokens, beam_scores, parents = choice = strategy.choose(scores, beam_scores, rows)
        if on_choice:
            on_choice(rows, scores, choice)
        chosen = log_probs.gather(1, tokens[:, None])[:, 0] if parents is None else log_probs[parents, tokens]
        unread.append((choice, chosen, rows.position + 1))
        beam_scores, kept = beam_scores.masked_fill(tokens == EOS, -math.inf), None

        if reads_each_step or len(unread) == _GPU_STEPS_UNREAD or rows.position + 1 in ends:
            while unread:
                paths.extend(*unread.pop(0))
            if dropped := paths.drop_settled():
                if not len(dropped[0]):
                    return paths.hypotheses()
                kept, staying = (torch.from_numpy(places).to(tokens.device) for places in dropped)
                strategy.keep(kept)
                tokens, beam_scores = tokens[staying], beam_scores[staying]
                parents = staying if parents is None else parents[staying]
        rows = processors.advance(rows, tokens, parents, kept)


class Finished(NamedTuple):
    """Paths that are over, one at each place of the arrays."""

    input: np.ndarray
    node: np.ndarray
    length: np.ndarray
    score: np.ndarray
    ended: np.ndarray
    """True for eos, and false for the length limit."""


class Paths:
    """The tree of all that a search has chosen. Nodes hold back-pointers, so no step copies a path."""

    def __init__(self, rows: Rows, strategy: Strategy) -> None:
        self.strategy, self.input_count = strategy, len(rows.requests)
        self.inputs = np.arange(self.input_count)
        self.starts, self.ends = np.array([(r.start, r.end) for r in rows.requests]).T
        """Of the inputs that are still in the batch."""
        self.steps: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        """For each step's nodes: the nodes before them, their tokens and their log-probabilities."""
        self.size, self.written = 0, 0
        self.tips, self.beam_scores = np.full(self.input_count, -1), np.zeros((self.input_count, 1))
        """Each row's last node, and its total by input."""
        self.finished: Finished | None = None

    def extend(self, choice: Choice, log_probs: Float[Tensor, " rows"], written: int) -> None:
        """Add a step's nodes, after which `written` tokens follow sos. File the paths that are over."""
        tokens = choice.tokens.cpu().numpy()
        before = self.tips if choice.parents is None else self.tips[choice.parents.cpu().numpy()]
        self.steps.append((before, tokens, log_probs.cpu().numpy()))
        self.tips = np.arange(self.size, self.size + len(tokens))
        self.size, self.written = self.size + len(tokens), written
        self.beam_scores = choice.beam_scores.cpu().numpy().astype(float).reshape(len(self.inputs), -1)

        ended = (tokens == EOS).reshape(self.beam_scores.shape)
        over = (ended | (self.ends == written)[:, None]) & (self.beam_scores > -math.inf)
        if over.any():
            places = over.nonzero()[0]
            lengths = written - self.starts[places]
            scores = self.strategy.scores(self.beam_scores[over], lengths)
            new = Finished(self.inputs[places], self.tips[over.ravel()], lengths, scores, ended[over])
            self.finished = Finished(*map(np.append, self.finished, new)) if self.finished else new
            self.beam_scores[over] = -math.inf

    def drop_settled(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Drop any inputs whose results cannot change, and then return the inputs and rows that stay."""
        if not self.finished:
            return None
        best, bounds = self.beam_scores.max(1), np.full(self.input_count, math.inf)
        lengths = np.maximum(self.written - self.starts, 0)
        bounds[self.inputs] = self.strategy.bounds(best, lengths, self.ends - self.starts)
        safe = self.finished.input[self.finished.score >= bounds[self.finished.input]]
        goes_on = (best > -math.inf) & (
            np.bincount(safe, minlength=self.input_count)[self.inputs] < self.strategy.wanted
        )
        if goes_on.all():
            return None
        staying = goes_on.repeat(self.beam_scores.shape[1]).nonzero()[0]
        self.inputs, self.starts, self.ends = self.inputs[goes_on], self.starts[goes_on], self.ends[goes_on]
        self.tips = self.tips[staying]
        return goes_on.nonzero()[0], staying

    def hypotheses(self) -> list[list[Hypothesis]]:
        """Each input's finished paths, as many as the strategy wants, followed back to their starts."""
        assert self.finished
        input, _, _, score, ended = self.finished
        order = np.lexsort((-score, ~ended & self.strategy.prefers_ended, input))
        ranks = np.arange(len(order)) - input[order].searchsorted(input[order])
        input, node, length, score, ended = (
            own[order[ranks < self.strategy.wanted]] for own in self.finished
        )

        before, tokens, log_probs = map(np.concatenate, zip(*self.steps, strict=True))
        stops, nodes = length.cumsum(), np.empty(length.sum(), int)
        for back in range(1, length.max() + 1):
            reaches = length >= back
            nodes[stops[reaches] - back], node = node[reaches], before[node]
        all_tokens, all_log_probs = tokens[nodes].tolist(), log_probs[nodes].tolist()

        found: list[list[Hypothesis]] = [[] for _ in range(self.input_count)]
        spans = pairwise([0, *stops.tolist()])
        for index, (start, stop), own, eos in zip(
            input.tolist(), spans, score.tolist(), ended.tolist(), strict=True
        ):
            found[index].append(
                Hypothesis(all_tokens[start : stop - eos], all_log_probs[start:stop], own, eos)
            )
        return found
