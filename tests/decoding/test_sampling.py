"""What the strategies that draw draw, and how often."""

import math
from collections import Counter
from itertools import permutations

import pytest
import torch
import transformers as hf
from sacrebleu import CHRF

from seq2seq.decoding.sampling import StochasticBeam
from seq2seq.decoding.search import Request
from seq2seq.tokens import EOS
from tests.decoding.toys import Fixed, Toy, enumerate_outputs, run, spelled, texts

pytestmark = pytest.mark.usefixtures("both_libraries")


def assert_frequencies(draws, probs):
    counts, total = Counter(draws), len(draws)
    assert counts.keys() <= {outcome for outcome, prob in probs.items() if prob > 0}
    for outcome, prob in probs.items():
        assert abs(counts[outcome] - total * prob) <= 4 * math.sqrt(total * prob * (1 - prob)) + 1, outcome


def output_probs(toy, limit):
    totals = enumerate_outputs(toy.given([0]), limit, renormalise=True)
    return {path: math.exp(total) for path, total in totals.items()}


def test_samples_follow_the_model():
    toy = Toy([0] * 8, vocabulary=6)
    results = run(toy, [Request(3, seed=seed) for seed in range(8)], samples=1000)
    assert_frequencies([spelled(path) for paths in results for path in paths], output_probs(toy, 3))


@pytest.mark.parametrize(
    ("options", "warpers"),
    [
        ({"temperature": 0.5}, [hf.TemperatureLogitsWarper(0.5)]),
        ({"top_p": 0.6}, [hf.TopPLogitsWarper(0.6)]),
        ({"typical": 0.4}, [hf.TypicalLogitsWarper(0.4)]),
        ({"top_p": 0.8, "typical": 0.5}, [hf.TopPLogitsWarper(0.8), hf.TypicalLogitsWarper(0.5)]),
        ({"top_p": 0.7, "epsilon": 0.15}, [hf.TopPLogitsWarper(0.7), hf.EpsilonLogitsWarper(0.15)]),
        ({"min_p": 0.2, "eta": 0.3}, [hf.MinPLogitsWarper(0.2), hf.EtaLogitsWarper(0.3)]),
        (
            {"temperature": 2, "top_k": 5, "top_p": 0.7},
            [hf.TemperatureLogitsWarper(2.0), hf.TopKLogitsWarper(5), hf.TopPLogitsWarper(0.7)],
        ),
        ({"min_tokens": 1}, [hf.MinLengthLogitsProcessor(1, EOS)]),
    ],
)
def test_draws_follow_transformers_scorers_in_order(options, warpers):
    toy = Fixed(range(4), [0.12, 0.35, 0.02, 0.2, 0.06, 0.14, 0.08, 0.03])
    expected = hf.LogitsProcessorList(warpers)(torch.zeros(1, 0), toy.log_probs[None].clone()).softmax(-1)
    draws = [spelled(path)[0] for paths in run(toy, 1, samples=1000, **options) for path in paths]
    assert_frequencies(draws, dict(enumerate(expected[0].tolist())))


def test_a_seed_gives_the_same_text_and_another_seed_other_text():
    requests = [Request(150, seed=seed) for seed in (1, 1, 2)]
    (first,), (again,), (other,) = texts(run(Fixed([0] * 3, [0] + [0.1] * 10), requests, strategy="sample"))
    assert first == again != other
    assert first[:64] != first[64:128]  # numbers are drawn 64 positions ahead


ZIPF = torch.cat([torch.zeros(1), torch.arange(1, 1000).pow(-1.1)])
ZIPF /= ZIPF.sum()


@pytest.mark.parametrize("target", [3, 5])
def test_mirostat_holds_the_surprise_under_the_model_at_its_target(target):
    toy = Fixed(range(3), ZIPF)
    for (path,) in run(toy, [Request(600 + 200 * seed, seed=seed) for seed in range(3)], mirostat=target):
        assert -sum(path.log_probs) / len(path.tokens) / math.log(2) == pytest.approx(target, abs=0.1)


def test_mirostat_keeps_each_draw_under_its_own_rows_mu():
    requests = [Request(20 + 10 * seed, prefix=[900] * 5 * seed, seed=seed) for seed in range(3)]
    results = run(Fixed(range(3), ZIPF), requests, mirostat=3, mirostat_rate=0.5, samples=20, top_k=500)
    margins = []
    for path in [path for paths in results for path in paths]:
        mu = 6
        for surprise in [-log_prob / math.log(2) for log_prob in path.log_probs]:
            if surprise > -math.log2(ZIPF.max()) + 1e-4:  # the likeliest token always stays
                margins.append(mu - surprise)
            mu -= 0.5 * (surprise - 3)
    # The cut sees the top k renormalised, while the update sees the whole distribution.
    assert min(margins) == pytest.approx(math.log2(ZIPF[:501].sum()), abs=0.01)


def test_stochastic_beam_samples_without_replacement():
    toy = Toy([0] * 3000, vocabulary=6)
    requests = [Request(2, seed=seed) for seed in range(3000)]
    pairs = [
        frozenset(map(spelled, paths)) for paths in run(toy, requests, strategy="stochastic-beam", samples=2)
    ]
    probs, expected = output_probs(toy, 2), Counter()
    for first, second in permutations(probs, 2):
        expected[frozenset([first, second])] += probs[first] * probs[second] / (1 - probs[first])
    assert_frequencies(pairs, expected)


def test_stochastic_beam_stops_early_without_loss(monkeypatch):
    early = run(Toy(range(20)), 12, strategy="stochastic-beam", samples=3)
    monkeypatch.setattr(StochasticBeam, "bounds", lambda *_: math.inf)
    assert texts(early) == texts(run(Toy(range(20)), 12, strategy="stochastic-beam", samples=3))


def test_sampling_under_a_beam_returns_the_likeliest_of_the_drawn():
    drawn = run(Toy(range(5)), strategy="stochastic-beam", samples=5)
    likeliest = [[max(paths, key=lambda path: sum(path.log_probs)).tokens] for paths in drawn]
    assert texts(run(Toy(range(5)), strategy="sample", beam=5)) == likeliest


def test_mbr_takes_the_sample_with_the_highest_mean_chrf():
    metric = CHRF()

    def chrf(hypothesis, reference):
        hypothesis, reference = ("".join(chr(97 + token) for token in own) for own in (hypothesis, reference))
        return metric.sentence_score(hypothesis, [reference]).score

    def utility(samples):
        return [[chrf(hypothesis, reference) for reference in samples] for hypothesis in samples]

    toy, options = Toy(range(3), vocabulary=7, eos_bias=1), {"samples": 16, "min_tokens": 1}
    pools = texts(run(toy, 5, epsilon=0.02, **options))
    assert any(len(set(map(tuple, pool))) < len(pool) for pool in pools)  # duplicates must count
    results = run(toy, 5, {"utility": utility}, strategy="mbr", n_best=2, **options)
    for pool, found in zip(pools, results, strict=True):
        means = {tuple(own): sum(chrf(own, reference) for reference in pool) / 16 for own in pool}
        assert [path.score for path in found] == pytest.approx(sorted(means.values(), reverse=True)[:2])
        assert found[0].score == pytest.approx(means[tuple(found[0].tokens)])
