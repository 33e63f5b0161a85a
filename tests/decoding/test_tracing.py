"""The beam tree and the replayed distributions, against what the search itself did."""

import math

import pytest
import torch

from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.ensemble import ExpertMinusAmateur
from seq2seq.decoding.search import Request
from seq2seq.decoding.trace import Tree, replay
from tests.decoding.toys import Fixed, Toy, run, spelled, texts

pytestmark = pytest.mark.usefixtures("both_libraries")


def replayed(toy, request, tokens, **options):
    config = DecodingConfig(**options).resolved(DecodingConfig())
    return replay(toy, request, config, tokens, lambda ids: list(map(str, ids)), "cpu")


@pytest.mark.parametrize("beam", [1, 2, 5])
@pytest.mark.parametrize("prefix", [(), (5, 6)])
def test_the_tree_holds_the_search(beam, prefix):
    tree, toy, requests = Tree(3), Toy([1], eos_bias=1.0), [Request(6, prefix)]
    (found,) = run(toy, requests, {"on_choice": tree}, beam=beam, n_best=beam)
    assert texts([found]) == texts(run(toy, requests, beam=beam, n_best=beam))

    paths, finished, before = [()], {}, None
    for step in tree.steps:
        assert before is None or all(before[branch.parent].status == "kept" for branch in step)
        assert [branch.status for branch in step].count("pruned") == 3
        assert len(step) - 3 == beam - len(finished)
        assert [branch.total for branch in step] == sorted((branch.total for branch in step), reverse=True)
        paths, before = [(*paths[branch.parent], branch.path[-1]) for branch in step], step
        assert paths == [tuple(branch.path) for branch in step]
        finished |= {
            path: own.total for path, own in zip(paths, step, strict=True) if own.status == "finished"
        }
    assert finished == pytest.approx({spelled(path): sum(path.log_probs) for path in found}, abs=1e-5)


def test_each_cut_is_put_down_to_its_option():
    toy = Fixed([0], [0.05, 0.5, 0.3, 0.15])
    (seen,) = replayed(toy, Request(1), [5], top_k=3, top_p=0.8)
    assert [(c.token, c.cut_by, c.chosen) for c in seen.candidates] == [
        ("4", None, False),
        ("5", None, True),
        ("6", "top_p", False),
        ("3", "top_k", False),
    ]
    assert [c.rank for c in seen.candidates] == [1, 2, 3, 4]
    assert [c.share for c in seen.candidates] == pytest.approx([0.625, 0.375, 0, 0])
    assert [(s.option, s.tokens, round(s.mass, 4)) for s in seen.stages] == [
        ("model", 4, 1),
        ("top_k", 3, 0.95),
        ("top_p", 2, round(0.8 / 0.95, 4)),
    ]
    assert seen.entropy == pytest.approx(-sum(p * math.log2(p) for p in (0.05, 0.5, 0.3, 0.15)))


@pytest.mark.parametrize("temperature", [0.3, 0.8, 2.0])
def test_top_p_keeps_at_least_p_of_what_it_received(temperature):
    (seen,) = replayed(
        Fixed([0], [0.05, 0.4, 0.3, 0.15, 0.1]), Request(1), [4], temperature=temperature, top_p=0.8
    )
    assert seen.stages[-1].option == "top_p" and 0.8 <= seen.stages[-1].mass < 1


def test_an_amateur_has_a_stage_for_its_cut_and_one_for_its_subtraction():
    expert, amateur = Fixed([0], [0.02, 0.6, 0.3, 0.08]), Fixed([0], [0.1, 0.7, 0.1, 0.1])
    config = DecodingConfig(plausibility=0.2, amateur_temperature=1.0)
    (seen,) = replayed(ExpertMinusAmateur(expert, amateur, config), Request(1), [5])
    assert [(s.option, s.tokens, round(s.mass, 4)) for s in seen.stages] == [
        ("model", 4, 1),
        ("plausibility", 2, 0.9),
        ("amateur", 2, 1),
    ]
    assert [c.probability for c in seen.candidates] == pytest.approx([0.6, 0.3, 0.08, 0.02])
    assert [c.cut_by for c in seen.candidates] == [None, None, "plausibility", "plausibility"]
    assert [c.score for c in seen.candidates[:2]] == pytest.approx(
        [math.log(0.6 / 0.7), math.log(3)], abs=1e-5
    )


def test_a_ban_is_not_charged_to_the_model():
    _, second = replayed(Fixed([0], [0.1, 0.6, 0.3]), Request(2), [4, 5], no_repeat_ngram=1, min_tokens=2)
    assert [(c.token, c.cut_by) for c in second.candidates] == [
        ("4", "no_repeat_ngram"),
        ("5", None),
        ("3", "min_tokens"),
    ]
    assert second.candidates[0].probability == pytest.approx(0.6)


@pytest.mark.parametrize(
    "options",
    [
        {"mirostat": 1.5},
        {"mirostat": 1.0, "top_k": 5},
        {"temperature": 0.7, "typical": 0.5},
        {"degeneration_penalty": 0.6},
        {"strategy": "greedy", "repetition_penalty": 2.0},
    ],
)
def test_a_replay_meets_the_scores_that_the_search_met(options):
    toy, request, met = Toy([2], eos_bias=-9.0), Request(10, (5, 7), seed=3), []
    watch = {"on_choice": lambda rows, scores, choice: met.append(torch.tensor(scores[0].tolist()))}
    ((found,),) = run(toy, [request], watch, **options)
    for seen, scores, token in zip(
        replayed(toy, request, found.tokens, **options), met, found.tokens, strict=True
    ):
        left = {int(c.token): c.score for c in seen.candidates if not c.cut_by}
        assert token in left
        assert list(left.values()) == pytest.approx(scores[list(left)].tolist(), abs=1e-5)
        if "typical" not in options:  # which the search leaves to its sampler
            assert seen.stages[-1].tokens == torch.isfinite(scores).sum()
