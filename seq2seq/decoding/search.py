"""The search loop, which extends paths until each has reached eos or its length limit.

At each step, logits processors reshape the model's scores, and a strategy chooses from them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from seq2seq.arrays import (
    Array,
    Device,
    Scores,
    Shaped,
    beside,
    is_numpy,
    namespace,
    on_device,
    row_numbers,
    to_numpy,
)
from seq2seq.stepper import Indices, Packing, State, Stepper, pause
from seq2seq.tokens import EOS, SOS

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
    features: Shaped[Array, "rows features"]
    state: State
    origins: Shaped[Array, " rows"]
    """Each row's request, by its place among those that the search began with."""
    history: Shaped[Array, "rows position"] | None
    """The tokens so far, kept only when a processor reads them."""
    packing: Packing | None = None

    @staticmethod
    def after_sos(stepper: Stepper, requests: list[Request], device: Device, history: bool) -> "Rows":
        pause()
        sos = on_device([SOS] * len(requests), device)
        features, state, _ = stepper.step(sos, stepper.start())
        nothing = sos[:, None][:, :0] if history else None
        return Rows(stepper, requests, 0, features, state, row_numbers(sos), nothing)

    @property
    def width(self) -> int:
        return len(self.packing.rows if self.packing else self.features) // len(self.requests)

    def advance(
        self,
        tokens: Shaped[Array, " new"],
        parents: Indices | None,
        kept: np.ndarray | None = None,
        packing: Packing | None = None,
    ) -> "Rows":
        """Extend row `parents[i]` (row i, if None) by `tokens[i]`. If requests are dropped, `kept` stay."""
        pause()
        requests, state, origins, history = self.requests, self.state, self.origins, self.history
        if parents is not None:
            state = state.select(parents, None if kept is None else beside(tokens, kept), packing)
            origins, history = origins[parents], None if history is None else history[parents]
        if kept is not None:
            requests = [requests[place] for place in kept.tolist()]
        if history is not None:
            history = namespace(tokens).concatenate([history, tokens[:, None]], 1)
        features, state, _ = self.stepper.step(tokens, state)
        return Rows(self.stepper, requests, self.position + 1, features, state, origins, history, packing)

    def only(self, place: int) -> "Rows":
        """One request's row, of rows that are one to a request."""
        row, requests = beside(self.origins, [place]), [self.requests[place]]
        state, history = self.state.select(row, row), None if self.history is None else self.history[row]
        return Rows(
            self.stepper, requests, self.position, self.features[row], state, self.origins[row], history
        )


BeamScores = Shaped[Array, " rows"]
"""What a strategy has accumulated along each row's path: 0 at the start, -inf in a row that is not live."""


class Choice(NamedTuple):
    tokens: Shaped[Array, " new_rows"]
    beam_scores: Shaped[Array, " new_rows"]
    parents: Shaped[Array, " new_rows"] | None = None
    """The row that each token extends. None if each extends its own."""


class Strategy:
    wanted: float = math.inf
    """How many of a request's best finished paths are its results."""
    prefers_ended = False
    """Whether paths that the length limit cut come after all that ended."""
    takes_packed_rows = False

    def choose(self, scores: Scores, beam_scores: BeamScores, rows: Rows) -> Choice:
        """The next rows, the same number for each request."""
        raise NotImplementedError

    def keep(self, requests: Indices) -> None:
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
        return Choice(scores.argmax(-1), beam_scores)


OnChoice = Callable[[Rows, Scores, Choice], object]
"""Called at each step with the rows, their next-token scores, and what the strategy chose from them."""

_GPU_STEPS_UNREAD = 4  # reading makes a GPU wait, and a few steps too many cost less


def search(
    rows: Rows, processors: "LogitsProcessors", strategy: Strategy, on_choice: OnChoice | None
) -> list[list[Hypothesis]]:
    """Each request's finished paths, best first. A request leaves the batch once its results are settled."""
    paths, xp = Paths(rows, strategy), namespace(rows.features)
    reads_each_step = is_numpy(rows.features) or on_choice or processors.is_constrained
    # To leave rows out is to know how many there are, which a GPU is not asked.
    packs = (
        is_numpy(rows.features) and strategy.takes_packed_rows and not (on_choice or processors.with_state)
    )
    beam_scores, unread = beside(rows.features, [0] * len(rows.requests), np.float32), []
    while True:
        rows = processors.skip_prefixes(rows)
        log_probs, scores = processors(rows)
        tokens, beam_scores, parents = choice = strategy.choose(scores, beam_scores, rows)
        if on_choice:
            on_choice(rows, scores, choice)
        chosen = log_probs[row_numbers(tokens) if parents is None else parents, tokens]
        unread.append((choice, chosen, rows.position + 1))
        beam_scores, kept, packing = xp.where(tokens == EOS, -math.inf, beam_scores), None, None

        if reads_each_step or len(unread) == _GPU_STEPS_UNREAD:
            while unread:
                paths.extend(*unread.pop(0))
            kept = paths.unsettled()
            if kept is not None:
                if not len(kept):
                    return paths.hypotheses()
                strategy.keep(beside(tokens, kept))
            if kept is not None or packs:
                staying, packing = paths.keep(kept, only_live=packs)
                staying = beside(tokens, staying)
                tokens, beam_scores = tokens[staying], beam_scores[staying]
                parents = staying if parents is None else parents[staying]
        rows = processors.advance(rows, tokens, parents, kept, packing)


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
        self.size, self.written, self.first_end = 0, 0, int(self.ends.min())
        self.tips, self.beam_scores = np.full(self.input_count, -1), np.zeros((self.input_count, 1))
        """Each row's last node, and its total by input."""
        self.finished: Finished | None = None

    def extend(self, choice: Choice, log_probs: Shaped[Array, " rows"], written: int) -> None:
        """Add a step's nodes, after which `written` tokens follow sos. File the paths that are over."""
        tokens = to_numpy(choice.tokens)
        before = self.tips if choice.parents is None else self.tips[to_numpy(choice.parents)]
        self.steps.append((before, tokens, to_numpy(log_probs)))
        self.tips = np.arange(self.size, self.size + len(tokens))
        self.size, self.written = self.size + len(tokens), written
        self.beam_scores = to_numpy(choice.beam_scores).astype(float).reshape(len(self.inputs), -1)

        over = ended = (tokens == EOS).reshape(self.beam_scores.shape)
        if written >= self.first_end:
            self.beam_scores[self.ends < written] = -math.inf  # a GPU runs on until it is read
            over = ended | (self.ends == written)[:, None]
        if np.count_nonzero(over) and np.count_nonzero(over := over & (self.beam_scores > -math.inf)):
            places = over.nonzero()[0]
            lengths = written - self.starts[places]
            scores = self.strategy.scores(self.beam_scores[over], lengths)
            new = Finished(self.inputs[places], self.tips[over.ravel()], lengths, scores, ended[over])
            self.finished = (
                Finished(*map(np.concatenate, zip(self.finished, new, strict=True))) if self.finished else new
            )
            self.beam_scores[over] = -math.inf

    def unsettled(self) -> np.ndarray | None:
        """The places of the inputs whose results may still change. None if that is all of them."""
        if not self.finished:
            return None
        best, bounds = self.beam_scores.max(1), np.full(self.input_count, math.inf)
        lengths = np.maximum(self.written - self.starts, 0)
        bounds[self.inputs] = self.strategy.bounds(best, lengths, self.ends - self.starts)
        safe = self.finished.input[self.finished.score >= bounds[self.finished.input]]
        goes_on = (best > -math.inf) & (
            np.bincount(safe, minlength=self.input_count)[self.inputs] < self.strategy.wanted
        )
        return None if goes_on.all() else goes_on.nonzero()[0]

    def keep(self, kept: np.ndarray | None, only_live: bool) -> tuple[np.ndarray, Packing | None]:
        """Go on with these inputs. Returns the rows that stay, and how they are packed."""
        stays = self.beam_scores > -math.inf if only_live else np.ones(self.beam_scores.shape, bool)
        if kept is not None:
            stays &= np.bincount(kept, minlength=len(stays))[:, None] > 0
            self.inputs, self.starts, self.ends = self.inputs[kept], self.starts[kept], self.ends[kept]
        staying = stays.ravel().nonzero()[0]
        self.tips = self.tips[staying]
        if not only_live or len(self.inputs) == 1:
            return staying, None
        return staying, Packing.of(stays.sum(1) if kept is None else stays[kept].sum(1))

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
