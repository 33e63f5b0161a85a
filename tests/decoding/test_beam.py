"""Beam search, glossaries and exact search, against enumeration and a direct implementation."""

import math

import pytest

from seq2seq.decoding.beam import Beam
from seq2seq.decoding.search import Request
from seq2seq.errors import UserError
from seq2seq.tokens import EOS, UNK
from tests.decoding.toys import Fixed, Toy, enumerate_outputs, features_along, forced, run, spelled, texts

pytestmark = pytest.mark.usefixtures("both_libraries")

PENALTIES = [
    ({}, lambda length: 1),
    ({"length_penalty": "power", "length_alpha": 1.5}, lambda length: length**1.5),
    ({"length_penalty": "power", "length_alpha": -0.5}, lambda length: length**-0.5),
    ({"length_penalty": "gnmt", "length_alpha": 3}, lambda length: ((5 + length) / 6) ** 3),
]


def ended_outputs(toy, limit, divisor=lambda length: 1, prefix=()):
    """Every output that ends and its score, best first."""
    totals = enumerate_outputs(toy, limit, prefix)
    scored = [(path, total / divisor(len(path))) for path, total in totals.items() if path[-1] == EOS]
    return sorted(scored, key=lambda pair: -pair[1])


def holds(tokens, phrase):
    return any(list(tokens[start : start + len(phrase)]) == phrase for start in range(len(tokens)))


@pytest.mark.parametrize(("penalty", "divisor"), PENALTIES)
def test_a_wide_beam_equals_enumeration(penalty, divisor):
    toy = Toy(range(3), vocabulary=7)
    for number, found in enumerate(run(toy, 4, beam=200, n_best=10, **penalty)):
        paths, scores = zip(*ended_outputs(toy.given([number]), 4, divisor)[:10], strict=True)
        assert tuple(map(spelled, found)) == paths
        assert [path.score for path in found] == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize("vocabulary", [12, 1500])
def test_a_narrow_beam_equals_a_direct_implementation(vocabulary):
    toy = Toy(range(6), vocabulary, eos_bias=math.log(vocabulary / 12))
    for number, found in enumerate(run(toy, 6, beam=4, n_best=4)):
        model, live, ended = toy.given([number]), [((), 0.0)], []
        for _ in range(6):
            children = [
                ((*path, token), total + score)
                for path, total in live
                for token, score in enumerate(model.scores(features_along(model, path))[-1].tolist())
                if token >= EOS
            ]
            best = sorted(children, key=lambda child: -child[1])[: 4 - len(ended)]
            ended += [child for child in best if child[0][-1] == EOS]
            live = [child for child in best if child[0][-1] != EOS]
        expected = sorted(ended, key=lambda child: -child[1]) + live
        assert [spelled(path) for path in found] == [path for path, _ in expected]


@pytest.mark.parametrize("penalty", [penalty for penalty, _ in PENALTIES])
@pytest.mark.parametrize("n_best", [1, 2])
def test_stopping_early_equals_running_to_the_limit(penalty, n_best, monkeypatch):
    toys = [Toy(range(40), seed=seed, sharpness=1.2) for seed in range(4)]

    def outputs():
        return [texts(run(toy, 20, beam=8, n_best=n_best, min_tokens=2, **penalty)) for toy in toys]

    early = outputs()
    monkeypatch.setattr(Beam, "bounds", lambda *_: math.inf)
    assert early == outputs()


def test_the_search_stops_once_no_live_path_can_win(monkeypatch):
    monkeypatch.setattr("seq2seq.decoding.search._GPU_STEPS_UNREAD", 1)
    toy = Fixed([0], [0.9, 0.05, 0.05])
    assert texts(run(toy, beam=3)) == [[[]]]
    assert toy.rows_scored == [1]


def test_n_best_does_not_change_the_best():
    several = texts(run(Toy(range(20)), beam=5, n_best=5, length_alpha=1))
    assert [outputs[:1] for outputs in several] == texts(run(Toy(range(20)), beam=5, length_alpha=1))


def test_temperature_shapes_each_step_and_not_the_total():
    (found,) = run(Fixed([0], [0.2, 0.8]), beam=3, n_best=3, temperature=0.5)
    eos, word = math.log(1 / 17), math.log(16 / 17)
    assert [path.score for path in found[:2]] == pytest.approx([eos, word + eos])


@pytest.mark.parametrize("limit", [6, 7, 15])
@pytest.mark.parametrize("options", [{}, {"top_k": 2}, {"no_repeat_ngram": 1, "length_alpha": 1}])
def test_outputs_hold_their_glossary_even_at_the_length_limit(limit, options):
    phrases = [[4, 4, 5], [9], [11, 7]]
    toy = Toy(range(8), eos_bias=1)
    requests = [Request(limit, prefix=[6] * (number % 3), required=phrases) for number in toy.inputs]
    for number, found in enumerate(run(toy, requests, beam=3, n_best=3, **options)):
        for path in found:
            assert all(holds(path.tokens, phrase) for phrase in phrases)
            expected = forced(toy.given([number]), path, requests[number].prefix)
            assert path.log_probs == pytest.approx(expected, abs=1e-4)


def test_a_wide_beam_finds_the_best_output_that_holds_the_glossary():
    toy, phrase = Toy(range(3), vocabulary=7), [5, 5, 6]
    for number, (found,) in enumerate(run(toy, [Request(5, required=[phrase])] * 3, beam=100)):
        outputs = ended_outputs(toy.given([number]), 5)
        assert spelled(found) == next(path for path, _ in outputs if holds(path, phrase))


def test_one_inputs_glossary_leaves_the_others_alone():
    requests = [Request(8, required=[[4, 9]])] + [Request(8)] * 9
    mixed = run(Toy(range(10)), requests, beam=4, n_best=4)
    assert texts(mixed)[1:] == texts(run(Toy(range(1, 10)), beam=4, n_best=4))


def test_a_prefix_can_meet_the_glossary_in_whole_or_part():
    request = Request(1, prefix=[7, 8, 4, 4], required=[[7, 8], [4, 5]])
    assert texts(run(Toy([0]), [request], beam=2)) == [[[5]]]


@pytest.mark.parametrize(
    ("phrase", "options", "reason"),
    [
        ([4], {}, "needs beam search"),
        ([4] * 4, {"beam": 2}, "4 tokens"),
        ([UNK], {"beam": 2}, "cannot write"),
    ],
)
def test_a_glossary_that_cannot_be_met_is_refused(phrase, options, reason):
    with pytest.raises(UserError, match=reason):
        run(Toy([0]), [Request(3, required=[phrase])], **options)


@pytest.mark.parametrize(("penalty", "divisor"), PENALTIES)
def test_exact_search_equals_enumeration(penalty, divisor):
    toy = Toy(range(6), vocabulary=7, eos_bias=-2, sharpness=1.2)
    requests = [Request(5, prefix=[4] * (number % 2)) for number in toy.inputs]
    results = run(toy, requests, strategy="exact", beam=1, **penalty)
    for number, (found,) in enumerate(results):
        model, prefix = toy.given([number]), requests[number].prefix
        path, score = ended_outputs(model, 5, divisor, prefix)[0]
        assert (spelled(found), found.proved) == (path, True)
        assert found.score == pytest.approx(score, abs=1e-4)
        assert found.log_probs == pytest.approx(forced(model, found, prefix), abs=1e-4)
    assert texts(results) != texts(run(toy, requests))


def test_exact_search_obeys_bans():
    (found,) = run(Fixed([0], [0.5, 0.3, 0.15, 0.05]), strategy="exact", min_tokens=2, no_repeat_ngram=1)[0]
    assert (sorted(found.tokens), found.proved) == ([4, 5], True)


def test_capped_exact_search_says_so_and_is_no_worse_than_beam():
    options = {"beam": 5, "length_alpha": 1, "min_tokens": 3}
    toy, beam_toy = Toy([0], eos_bias=1), Toy([0], eos_bias=1)
    ((capped,),) = run(toy, 12, strategy="exact", exact_cap=10, **options)
    assert capped.proved is False
    assert capped.score >= run(beam_toy, 12, **options)[0][0].score
    assert sum(toy.rows_scored) - sum(beam_toy.rows_scored) == 10


def test_a_margin_drops_the_paths_that_trail():
    probs = [0.0, 0.9, 0.09, 0.01]
    counts = [len(run(Fixed([0], probs), 1, beam=3, n_best=3, beam_margin=m)[0]) for m in (1, 3, 5, 0)]
    assert counts == [1, 2, 3, 3]
