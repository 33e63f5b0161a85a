"""Small models, and slow, obvious ways to score their outputs."""

import copy
import math
from typing import NamedTuple

import torch

from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.decode import decode
from seq2seq.decoding.search import Request
from seq2seq.stepper import OnNumpy, Packing, Step
from seq2seq.tokens import EOS, SOS

DEVICE = None
"""Where `run` searches. The fixture `both_libraries` sets it."""


class ToyState(NamedTuple):
    hidden: torch.Tensor
    memory: torch.Tensor  # one row for each input, shared by its rows as an encoder's memory is
    packing: Packing | None = None

    def owners(self):
        """Each row's input, by its place in the grid."""
        if self.packing:
            return torch.as_tensor(self.packing.places) // (len(self.packing.rows) // len(self.memory))
        return torch.arange(len(self.hidden)) // (len(self.hidden) // len(self.memory))

    def select(self, rows, inputs=None, packing=None):
        kept = torch.arange(len(self.memory)) if inputs is None else torch.as_tensor(inputs)
        new = ToyState(self.hidden[rows], self.memory[kept], packing)
        assert torch.equal(self.owners()[rows], kept[new.owners()]), "rows left their input"
        return new


class Toy:
    """A random RNN whose scores depend on its input, a number, and on every token so far."""

    def __init__(self, inputs, vocabulary=12, *, seed=0, eos_bias=0.0, sharpness=0.6):
        self.inputs = list(inputs)
        self.settings = {"vocabulary": vocabulary, "seed": seed, "eos_bias": eos_bias, "sharpness": sharpness}
        random = torch.Generator().manual_seed(seed)
        self.embeddings = torch.randn(vocabulary, 8, generator=random)
        self.recurrent = torch.randn(8, 8, generator=random) * 0.3
        self.output = torch.randn(8, vocabulary, generator=random) * sharpness
        self.bias = torch.zeros(vocabulary).index_fill_(0, torch.tensor(EOS), eos_bias)
        self.rows_scored = []

    def given(self, inputs):
        return Toy(inputs, **self.settings)

    def start(self):
        memory = torch.sin((torch.tensor(self.inputs)[:, None] + 1.0) * torch.arange(1, 9))
        return ToyState(torch.zeros_like(memory), memory)

    def step(self, tokens, state):
        memory = state.memory[state.owners()]
        hidden = torch.tanh(self.embeddings[tokens] + state.hidden @ self.recurrent + memory)
        return Step(hidden, state._replace(hidden=hidden))

    def scores(self, features):
        self.rows_scored.append(len(features))
        return (features @ self.output + self.bias).log_softmax(-1)

    def embed(self, tokens):
        return self.embeddings[tokens]


class Fixed(Toy):
    """The same distribution at every step: these probabilities for eos and the tokens after it."""

    def __init__(self, inputs, probs):
        super().__init__(inputs, EOS + len(probs))
        self.log_probs = torch.cat([torch.zeros(EOS), torch.as_tensor(probs)]).log()

    def scores(self, features):
        self.rows_scored.append(len(features))
        return self.log_probs.repeat(len(features), 1)


def run(toy, requests=8, decode_options=None, **options):
    """Decode. A number stands for a request of that length for each input, seeded by the input."""
    if isinstance(requests, int):
        requests = [Request(requests, seed=number) for number in toy.inputs]
    if DEVICE is None:
        toy = on_numpy(toy)
    return decode(toy, requests, DecodingConfig(**options), device=DEVICE, **(decode_options or {}))


def on_numpy(stepper):
    if not hasattr(stepper, "members"):
        return OnNumpy(stepper)
    stepper = copy.copy(stepper)
    stepper.members = list(map(OnNumpy, stepper.members))
    return stepper


def texts(results):
    return [[hypothesis.tokens for hypothesis in hypotheses] for hypotheses in results]


def features_along(stepper, tokens):
    """The features of a stepper's only input after sos and after each token."""
    state, features = stepper.start(), []
    for token in [SOS, *tokens]:
        step = stepper.step(torch.tensor([token]), state)
        state = step.state
        features.append(step.features)
    return torch.cat(features)


def forced(stepper, hypothesis, prefix=()):
    """Forced decoding's log-probabilities of a hypothesis."""
    tokens = [*prefix, *hypothesis.tokens, *[EOS] * hypothesis.ended]
    scores = stepper.scores(features_along(stepper, tokens[:-1]))
    return scores[range(len(tokens)), tokens][len(prefix) :].tolist()


def enumerate_outputs(stepper, limit, prefix=(), renormalise=False, so_far=()):
    """The total score of every output. Those that end have eos last."""
    scores = stepper.scores(features_along(stepper, [*prefix, *so_far])[-1:])[0, EOS:]
    totals = {}
    for token, score in enumerate((scores.log_softmax(0) if renormalise else scores).tolist(), EOS):
        path = (*so_far, token)
        if score == -math.inf:
            continue
        if token == EOS or len(path) == limit:
            totals[path] = score
        else:
            below = enumerate_outputs(stepper, limit, prefix, renormalise, path)
            totals |= {output: score + total for output, total in below.items()}
    return totals


def spelled(hypothesis):
    return (*hypothesis.tokens, *[EOS] * hypothesis.ended)
