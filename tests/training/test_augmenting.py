"""Training pairs are varied for a translator, and for any corpus, but not where that would spoil the task."""

import itertools
from statistics import fmean

import pytest
import torch

import seq2seq
from seq2seq.data.config import CorpusConfig, VocabularyConfig
from seq2seq.data.dataset import prepare
from seq2seq.inference.spans import PLACEHOLDER
from seq2seq.tokens import OPENINGS, REVERSE_TAG
from seq2seq.training import augment
from seq2seq.training.augment import Augmenter
from seq2seq.training.run import run_training

TO_CYRILLIC = str.maketrans("abdefghiklmnoprstuyc", "абдефгхиклмнопрстуыц")


def written(path, pairs):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), encoding="utf-8")
    return str(path)


@pytest.fixture
def corpus_of(tmp_path):
    def corpus_of(pairs, vocabulary="subword", **options):
        config = CorpusConfig(
            pairs=(written(tmp_path / "pairs.tsv", [("source", "target"), *pairs]),), **options
        )
        return prepare(config, VocabularyConfig(vocabulary))

    return corpus_of


def varied(corpus, dictionaries=()):
    """The pairs of several epochs."""
    augmenter, decode = Augmenter(corpus, True, dictionaries), corpus.tokenizer.decode
    return [
        tuple(decode([shard.source[i], shard.target[i]]))
        for epoch in range(6)
        for shard in augmenter.shards(corpus.train, 1, epoch)
        for i in range(len(shard))
    ]


@pytest.mark.parametrize(
    "change",
    [str.title, lambda text: text.translate(TO_CYRILLIC), lambda text: text.replace("the ", "") + " !"],
    ids=["truecasing", "transliteration", "correction"],
)
def test_a_text_that_is_to_be_respelled_gets_no_slips_and_no_name_is_copied(corpus_of, toy_pairs, change):
    sources = [source.lower() for source, _ in toy_pairs]
    corpus = corpus_of([(source, change(source)) for source in sources])
    assert not corpus.tokenizer.copies_names
    assert {source for source, _ in varied(corpus) if not PLACEHOLDER.search(source)} <= set(sources)


def test_a_word_that_the_target_copies_gets_no_slip(corpus_of):
    words = itertools.product(
        ("sort", "reverse", "print"), ("items", "names", "prices", "totals"), "abcdefgh"
    )
    corpus = corpus_of([(f"please {do} all {what} {to}", f"{to}={do[0]}({what})") for do, what, to in words])
    pairs = [pair for pair in varied(corpus) if "(" in pair[1] and not PLACEHOLDER.search(pair[0])]
    assert any("please" not in source for source, _ in pairs)
    assert all(target[4:-1] in source for source, target in pairs)


def test_a_word_alone_keeps_its_translations_capital(corpus_of):
    nouns = {"dog": "Hund", "cat": "Kater", "man": "Mann", "bird": "Vogel", "fish": "Fisch", "king": "König"}
    pairs = [
        (f"{a} is seeing {b}", f"{nouns[a]} sieht {nouns[b]}") for a, b in itertools.permutations(nouns, 2)
    ]
    alone = {pair for pair in varied(corpus_of(pairs)) if pair[0] in nouns}
    assert alone and alone <= nouns.items()


def test_an_unknown_word_is_not_taken_for_a_tag(corpus_of, toy_pairs):
    pairs = [(f"{s} rare{'x' * n}", f"{t} {'ک' * (n + 1)}") for n, (s, t) in enumerate(toy_pairs[:50])]
    sources = [source for source, _ in varied(corpus_of(pairs, "word"))]
    assert sum(source[-1] in OPENINGS for source in sources) == 0 < sum("<unk>" in s for s in sources)


@pytest.mark.parametrize(
    "pairs",
    [
        [("a", "ب"), ("b c", "ت")],
        [("1 + 1", "1 + 1"), ("2 !", "2 !"), ("? 3", "? 3")],
        [("İyi", "好"), ("İki", "二")],
    ],
    ids=["tiny", "no letters", "no alignments"],
)
def test_any_corpus_can_be_varied(corpus_of, pairs):
    assert varied(corpus_of(pairs), [[("lentils", "دال")]])


def test_shards_hold_each_pair_once_with_its_direction(corpus_of, toy_pairs, monkeypatch):
    monkeypatch.setattr(augment, "SHARD", 50)
    corpus = corpus_of(toy_pairs, both_directions=True, source_lang="en", target_lang="ur")
    shards = list(Augmenter(corpus, True, []).shards(corpus.train, 1, 3))
    firsts = [shard.source[i][0] for shard in shards for i in range(len(shard))]
    assert len(shards) > 1 and len(firsts) == len(corpus.train) == 2 * firsts.count(REVERSE_TAG[0])


def test_a_run_of_several_shards_resumes_inside_an_epoch(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(augment, "SHARD", 50)
    dictionary = written(tmp_path / "words.tsv", [("lentils", "دال"), ("rice", "چاول")])
    options = toy | {"dictionary": dictionary, "batch_tokens": 100, "steps": 12, "validate_every": 6}
    whole = seq2seq.train(**options, out=tmp_path / "whole")
    (tmp_path / "whole/checkpoint-12.safetensors").unlink()
    resumed = seq2seq.train(resume=True, out=tmp_path / "whole")
    assert all(map(torch.equal, whole.network.parameters(), resumed.network.parameters()))


def test_two_epochs_read_two_epochs_of_varied_pairs(toy, tmp_path, monkeypatch):
    sizes, shards = [], Augmenter.shards
    options = {name: value for name, value in toy.items() if name != "steps"}

    def counted(self, examples, seed, epoch):
        for shard in shards(self, examples, seed, epoch):
            sizes.append(shard.target.bounds[-1])
            yield shard

    monkeypatch.setattr(Augmenter, "shards", counted)
    trainer = run_training(None, options | {"epochs": 2, "batch_tokens": 100, "out": tmp_path / "run"}, 0.0)
    assert trainer.progress.tokens == pytest.approx(2 * fmean(sizes), abs=120)  # about a batch


def test_typos_change_one_word_and_are_new_in_each_epoch(corpus_of, toy_pairs):
    corpus = corpus_of(toy_pairs)
    augmenter, decode = Augmenter(corpus, False, []), corpus.tokenizer.decode
    plain, typos = decode(corpus.train.source.tolist()), []
    for epoch in (3, 4):
        (shard,) = augmenter.shards(corpus.train, 1, epoch)
        sources = decode(shard.source.tolist())
        assert shard.target.tolist() == corpus.train.target.tolist()
        assert shard.source.tolist() == corpus.tokenizer.encode_source(sources)
        words = [[text.rstrip(".?!").split() for text in both] for both in zip(plain, sources, strict=True)]
        changed = [sum(a != b for a, b in zip(*both, strict=True)) for both in words]
        assert max(changed) == 1 and 0.25 < fmean(changed) < 0.5
        typos.append(changed)
    assert typos[0] != typos[1]


def test_a_sentence_in_a_dictionary_is_not_put_in_a_words_place(corpus_of, toy_pairs):
    table = [("rice", "چاول"), ("fish", "مچھلی"), ("lentils", "دال"), ("How are you?", "آپ کیسے ہیں؟")]
    sources = {source for source, _ in varied(corpus_of(toy_pairs), [table])}
    assert {source for source in sources if "how are" in source} == {"how are you?"}
    assert any(" lentils." in source for source in sources)
