import math

import pytest
import sentencex
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import seq2seq
from seq2seq import UserError
from seq2seq.data.text import has_loop
from seq2seq.inference.config import METHODS
from seq2seq.inference.glossary import Glossary
from seq2seq.inference.placeholders import masked_sentences


@pytest.fixture(scope="module")
def model(translator_folder):
    return seq2seq.load(translator_folder, precision="float32")


@pytest.fixture(scope="module")
def weak_folder(toy, translator_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weak")
    seq2seq.train(
        **toy | {"hidden_size": 8}, cell="gru", steps=5, tokenizer_from=translator_folder, out=folder
    )
    return folder


@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_lines_come_back_in_order_whatever_is_in_the_batch(precision, translator_folder, toy_pairs, device):
    model = seq2seq.load(translator_folder, precision=precision, device=device.type)
    sources, targets = map(list, zip(*toy_pairs, strict=True))
    assert model.translate(sources, beam=5) == targets
    assert [model.translate(source) for source in sources[::17]] == targets[::17]


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.text(max_size=30), max_size=4))
def test_any_unicode_gives_one_line_for_each(model, texts):
    outputs = model.translate(texts, temperature=3, seed=1)
    assert len(outputs) == len(texts) and all(len(output.splitlines()) <= 1 for output in outputs)


def test_blank_stays_blank_and_a_paragraph_is_translated_by_sentences(model, toy_pairs):
    sources, targets = zip(*toy_pairs[::40], strict=True)
    assert model.translate(["", " ".join(sources), " \t"]) == ["", " ".join(targets), ""]


def test_urdu_is_split_at_its_own_stops(model):
    assert len(model.sentences(["وہ آیا۔ کیا تم گئے؟ ہاں"], model.method(), verbatim=False)[0]) == 3


@pytest.mark.parametrize("text", ["Ali eats rice and " * 1250, "x" * 3000], ids=["words", "one word"])
def test_an_overlong_sentence_goes_in_parts_that_lose_nothing(model, text):
    parts = [sentence.request.source for sentence in model.sentences([text], model.method(beam=1))[0]]
    assert max(map(len, parts)) <= model.info.longest_source
    assert "".join(model.tokenizer.decode(parts)).replace(" ", "") == text.lower().replace(" ", "")
    assert len(model.translate(text, beam=1).split()) >= len(parts)


def test_n_best_is_sorted_and_its_log_probs_equal_forced_decodings(model, toy_pairs):
    source = toy_pairs[3][0]
    (outputs,) = model.outputs([source], model.method(n_best=3, length_penalty="none"))
    assert [output.text for output in outputs] == model.translate(source, n_best=3, length_penalty="none")
    assert [o.score for o in outputs] == sorted((o.score for o in outputs), reverse=True)
    (forced,) = model.score([source], [outputs[0].text])
    assert forced.tokens == outputs[0].tokens and forced.score == pytest.approx(outputs[0].score, abs=1e-4)
    assert forced.log_probs == pytest.approx(outputs[0].log_probs, abs=1e-4)


@pytest.mark.parametrize("method", [*METHODS, {"strategy": "exact"}], ids=str)
def test_every_method_works_for_both_models_and_repeats_with_its_seed(method, model, writer_folder, device):
    writer = seq2seq.load(writer_folder, device=device.type)
    for run in (model.translate, writer.generate):
        outputs = run(["Ali buys", "The king"], **method, seed=3, max_tokens=12)
        assert len(outputs) == 2 and all(outputs)
        assert outputs == run(["Ali buys", "The king"], **method, seed=3, max_tokens=12)
    assert outputs[0].startswith("Ali buys") and outputs[1].startswith("The king")


def test_samples_differ_by_seed_and_by_line(writer_folder):
    writer = seq2seq.load(writer_folder)
    assert writer.generate(samples=8, seed=1) != writer.generate(samples=8, seed=2)
    assert writer.generate(samples=8) != writer.generate(samples=8)
    assert len(set(writer.generate([""] * 8, seed=1))) > 4


def test_streamed_text_adds_up_to_the_output(model, writer_folder):
    writer = seq2seq.load(writer_folder)
    for own, line in ((model, "Ali eats fish. The boy buys rice."), (writer, "The")):
        for seed in range(10):
            pieces, config = [], own.method(temperature=2.5, seed=seed, max_tokens=40)
            ((output,),) = own.outputs([line], config, on_text=pieces.append)
            assert "".join(pieces).split() == output.text.split()
            assert own is model or len(pieces) > 1  # a translation may be searched again, so it comes whole


def test_beam_search_mends_a_loop_and_leaves_sound_outputs_alone(translator_folder, model, toy_pairs):
    stuck = seq2seq.load(translator_folder, precision="float32")
    (word,) = stuck.tokenizer.encode_target(["ہے"])[0]
    stuck.members[0].network.output.bias.data[word] += 30
    assert has_loop(stuck.translate("Ali eats fish.", min_tokens=8, no_repeat_ngram=0))
    assert not has_loop(stuck.translate("Ali eats fish.", min_tokens=8))
    assert has_loop(stuck.translate("eats fish eats fish eats fish eats fish", min_tokens=8))
    sources = [source for source, _ in toy_pairs]
    assert model.outputs(sources, model.method()) == model.outputs(sources, model.method(no_repeat_ngram=0))


def test_a_forced_prefix_begins_the_translation(model):
    assert model.translate("Ali eats fish.", prefix="کسان").startswith("کسان ")


def test_a_glossary_binds_only_where_its_term_is(model, toy_pairs, tmp_path):
    (tmp_path / "terms.tsv").write_text("\ufeffRice\tباسمتی\r\n\r\n\t\r\nice \t برف\t\r\n", encoding="utf-8")
    bound, free = model.translate(["Ali eats rice.", "Ali eats fish."], glossary=tmp_path / "terms.tsv")
    assert "باسمتی" in bound and "برف" not in bound and free == dict(toy_pairs)["Ali eats fish."]
    assert "باسمتی" in model.translate("Ali eats rice.", glossary={"rice": "باسمتی"}, strategy="sample")


def test_the_longest_term_wins_and_a_bad_glossary_is_refused(model, tmp_path):
    glossary = Glossary({"red": "لال", "red sea": "بحیرہ احمر"}, model.tokenizer)
    assert [term.text for term in glossary.spans("The Red Sea, tired.")] == ["بحیرہ احمر"]
    for text, message in (
        ("tea\tچائے\negg\tانڈا\nrice\n", "line 3"),
        ("a\tب\nA\tپ\n", "Keep one"),
        ("چاول\trice\n", "swapped"),
    ):
        (tmp_path / "terms.tsv").write_text(text, encoding="utf-8")
        with pytest.raises(UserError, match=message):
            Glossary(tmp_path / "terms.tsv", model.tokenizer)


@pytest.mark.parametrize(
    "text", ["rice\tچاول\n", '"rice"\t"چاول"\n', "Terms\n\nUrdu,English,Note\nچاول,rice,grain\n"]
)
def test_a_glossary_is_read_as_spreadsheets_save_it(text, model, tmp_path):
    (tmp_path / "terms.txt").write_text(text, encoding="utf-8")
    assert Glossary(tmp_path / "terms.txt", model.tokenizer).translations == {("rice",): "چاول"}


def test_an_ensemble_is_the_mean_of_its_members(translator_folder, weak_folder, toy_pairs):
    source = [toy_pairs[0][0]]
    ensemble = seq2seq.load([translator_folder, weak_folder], precision="float32")
    ((output,),) = ensemble.outputs(source, ensemble.method())
    each = [
        seq2seq.load(own).score(source, [output.text])[0].log_probs
        for own in (translator_folder, weak_folder)
    ]
    expected = [math.log((math.exp(a) + math.exp(b)) / 2) for a, b in zip(*each, strict=True)]
    assert output.log_probs == pytest.approx(expected, abs=1e-4)
    assert ensemble.score(source, [output.text])[0].log_probs == pytest.approx(expected, abs=1e-4)


def test_an_amateur_with_full_plausibility_leaves_the_experts_greedy_output(
    model, translator_folder, weak_folder
):
    contrast = seq2seq.load(translator_folder, amateur=weak_folder, precision="float32")
    texts = ["Ali sells honey.", "The king eats"]
    assert contrast.translate(texts, beam=1, plausibility=1.0) == model.translate(texts, beam=1)


def test_models_that_do_not_match_are_refused(toy, translator_folder, writer_folder, tmp_path):
    seq2seq.train(**toy, vocabulary="word", steps=1, out=tmp_path)
    with pytest.raises(UserError, match="--tokenizer-from"):
        seq2seq.load([translator_folder, tmp_path])
    with pytest.raises(UserError, match="Use one kind"):
        seq2seq.load(translator_folder, amateur=writer_folder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 10**6}, "--beam"),
        ({"max_tokens": 10**9}, "--max-tokens"),
        ({"topk": 3}, "Did you mean top_k"),
    ],
)
def test_limits_and_slips_are_refused(options, message, model):
    with pytest.raises(UserError, match=message):
        model.translate("Ali eats fish.", **options)


def test_a_long_line_is_split_a_window_at_a_time(model, toy_pairs, monkeypatch):
    lengths, segment = [], sentencex.segment
    monkeypatch.setattr(sentencex, "segment", lambda *own: lengths.append(len(own[1])) or segment(*own))
    sources = [source for source, _ in toy_pairs] * 10
    prose, ticks = (
        list(masked_sentences(text, [], model.tokenizer, 100))
        for text in (" ".join(sources), "a " + "`" * 25_000)
    )
    assert [part.source for part in prose] == sources
    assert sum(part.source.count("`") for part in ticks) == 25_000
    assert max(lengths) <= 10_000


@pytest.mark.parametrize("method", [{}, {"beam": 1}, {"samples": 4}, {"n_best": 3}], ids=str)
def test_a_source_with_words_never_gives_an_empty_line(method, translator_folder):
    mute = seq2seq.load(translator_folder, precision="float32")
    mute.members[0].network.output.bias.data[[mute.id_of["▁"], mute.id_of["</s>"]]] += torch.tensor([50, 100])
    outputs = mute.translate("Ali buys rice.", **method)
    assert outputs and all(outputs)


def test_batches_on_several_threads_come_back_in_order(translator_folder, toy_pairs):
    sources, threads = [source for source, _ in toy_pairs], torch.get_num_threads()
    one, three = (seq2seq.load(translator_folder, device="cpu", threads=count) for count in (1, 3))
    assert three.translate(sources) == one.translate(sources)
    assert torch.get_num_threads() == threads
