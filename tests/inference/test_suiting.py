"""Placeholders are for translators, and leave a model with another request alone."""

import itertools
import json
import shutil
from pathlib import Path

import pytest

import seq2seq
from seq2seq.data.batching import Examples, in_memory
from seq2seq.inference.placeholders import suits


@pytest.mark.parametrize(
    ("source", "target", "suited"),
    [
        ("3 1 2", "1 2 3", False),
        ("9 may 1998", "1998-05-09", False),
        ("1998-05-09", "9 May 1998", False),
        ("We have 25 books.", "We have twenty-five books.", False),
        ("Zaid Khan", "زید خان", False),
        ("We have 25 books.", "ہمارے پاس ۲۵ کتابیں ہیں۔", True),
        ("وہ آیا۔", "He came.", True),
    ],
)
def test_the_pairs_tell_whether_placeholders_suit(translator_folder, toy_pairs, source, target, suited):
    tokenizer = seq2seq.load(translator_folder).tokenizer

    def among_translations(count):
        sources, targets = map(list, zip(*toy_pairs[:20], *[(source, target)] * count, strict=True))
        sides = tokenizer.encode_source(sources), tokenizer.encode_target(targets)
        return suits(Examples(*map(in_memory, sides)), tokenizer)

    assert among_translations(20) == suited and among_translations(1)


def test_a_model_that_reverses_digits_is_not_corrected(toy, tmp_path):
    lines = [" ".join(digits) for digits in itertools.permutations("123456", 3)]
    (tmp_path / "in").write_text("\n".join(lines))
    (tmp_path / "out").write_text("\n".join(line[::-1] for line in lines))
    corpus = {"source": tmp_path / "in", "target": tmp_path / "out"}
    seq2seq.train(**toy | corpus, steps=150, learning_rate=0.01, dropout=0.0, out=tmp_path / "run")
    assert seq2seq.load(tmp_path / "run").translate("1 2 3") == "3 2 1"


def test_a_model_of_format_1_has_placeholders_only_if_its_card_is_told(tmp_path):
    folder = Path(shutil.copytree(Path(__file__).parents[1] / "formats/1/translator", tmp_path / "old"))
    assert "{a}" not in seq2seq.load(folder).translate("Ali eats {a}.")
    info = folder / "model.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"verbatim": True}))
    assert "{a}" in seq2seq.load(folder).translate("Ali eats {a}.")
