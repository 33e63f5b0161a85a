import copy
import itertools

import pytest
import torch
from torch.testing import assert_close

from seq2seq.data.batching import Batches, Examples, in_memory, padded_source
from seq2seq.model.config import ModelConfig
from seq2seq.model.layers import TiedOutput
from seq2seq.model.seq2seq import BoundNetwork, Seq2Seq
from seq2seq.tokens import EOS, SOS

CLOSE = {"atol": 2e-5, "rtol": 1e-4}
SOURCES = [[5, 6, 7, 8, 19], [9], [10, 4, 11]]
TARGETS = [[4, 5], [6, 7, 8, 9, 10, 11], [12]]
SHAPES = {
    "default": {},
    "deep gru": {"cell": "gru", "encoder_layers": 2, "decoder_layers": 3, "encoder_size": 5},
    "one-way untied": {"bidirectional": False, "tie_embeddings": False, "feedforward_size": 0, "heads": 1},
    "additive rnn": {"cell": "rnn", "attention_type": "additive", "decoder_layers": 2},
    "dot": {"attention_type": "dot"},
    "general": {"attention_type": "general", "encoder_size": 5},
    "no attention": {"attention": False, "decoder_layers": 2},
    "no feedback": {"attention": False, "feedback": False, "cell": "gru"},
}


def build(device="cpu", ratio=1.3, **shape):
    torch.manual_seed(0)
    return Seq2Seq(ModelConfig(embedding_size=8, hidden_size=12, **shape), 20, 15, ratio).to(device)


@pytest.fixture(params=SHAPES)
def network(request, device):
    return build(device, **SHAPES[request.param])


def batches_of(network, sources, targets, window=99):
    batches = Batches(Examples(sources and in_memory(sources), in_memory(targets)), 1000, window, False)
    return [batches.build(plan).to(network.embedding.weight.device) for plan in batches.plan()]


def loss_of(network, sources, targets, window=99):
    total, carried = 0, ()
    for batch in batches_of(network, sources, targets, window):
        loss, _, carried = network(batch, carried, 0.0)
        total = total + loss
    return total


def stepper_of(network, sources):
    return BoundNetwork(network, padded_source(sources).to(network.embedding.weight.device), len(sources))


def test_stepping_equals_unrolling(network, device):
    stepper, target = stepper_of(network, SOURCES[:1]), TARGETS[1]
    state, total = stepper.start(), 0
    for fed, wanted in zip([SOS, *target], [*target, EOS], strict=True):
        features, state, _ = stepper.step(torch.tensor([fed], device=device), state)
        total -= stepper.scores(features)[0, wanted]
    assert_close(total, loss_of(network, SOURCES[:1], [target]), **CLOSE)


def test_padding_changes_neither_the_loss_nor_any_gradient(network):
    together = loss_of(network, SOURCES, TARGETS)
    alone = sum(loss_of(network, [source], [target]) for source, target in zip(SOURCES, TARGETS, strict=True))
    assert_close(together, alone, **CLOSE)
    parameters = list(network.parameters())
    assert_close(torch.autograd.grad(together, parameters), torch.autograd.grad(alone, parameters), **CLOSE)


def test_beams_share_their_sentences_memory(network, device):
    def ids(*values):
        return torch.tensor(values, device=device)

    shared = stepper_of(network, SOURCES)
    state = shared.step(ids(SOS, SOS, SOS), shared.start()).state.select(ids(0, 0, 2, 2), ids(0, 2))
    copied = stepper_of(network, [SOURCES[0], SOURCES[0], SOURCES[2], SOURCES[2]])
    expected = copied.step(ids(4, 5, 6, 7), copied.step(ids(SOS, SOS, SOS, SOS), copied.start()).state)
    step = shared.step(ids(4, 5, 6, 7), state)
    assert_close((step.features, step.attention), (expected.features, expected.attention), **CLOSE)
    assert state.memory is None or len(getattr(state.memory, "source", state.memory).keys) == 2


PAPERS = {
    "additive": lambda own, h, s: own.v @ torch.tanh(own.W.weight @ h + own.U.weight @ s),
    "dot": lambda own, h, s: h @ s,
    "general": lambda own, h, s: h @ own.W.weight @ s,
}


@pytest.mark.parametrize("kind", PAPERS)
def test_classic_attention_equals_its_papers_equations(kind):
    attention, lengths = build(attention_type=kind).decoder.attention, [4, 2]
    h, states = torch.randn(3, 2, 12), torch.randn(4, 2, 12)
    memory = attention.remember(states, None, torch.arange(4)[:, None] < torch.tensor(lengths))
    contexts = attention(h, memory)[0]
    for time, row in itertools.product(range(3), range(2)):
        source = states[: lengths[row], row]
        weights = torch.stack([PAPERS[kind](attention, h[time, row], s) for s in source]).softmax(0)
        assert_close(contexts[time, row], weights @ source, **CLOSE)


def test_an_edited_output_layer_is_what_the_loss_uses(monkeypatch):
    assert build().loss_is_fused
    before = loss_of(build(), SOURCES, TARGETS)
    monkeypatch.setattr(TiedOutput, "forward", lambda self, x: 2 * x @ self.weight.t() + self.bias)
    network = build()
    (batch,) = batches_of(network, SOURCES, TARGETS)
    assert before != loss_of(network, SOURCES, TARGETS)
    assert_close(loss_of(network, SOURCES, TARGETS), -network.log_probs(batch, ())[0].sum())


def test_attention_is_a_distribution_over_the_real_source_tokens():
    stepper = stepper_of(build(), SOURCES)
    weights = stepper.step(torch.full((3,), SOS), stepper.start()).attention
    assert_close(weights.sum(-1), torch.ones(3, 4))
    assert (weights > 0).sum(-1).tolist() == [[len(source) + 1] * 4 for source in SOURCES]


@pytest.mark.parametrize("feedback", [True, False])
def test_only_feedback_lets_the_produced_word_matter(feedback):
    stepper = stepper_of(build(attention=False, feedback=feedback), SOURCES[:1] * 2)
    first, second = stepper.step(torch.tensor([4, 9]), stepper.start()).features
    assert torch.allclose(first, second, atol=1e-6) != feedback


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_a_long_line_cut_into_windows_scores_as_it_does_whole(cell):
    network = build(ratio=None, cell=cell, decoder_layers=2)
    lines = [[4 + i % 11 for i in range(length)] for length in (23, 17, 2)]
    assert network.encoder is None and len(batches_of(network, None, lines, window=5)) > 3
    assert_close(loss_of(network, None, lines, window=5), loss_of(network, None, lines), **CLOSE)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.usefixtures("all_in_int8")
def test_int8_scores_are_near_the_float_ones(shape):
    network = build(**shape)
    with torch.no_grad():
        steppers = [stepper_of(own, SOURCES) for own in (network, copy.deepcopy(network).quantised())]
        exact, rounded = (s.scores(s.step(torch.full((3,), SOS), s.start()).features) for s in steppers)
    assert 0 < (exact - rounded).abs().max() < 0.05
