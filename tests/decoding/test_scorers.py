"""Each scorer against its definition, and against Transformers where that has it."""

import math

import pytest
import torch
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st

from seq2seq.decoding import logits, truncation
from seq2seq.kernels import topk
from seq2seq.tokens import EOS

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)

on_both = pytest.mark.parametrize("kind", [torch.Tensor.numpy, torch.Tensor.clone], ids=["numpy", "torch"])


@st.composite
def distributions(draw):
    """Unnormalised scores: peaked or flat, whole or partly masked, in rows short or long."""
    random = torch.Generator().manual_seed(draw(st.integers(0, 10**6)))
    shape = draw(st.sampled_from([(1, 5), (3, 70), (2, 1003), (17, 2048), (9, 4001)]))
    scores = torch.randn(shape, generator=random) * draw(st.sampled_from([0.1, 3.0, 20.0]))
    masked = torch.rand(shape, generator=random) < draw(st.sampled_from([0.0, 0.5, 0.999]))
    masked[:, -2] = False
    return scores.masked_fill(masked, -math.inf)


TRUNCATIONS = {
    "top_k": (truncation.top_k, hf.TopKLogitsWarper, [1, 3, 50, 10**6]),
    "top_p": (lambda scores, p: truncation.top_p(p)(scores), hf.TopPLogitsWarper, [0.01, 0.5, 0.9]),
    "min_p": (truncation.min_p, hf.MinPLogitsWarper, [0.001, 0.05, 1.0]),
    "typical": (lambda scores, p: truncation.typical(p)(scores), hf.TypicalLogitsWarper, [0.01, 0.5, 0.9]),
    "epsilon": (truncation.epsilon, hf.EpsilonLogitsWarper, [3e-4, 0.02, 0.99]),
    "eta": (truncation.eta, hf.EtaLogitsWarper, [3e-4, 0.02, 0.99]),
}


@pytest.mark.parametrize("name", TRUNCATIONS)
@on_both
@seeded
@given(scores=distributions(), data=st.data())
def test_truncation_keeps_what_transformers_keeps(kind, name, scores, data):
    ours, theirs, values = TRUNCATIONS[name]
    value, before = data.draw(st.sampled_from(values)), scores.clone()
    cut = torch.as_tensor(ours(kind(scores), value))
    kept = cut.isfinite()
    assert torch.equal(scores, before)
    assert kept.any(-1).all()
    assert torch.equal(cut, scores.masked_fill(~kept, -math.inf))
    # In a long row, rounding can swap the two tokens at the boundary.
    differences = (kept != theirs(value)(None, scores.clone()).isfinite()).sum(-1)
    assert differences.max() <= 2 * (scores.shape[1] > 1000 and name != "top_k")


@pytest.mark.parametrize("make", [truncation.top_p, truncation.typical])
@seeded
@given(scores=distributions(), mass=st.sampled_from([0.2, 0.9]))
def test_a_mass_cut_can_judge_one_token_without_sorting(make, scores, mass):
    cut, probs = make(mass), scores.softmax(-1)
    tokens = torch.multinomial(probs, 1, generator=torch.Generator().manual_seed(0))
    assert torch.equal(cut.drops(tokens, scores, probs), cut(scores).gather(1, tokens)[:, 0].isinf())


@pytest.mark.parametrize(
    ("name", "value", "probs", "expected"),
    [
        ("top_p", 0.6, [0.5, 0.3, 0.2], [1, 1, 0]),  # the token that crosses P stays
        ("top_p", 1e-300, [0.2, 0.5, 0.3], [0, 1, 0]),
        ("top_p", 0.5, [0.4, 0.3, 0.3], [1, 1, 1]),  # ties stay
        ("top_k", 1, [0.2, 0.4, 0.4], [0, 1, 0]),  # but top-1 is greedy
        ("top_k", 2, [1.0, 0.0, 0.0], [1, 0, 0]),
        ("typical", 0.5, [0.4, 0.15, 0.15, 0.15, 0.15, 0.0], [0, 1, 1, 1, 1, 0]),  # drops the argmax
        ("epsilon", 0.9, [0.5, 0.3, 0.2], [1, 0, 0]),
        ("eta", 0.25, [0.5, 0.33, 0.17], [1, 1, 0]),  # the bar is 0.182 in nats, and 0.116 in bits
    ],
)
def test_truncation_of_small_distributions(name, value, probs, expected):
    assert TRUNCATIONS[name][0](torch.tensor([probs]).log(), value)[0].isfinite().tolist() == expected


def history_for(scores, length):
    random = torch.Generator().manual_seed(length)
    return torch.randint(1, 4, (len(scores), length), generator=random)


@seeded
@given(scores=distributions(), length=st.integers(1, 20), penalty=st.sampled_from([0.5, 1.3]))
def test_repetition_penalty_equals_transformers(scores, length, penalty):
    history = history_for(scores, length)
    expected = hf.RepetitionPenaltyLogitsProcessor(penalty)(history, scores.clone())
    torch.testing.assert_close(logits.penalise_repeats(scores, history, penalty), expected)


@seeded
@given(length=st.integers(0, 30), n=st.integers(1, 4))
def test_no_repeat_ngram_equals_transformers(length, n):
    scores = torch.zeros(6, 5).index_fill(1, torch.tensor(0), -math.inf)
    history = history_for(scores, length)
    expected = hf.NoRepeatNGramLogitsProcessor(n)(history, scores.clone())
    assert torch.equal(logits.ban_(scores, logits.repeating_tokens(history, n)), expected)


def test_a_ban_gives_way_only_in_a_row_that_it_would_empty():
    scores = torch.tensor([[0, 0, 0, 1, 0], [0, 0, 0, 0.5, 0.5]]).log()
    assert logits.ban_(scores, torch.full((2, 1), EOS))[:, EOS].tolist() == [0, -math.inf]


@seeded
@given(scores=distributions(), k=st.sampled_from([1, 5, 40]))
def test_largest_equals_topk(scores, k):
    values, columns = map(torch.as_tensor, topk.largest(scores.numpy(), k))
    assert torch.equal(values, scores.topk(min(k, scores.shape[1])).values)
    assert torch.equal(values, scores.gather(1, columns))
    assert all(len(set(row)) == len(row) for row in columns.tolist())


@on_both
@seeded
@given(scores=distributions(), mass=st.sampled_from([1e-30, 0.3, 0.77, 1.0, 2.0]))
def test_first_reaching_inverts_the_running_sum(kind, scores, mass):
    probs = scores.softmax(-1)
    place = torch.as_tensor(topk.first_reaching(kind(probs), kind(torch.full((len(probs), 1), mass))))
    weight, reached = probs.gather(1, place), probs.double().cumsum(-1).gather(1, place)
    assert (weight > 0).all()
    assert (reached >= min(mass, 1) - 1e-5).all()
    assert (reached - weight <= min(mass, 1) + 1e-5).all()
