"""Placeholders are for translators, and leave a model with another task alone."""

import codecs
import itertools
from pathlib import Path

import pytest

import seq2seq
from seq2seq.data.batching import Examples, in_memory
from seq2seq.data.config import VocabularyConfig
from seq2seq.data.vocabulary import learn_vocabulary
from seq2seq.inference.spans import suits


@pytest.mark.parametrize(
    ("source", "target", "suited"),
    [
        ("3 1 2", "1 2 3", False),
        ("9 may 1998", "1998-05-09", False),
        ("1998-05-09", "9 May 1998", False),
        ("We have 25 books.", "We have twenty-five books.", False),
        ("Zaid Khan", "زید خان", True),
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


@pytest.mark.parametrize(
    "change", [str.swapcase, lambda text: text[::-1], lambda text: codecs.encode(text, "rot13")]
)
def test_a_task_that_depends_on_letter_case_keeps_it(change, toy_pairs):
    sources = [source.replace("rice", "Rice").replace("fish", "FISH") for source, _ in toy_pairs]
    tokenizer = learn_vocabulary(
        [(text, change(text)) for text in sources], VocabularyConfig("char"), None, None
    )
    assert tokenizer.decode(tokenizer.encode_source(["Ali eats FISH"])) == ["Ali eats FISH"]


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_model_reads_text_as_it_was_trained_to_and_still_takes_a_glossary(version):
    old = seq2seq.load(Path(__file__).parents[1] / f"formats/{version}/translator")
    ((sentence,),) = old.sentences(["Ali eats {a}."], old.method())
    assert old.tokenizer.decode([sentence.request.source]) == ["Ali eats {a}."]
    assert "باسمتی" in old.translate("Ali eats rice.", glossary={"rice": "باسمتی"})
    with pytest.raises(seq2seq.UserError, match="needs beam search"):
        old.translate("Ali eats rice.", glossary={"rice": "باسمتی"}, strategy="sample")
