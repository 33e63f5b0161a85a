"""A dictionary's words are learned inside sentences, and its names teach how to spell others."""

import itertools
import random

import pytest

import seq2seq
from seq2seq.training.augment import teaches_spelling

LETTERS = dict(zip("bdklmnrstzaiu", "بدکلمنرستزایو", strict=True))
WORDS = {"lentils": "دال", "mangoes": "آم", "rice": "چاول", "fish": "مچھلی"}


def spelled(name):
    return "".join(LETTERS[letter] for letter in name.lower())


@pytest.fixture(scope="module")
def names():
    names = ["".join(letters).title() for letters in itertools.product("bdklmnrstz", "aiu", "bdklmnrstz")]
    return random.Random(1).sample(names, len(names))


@pytest.fixture(scope="module")
def model(toy, names, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dictionary")
    tables = {"words": WORDS, "names": {"Ali": "علی"} | {name: spelled(name) for name in names[20:]}}
    for name, table in tables.items():
        (folder / f"{name}.tsv").write_text(
            "".join(f"{a}\t{b}\n" for a, b in table.items()), encoding="utf-8"
        )
    options = toy | {
        "embedding_size": 64,
        "hidden_size": 64,
        "valid_source": toy["source"],
        "valid_target": toy["target"],
    }
    dictionary = [folder / f"{name}.tsv" for name in tables]
    return seq2seq.train(
        **options, dictionary=dictionary, steps=1200, validate_every=1200, dropout=0.0, out=folder / "run"
    )


def test_a_word_that_only_the_dictionary_has_is_translated_alone_and_in_a_sentence(model):
    assert model.translate(["lentils", "Mangoes"]) == ["دال", "آم"]
    assert model.translate("The farmer sells lentils.") == "کسان دال بیچتا ہے۔"


def test_names_that_were_never_seen_are_spelled_in_their_place(model, names):
    outputs = model.translate([f"The farmer brings {name}." for name in names[:20]])
    assert sum(map(str.__eq__, outputs, (f"کسان {spelled(name)} لاتا ہے۔" for name in names))) >= 12


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("دال\tlentils\nآم\tmangoes\n", "swapped"),
        (None, "words.tsv"),
        ("", "words.tsv"),
        (f"en\tur\nlentils\t\nmangoes\t\u200f\n{'long ' * 2000}\tدال\n", "no usable entry"),
    ],
    ids=["swapped", "missing", "empty", "unusable"],
)
def test_a_bad_dictionary_is_refused_before_anything_is_written(toy, tmp_path, text, message):
    if text is not None:
        (tmp_path / "words.tsv").write_text(text, encoding="utf-8")
    with pytest.raises(seq2seq.UserError, match=message):
        seq2seq.train(**toy, dictionary=tmp_path / "words.tsv", steps=1, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_word_vocabulary_cannot_learn_new_words(toy, tmp_path):
    (tmp_path / "words.tsv").write_text("lentils\tدال\nmangoes\tآم\n", encoding="utf-8")
    with pytest.raises(seq2seq.UserError, match="--vocabulary word"):
        seq2seq.train(**toy, vocabulary="word", dictionary=tmp_path / "words.tsv", out=tmp_path / "run")


def test_neither_a_few_names_nor_german_nouns_teach_spelling(names):
    assert teaches_spelling([(name, spelled(name)) for name in names])
    assert not teaches_spelling([(name, spelled(name)) for name in names[:10]])
    assert not teaches_spelling([(name.lower(), name) for name in names])


def test_a_runs_files_hold_no_entry_of_the_dictionary(toy, tmp_path):
    (tmp_path / "words.tsv").write_text("lentils\tمسور\nmangoes\tآم\n", encoding="utf-8")
    seq2seq.train(**toy, dictionary=tmp_path / "words.tsv", steps=1, out=tmp_path / "run")
    saved = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())
    assert b"lentils" not in saved and "مسور".encode() not in saved


def test_a_language_model_takes_no_dictionary(toy_text, tmp_path):
    with pytest.raises(seq2seq.UserError, match="no use for --dictionary"):
        seq2seq.train(**toy_text, dictionary="words.tsv", steps=1, out=tmp_path / "run")
