"""Ensembles, and an expert against an amateur."""

import pytest
import torch

from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.ensemble import Ensemble, ExpertMinusAmateur
from seq2seq.decoding.search import Placeholder, Request
from seq2seq.errors import UserError
from seq2seq.tokens import EOS
from tests.decoding.toys import Fixed, Toy, enumerate_outputs, features_along, forced, run, spelled, texts

pytestmark = pytest.mark.usefixtures("both_libraries")

REQUESTS = [Request(4 + number) for number in range(6)]


def contrast(inputs, vocabulary=12, **options):
    return ExpertMinusAmateur(
        Toy(inputs, vocabulary), Toy(inputs, vocabulary, seed=1), DecodingConfig(**options)
    )


def test_an_ensemble_scores_by_the_mean_probability():
    members = [Toy(range(6), seed=seed) for seed in range(3)]
    for number, found in enumerate(run(Ensemble(members), REQUESTS, beam=3, n_best=3)):
        for path in found:
            each = torch.tensor([forced(member.given([number]), path) for member in members])
            assert path.log_probs == pytest.approx(each.exp().mean(0).log().tolist(), abs=1e-4)


def test_plausible_tokens_score_the_difference_from_a_sharpened_amateur():
    expert, amateur = Fixed([0], [0.6, 0.35, 0.05, 0]), Fixed([0], [0.5, 0.25, 0.25, 0])
    stepper = ExpertMinusAmateur(expert, amateur, DecodingConfig())
    ratios = stepper.scores(features_along(stepper, []))[0, EOS:].exp()
    assert ratios.tolist() == pytest.approx([0.6 / (4 / 6), 0.35 / (1 / 6), 0, 0])


def test_plausibility_1_gives_the_experts_greedy_output():
    expected = texts(run(Toy(range(6)), REQUESTS))
    assert texts(run(contrast(range(6), plausibility=1), REQUESTS, beam=3)) == expected
    assert texts(run(contrast(range(6)), REQUESTS, beam=3)) != expected


def test_beam_search_does_not_stop_early_when_scores_can_rise():
    for number, (found,) in enumerate(run(contrast(range(8), 7), [Request(4)] * 8, beam=200)):
        totals = enumerate_outputs(contrast([number], 7), 4)
        assert spelled(found) == max(totals, key=lambda path: (path[-1] == EOS, totals[path]))


def test_exact_search_refuses_an_amateur():
    with pytest.raises(UserError, match="--amateur"):
        run(contrast([0]), REQUESTS[:1], strategy="exact")


@pytest.mark.parametrize("method", [{"beam": 1}, {"beam": 3}, {"top_p": 0.9}, {"no_repeat_ngram": 1}])
@pytest.mark.parametrize("probs", [[0.01, 0.97, 0.01, 0.01], [0.01, 0.01, 0.97, 0.01]])
def test_an_amateurs_cut_leaves_a_way_to_write_each_placeholder_once(probs, method):
    stepper = ExpertMinusAmateur(Fixed([0], probs), Fixed([0], [0.25] * 4), DecodingConfig())
    ((found,),) = run(stepper, [Request(4, placeholders=(Placeholder(5), Placeholder(6)))], **method)
    assert found.tokens.count(5) == found.tokens.count(6) == 1
    assert torch.tensor([found.score, *found.log_probs]).isfinite().all()
