import json

import pytest

import seq2seq
from seq2seq.data.config import VocabularyConfig
from seq2seq.data.tokenizer import side_of
from seq2seq.data.vocabulary import learn_vocabulary

ENGLISH, URDU = "The king eats fish.", "بادشاہ مچھلی کھاتا ہے۔"


@pytest.fixture(scope="module")
def folder(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two-way")
    seq2seq.train(**toy, both_directions=True, steps=300, learning_rate=0.01, dropout=0.0, out=folder)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return seq2seq.load(folder)


def test_each_line_finds_its_direction(model, toy_pairs):
    lines = [side for pair in toy_pairs for side in pair]
    wanted = [side for pair in toy_pairs for side in reversed(pair)]
    right = [got == side for got, side in zip(model.translate(lines), wanted, strict=True)]
    assert sum(right[::2]) > 110 and sum(right[1::2]) > 110
    assert model.translate(["", URDU, " "]) == ["", ENGLISH, ""]


def test_to_overrides_the_script(model, folder):
    assert model.translate(URDU, to="English") == seq2seq.load(folder, to="en").translate(URDU) == ENGLISH
    assert model.direction_of(URDU, to="ur") is model.directions[0] is not model.direction_of(URDU)
    with pytest.raises(seq2seq.UserError, match="--to ur or --to en"):
        seq2seq.load(folder, to="de")


def test_to_is_refused_where_it_cannot_be_served(translator_folder, writer_folder):
    for folder in (translator_folder, writer_folder):
        with pytest.raises(seq2seq.UserError, match="--to"):
            seq2seq.load(folder, to="en")


def test_the_reverse_direction_has_its_own_normalisation_and_lengths(model):
    forward, reverse = model.directions
    assert model.translate(URDU.replace("ک", "ك").replace("ی", "ي")) == ENGLISH
    assert forward.tokenizer.unseen_share(ENGLISH) == reverse.tokenizer.unseen_share(URDU) == 0
    assert reverse.tokenizer.unseen_share(ENGLISH) == 1
    assert forward.info.length_ratio * reverse.info.length_ratio == pytest.approx(1)
    assert reverse.members[0].in_int8 is forward.members[0].in_int8


def test_a_seed_gives_a_line_the_same_sample_whatever_its_neighbours(model):
    how = {"strategy": "sample", "temperature": 3.0, "seed": 5}
    mixed = model.translate([ENGLISH, URDU, URDU], **how)
    assert mixed[1:] == model.translate([URDU] * 3, **how)[1:] and mixed[1] != mixed[2]


def test_a_stream_keeps_the_order_of_the_lines(model):
    shown = []
    model.outputs([URDU, ENGLISH, URDU], model.method(strategy="greedy"), on_text=shown.append)
    assert "".join(shown) == ENGLISH + URDU + ENGLISH


def test_pairs_are_scored_in_their_own_directions(model):
    scores = model.score([URDU, ENGLISH, URDU], [ENGLISH, URDU, "Ali buys rice."])
    assert min(scores[0].score, scores[1].score) > scores[2].score + 3


def test_a_glossary_and_a_prefix_belong_to_one_direction(model):
    assert "honey" in model.translate(URDU, to="en", glossary={"مچھلی": "honey"})
    assert "شہد" in model.translate(ENGLISH, glossary={"fish": "شہد"})
    assert model.translate(URDU, prefix="Ali").startswith("Ali")
    for how in ({"glossary": {"fish": "شہد"}}, {"prefix": "علی"}):
        with pytest.raises(seq2seq.UserError, match="--to"):
            model.translate([ENGLISH, URDU], **how)


def test_an_ensemble_goes_both_ways(folder, translator_folder):
    assert seq2seq.load([folder, folder]).translate([URDU, ENGLISH]) == [ENGLISH, URDU]
    with pytest.raises(seq2seq.UserError, match="both directions"):
        seq2seq.load([folder, translator_folder])


def test_the_commands_take_both_languages(script, folder, toy):
    done = script("translate", model=folder, stdin=f"{URDU}\n{ENGLISH}\n".encode())
    assert done.stdout.splitlines() == [ENGLISH, URDU] and "never saw" not in done.stderr
    done = script("evaluate", model=folder, source=toy["target"], target=toy["source"], to="en", json=True)
    assert json.loads(done.stdout)["chrf"] > 90


def tokenizer_for(pairs, *languages):
    return learn_vocabulary(pairs * 2, VocabularyConfig("word"), *languages, two_way=True)


@pytest.mark.parametrize(
    ("text", "side"),
    [
        ("Microsoft Office Word کھولیں", "target"),
        ("https://example.com/a/b mail@example.com دیکھیں", "target"),
        ("The word کتاب means a book", "source"),
        ("OK", "source"),
        ("12 + 3", "neither"),
    ],
)
def test_latin_names_and_addresses_do_not_make_a_line_english(text, side):
    assert side_of(text, tokenizer_for([(ENGLISH, URDU)], "en", "ur")) == side


@pytest.mark.parametrize(
    ("text", "side"),
    [
        ("The dog sleeps in Paris.", "source"),
        ("Ein Hund", "target"),
        ("Hund", "target"),
        ("in", "unclear"),
        ("the dog, der Hund", "unclear"),
        ("Tom gähnt heute laut", "unclear"),
    ],
)
def test_a_shared_script_is_told_by_words_only_when_that_is_clear(text, side):
    pairs = [("the dog sleeps in bed", "der Hund schläft in Ruhe"), ("Tom has a dog", "er hat ein Tier")]
    assert side_of(text, tokenizer_for(pairs, "en", "de")) == side


def test_an_unclear_line_asks_for_to(toy, tmp_path):
    (tmp_path / "toy.de").write_text(toy["source"].read_text().replace("The", "Der"))
    model = seq2seq.train(
        **toy | {"target": tmp_path / "toy.de"}, both_directions=True, steps=1, out=tmp_path / "run"
    )
    with pytest.raises(seq2seq.UserError, match="--to de or --to en"):
        model.translate("Ali eats fish.")
    assert isinstance(model.translate("Ali eats fish.", to="en"), str)
