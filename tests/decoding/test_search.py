"""What holds for every method, and the methods that are another's special case."""

import math

import pytest
from torch.nn.functional import cosine_similarity

from seq2seq.decoding.search import Request
from seq2seq.errors import UserError
from seq2seq.tokens import EOS, PAD, SOS, UNK
from tests.decoding.toys import Fixed, Toy, features_along, forced, run, spelled, texts

pytestmark = pytest.mark.usefixtures("both_libraries")

METHODS = [
    {"strategy": "greedy"},
    {"strategy": "greedy", "repetition_penalty": 2, "no_repeat_ngram": 2},
    {"samples": 3},
    {"temperature": 1.5, "top_p": 0.6},
    {"typical": 0.7, "samples": 2},
    {"mirostat": 2, "samples": 2},
    {"top_k": 4, "temperature": 1, "degeneration_penalty": 0.4, "samples": 2},
    {"beam": 4, "n_best": 4, "length_alpha": 1},
    {"beam": 3, "temperature": 0.7, "top_p": 0.9, "no_repeat_ngram": 2},
    {"beam": 5, "top_k": 40, "degeneration_penalty": 0.2},
    {"strategy": "contrastive"},
    {"strategy": "contrastive", "degeneration_on": "embeddings"},
    {"strategy": "stochastic-beam", "samples": 3, "top_k": 5},
    {"strategy": "mbr", "samples": 4},
    {"strategy": "exact", "repetition_penalty": 1.5},
]
REQUESTS = [
    Request(most, prefix=[4, 9, 9, 7, 5, 11, 6, 8, 4][:prefix], seed=most, min_tokens=least)
    for most, prefix, least in [(9, 0, 1), (1, 2, 0), (4, 9, 2), (12, 2, 3), (7, 1, 1), (10, 4, 0)]
]
SIMILAR_LENGTH = {
    "utility": lambda pool: [[-abs(len(a) - len(b)) + sum(a) / 1e3 for b in pool] for a in pool]
}


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_outputs_obey_their_request_and_equal_forced_decoding(method):
    toy = Toy(range(6))
    for number, found in enumerate(run(toy, REQUESTS, SIMILAR_LENGTH, **method)):
        request = REQUESTS[number]
        for path in found:
            assert request.min_tokens <= len(path.tokens) <= request.max_tokens
            assert path.ended == (len(path.tokens) < request.max_tokens)
            assert {PAD, UNK, SOS, EOS}.isdisjoint(path.tokens)
            assert path.log_probs == pytest.approx(
                forced(toy.given([number]), path, request.prefix), abs=1e-4
            )


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_batch_size_and_order_change_nothing(method):
    together = run(Toy(range(6)), REQUESTS, SIMILAR_LENGTH, **method)
    backwards = run(Toy(range(5, -1, -1)), REQUESTS[::-1], SIMILAR_LENGTH, **method)[::-1]
    alone = [run(Toy([number]), [REQUESTS[number]], SIMILAR_LENGTH, **method)[0] for number in range(6)]
    assert texts(together) == texts(backwards) == texts(alone)
    for found, expected in zip(together, alone, strict=True):
        assert [path.score for path in found] == pytest.approx([path.score for path in expected], abs=1e-4)


@pytest.mark.parametrize(
    "method",
    [
        {"beam": 1},
        {"beam": 2, "top_k": 1},
        {"top_k": 1},
        {"temperature": 0},
        {"temperature": 1e-300},
        {"strategy": "contrastive", "degeneration_penalty": 0},
        {"strategy": "contrastive", "degeneration_penalty": 1e-9},
    ],
    ids=str,
)
def test_special_cases_equal_greedy(method):
    assert texts(run(Toy(range(6)), REQUESTS, **method)) == texts(run(Toy(range(6)), REQUESTS))


def test_greedy_takes_the_argmax():
    toy = Toy(range(6))
    for number, (path,) in enumerate(run(toy)):
        model = toy.given([number])
        best = model.scores(features_along(model, spelled(path)[:-1]))[:, EOS:].argmax(-1) + EOS
        assert spelled(path) == tuple(best.tolist())


def degeneration_search(model, request, objective, vectors):
    written = list(request.prefix)
    while len(written) < len(request.prefix) + request.max_tokens and EOS not in written:
        probs = model.scores(features_along(model, written))[-1, EOS:].softmax(0)
        values = {}
        for token in (probs.topk(4).indices + EOS).tolist():
            along = vectors([*written, token])
            likeness = max(cosine_similarity(along[:-1], along[-1:]).tolist(), default=0)
            values[token] = objective(probs[token - EOS].item(), likeness)
        written.append(max(values, key=values.get))
    return tuple(written[len(request.prefix) :])


@pytest.mark.parametrize("on", ["states", "embeddings"])
@pytest.mark.parametrize(
    ("strategy", "objective"),
    [("contrastive", lambda p, cos: 0.4 * p - 0.6 * cos), ("greedy", lambda p, cos: math.log(p) - 1.5 * cos)],
)
def test_the_degeneration_penalty_equals_a_direct_implementation(strategy, objective, on):
    toy, requests = Toy(range(6), eos_bias=-2), [Request(8, request.prefix) for request in REQUESTS]
    results = run(toy, requests, strategy=strategy, degeneration_penalty=0.6, top_k=4, degeneration_on=on)
    for number, (path,) in enumerate(results):
        model = toy.given([number])
        vectors = model.embed if on == "embeddings" else lambda tokens, m=model: features_along(m, tokens)[1:]
        assert spelled(path) == degeneration_search(model, requests[number], objective, vectors)
    assert texts(results) != texts(run(toy, requests))


def test_each_beam_is_penalised_for_its_own_history():
    toy = Toy(range(6), eos_bias=-2)
    for number, found in enumerate(run(toy, beam=5, n_best=5, top_k=4, degeneration_penalty=0.2)):
        model = toy.given([number])
        for path in found:
            tokens = spelled(path)
            states = features_along(model, tokens)
            log_probs = model.scores(states)[:, EOS:].log_softmax(-1)
            total = sum(log_probs[place, token - EOS] for place, token in enumerate(tokens))
            likeness = sum(
                cosine_similarity(states[1:t], states[t, None]).max() for t in range(2, len(states))
            )
            assert path.score == pytest.approx(float(total - 0.25 * likeness), abs=1e-4)


@pytest.mark.parametrize("method", [{"no_repeat_ngram": 1}, {"repetition_penalty": 10}])
def test_a_prefix_counts_as_history(method):
    requests = [Request(1, prefix=[4, 5]), Request(1, prefix=[4]), Request(1)]
    assert texts(run(Fixed(range(3), [0.1, 0.4, 0.3, 0.2]), requests, **method)) == [[[6]], [[5]], [[4]]]


def test_a_long_prompt_is_not_scored_and_finished_inputs_leave(monkeypatch):
    monkeypatch.setattr("seq2seq.decoding.search._GPU_STEPS_UNREAD", 1)
    toy = Toy(range(2), eos_bias=-30)
    run(toy, [Request(2, prefix=[4] * 10), Request(3, prefix=[5] * 300)])
    assert toy.rows_scored == [2, 2, 1, 1, 1]


def test_the_configs_length_limits_hold_too():
    lengths = {
        len(path.tokens) for path in run(Fixed([0], [0.5, 0.5]), samples=100, min_tokens=2, max_tokens=4)[0]
    }
    assert lengths == {2, 3, 4}


@pytest.mark.parametrize("allowed", [False, True])
def test_the_unknown_word_is_written_only_if_allowed(allowed):
    written = {
        token
        for tokens in texts(run(Toy([0]), 8, {"allow_unknown": allowed}, samples=200))[0]
        for token in tokens
    }
    assert written & {PAD, UNK, SOS} == ({UNK} if allowed else set())


@pytest.mark.parametrize("strategy", ["greedy", "sample", "contrastive"])
def test_streamed_tokens_are_the_output(strategy):
    streamed = []
    listener = {"on_choice": lambda rows, scores, choice: streamed.append(int(choice.tokens[0]))}
    for number, request in enumerate(REQUESTS):
        streamed.clear()
        ((found,),) = run(Toy([number]), [request], listener, strategy=strategy)
        assert streamed == found.tokens + [EOS] * found.ended


@pytest.mark.parametrize(
    ("request_", "decode_options", "options", "reason"),
    [
        (Request(0), {}, {}, "--max-tokens"),
        (Request(10**6), {}, {}, "100,000"),
        (Request(5), {}, {"plausibility": 0.5}, "--amateur"),
    ],
)
def test_a_request_with_no_meaning_is_refused(request_, decode_options, options, reason):
    with pytest.raises(UserError, match=reason):
        run(Toy([0]), [request_], decode_options, **options)


def test_a_diverged_model_is_reported():
    with pytest.raises(UserError, match="not finite"):
        run(Toy([math.nan]))
