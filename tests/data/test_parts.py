import pytest

from seq2seq.data.dataset import REVERSE_TAG, SYNTHETIC_TAG
from seq2seq.errors import UserError


def tagged(corpus, decoded, tag):
    rows = zip(decoded(corpus, corpus.train), corpus.train.source, strict=True)
    return [pair for pair, ids in rows if tuple(ids[:1]) == tag]


def test_both_directions_adds_each_pair_turned_round_and_tagged(run, decoded, aligned, toy_pairs):
    corpus = run(**aligned(toy_pairs), both_directions=True)
    real = decoded(corpus, corpus.real)
    assert tagged(corpus, decoded, REVERSE_TAG) == [(target, source) for source, target in real]
    assert len(corpus.train) == 2 * len(real) and set(real) < set(toy_pairs)
    assert corpus.real.source.ids.max() < corpus.tokenizer.output_size


def test_no_side_of_a_held_out_pair_is_trained_on_in_either_direction(run, decoded, aligned, toy_pairs):
    paraphrases = [(f"Well, {source}", target) for source, target in toy_pairs]
    corpus = run(**aligned(toy_pairs + paraphrases), both_directions=True)
    held_out, trained = (
        {side for pair in decoded(corpus, examples) for side in pair}
        for examples in (corpus.valid, corpus.train)
    )
    assert held_out and not held_out & trained
    assert len(corpus.train) == 2 * corpus.report.train.used


def test_both_directions_needs_pairs_in_two_known_languages(run, aligned, write, toy_pairs):
    with pytest.raises(UserError, match="--source-lang and --target-lang"):
        run(**aligned(toy_pairs, suffixes=("src", "tgt")), both_directions=True)
    with pytest.raises(UserError, match="language model"):
        run(text=write("a.txt", ["Some text."]), both_directions=True)


def test_synthetic_pairs_are_tagged_and_neither_drown_the_real_nor_reach_validation(
    run, decoded, aligned, toy_pairs
):
    real = aligned(toy_pairs[:20])
    made = [(f"Perhaps {source}", target) for source, target in toy_pairs]
    corpus, plain = run(**real, **aligned(made, "made", prefix="synthetic_")), run(**real)
    assert corpus.valid_targets == plain.valid_targets
    synthetic = tagged(corpus, decoded, SYNTHETIC_TAG)
    assert synthetic == [pair for pair in made if pair[1] not in corpus.valid_targets] != made
    assert decoded(corpus, corpus.real) == decoded(plain, plain.train)
    assert len(corpus.train) - len(synthetic) == 4 * len(plain.train)
    assert "Each real pair is used 4 times" in str(corpus.report)
