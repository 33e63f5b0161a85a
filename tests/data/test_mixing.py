from collections import Counter

import pytest

from seq2seq.errors import UserError
from seq2seq.training.arguments import parse_arguments


@pytest.fixture
def inputs(write, monkeypatch):
    """A large input and a small one, whose pairs are all as long."""
    monkeypatch.setattr("seq2seq.data.mixing.LARGE", 5000)
    rows = {"big": 400, "wee": 20, "val": 1}
    big, small, valid = (
        write(f"{name}.tsv", [f"{name} {n:03}\tto {n:03}" for n in range(count)])
        for name, count in rows.items()
    )
    return {"pairs": (big, small), "valid_pairs": valid}


@pytest.mark.parametrize(
    ("options", "big", "small"),
    [
        ({}, 400, 80),
        ({"balance": False}, 400, 20),
        ({"weights": (3, 1)}, 400, 133),
        ({"weights": (30, 1)}, 600, 20),
    ],
)
def test_inputs_are_mixed_by_weight(run, decoded, inputs, options, big, small):
    corpus = run(**inputs, **options)
    pairs = decoded(corpus, corpus.train)
    assert Counter(source[:3] for source, _ in pairs) == {"big": big, "wee": small}
    assert len(set(pairs)) == 420 and all(source[-3:] == target[-3:] for source, target in pairs)
    assert f"{small / (big + small):.0%} of the text from wee.tsv: 20 pairs" in str(corpus.report)


def test_many_small_inputs_count_together(run, write, inputs):
    small = [
        write(f"{name}.tsv", [f"{name} {n:03}\tto {n:03}" for n in range(40)])
        for name in ("a a", "b b", "c c", "d d", "e e")
    ]
    assert len(run(**inputs | {"pairs": (inputs["pairs"][0], *small)}).train) == 600


def test_both_directions_are_mixed_alike(run, decoded, inputs):
    corpus = run(**inputs, both_directions=True, source_lang="en", target_lang="de")
    assert decoded(corpus, corpus.train)[480:] == [pair[::-1] for pair in decoded(corpus, corpus.real)]


def test_a_folder_is_one_input(run, decoded, write):
    for name in ("books/a.txt", "books/b.txt", "c.txt"):
        write(name, [f"{name[-5]} {n}" for n in range(10)])
    corpus = run(text=("books", "c.txt"), valid_text=write("valid.txt", ["end"]), weights=(1, 1))
    assert "".join(line[0] for line in decoded(corpus, corpus.train)) == "a" * 10 + "b" * 10 + "c" * 20


@pytest.mark.parametrize("weights", [(1,), (1, 0), (1, -1), (1, float("nan")), (1, "a"), (1, 1e7)])
def test_wrong_weights_are_refused(run, inputs, weights):
    with pytest.raises(UserError, match="--weights"):
        run(**inputs, weights=weights)


def test_weights_follow_the_order_of_typing():
    options = {"dataset": "c", "pairs": ["b1", "b2"], "source": "a", "target": "a", "weights": [4, 2, 3, 1]}
    assert parse_arguments(None, options).given["weights"] == (1, 2, 3, 4)
