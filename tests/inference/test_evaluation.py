import json
import math

import pytest
import sacrebleu

import seq2seq
from seq2seq.cli import evaluate
from seq2seq.evaluation import diversity
from seq2seq.evaluation.metrics import References, evaluate_language_model, numbers_kept
from seq2seq.evaluation.significance import paired_bootstrap


@pytest.mark.parametrize(("language", "tokenizer"), [("ur", "intl"), ("de", "13a"), (None, "13a")])
def test_scores_are_sacrebleus(language, tokenizer):
    references, outputs = (
        ["وہ آج گھر نہیں آیا۔", "کیا تم کل جاؤ گے؟"],
        ["وہ آج گھر نہیں آیا", "کیا تم جاؤ گے؟"],
    )
    assert References(references, language).score(outputs) == {
        "chrf": sacrebleu.corpus_chrf(outputs, [references]).score,
        "bleu": sacrebleu.corpus_bleu(outputs, [references], tokenize=tokenizer).score,
    }


def test_a_language_models_measures_share_one_total(writer_folder):
    model, lines = seq2seq.load(writer_folder), ["Ali eats rice.", "Café"]
    scores, scored = evaluate_language_model(model, lines), model.score(lines)
    nats = -sum(line.score for line in scored)
    assert all(line.tokens[-1] == "</s>" for line in scored)
    assert math.log(scores["perplexity"]) * sum(len(line.tokens) for line in scored) == pytest.approx(nats)
    assert math.log(scores["word_perplexity"]) * (4 + 2) == pytest.approx(nats)
    assert scores["bits_per_byte"] * math.log(2) * (14 + 5 + 2) == pytest.approx(nats)


def test_repetition_loops_and_distinct_ngrams():
    texts = ["a b c a b c a b c", "a b c d"]
    assert diversity.repetition(texts) == 4 / 9
    assert diversity.loops(texts) == 1 / 2
    assert diversity.distinct(texts, 2) == 4 / 11


def test_numbers_are_kept_only_whole_and_compare_by_value():
    sources = ["1,500 men", "in 1860", "2 or 3", "7 men", "men"]
    targets = ["۱۵۰۰", "1860ء", "2 3", "seven", "4"]
    translations = ["1500", "18600", "2", "", ""]
    assert numbers_kept(sources, targets, translations) == {"numbers_kept": 1 / 3, "pairs_with_numbers": 3}
    assert numbers_kept(sources[3:], targets[3:], translations[3:]) == {}


def test_the_bootstrap_tells_a_real_difference_from_a_slight_one_and_from_none():
    targets = [f"the number {n} is here today" for n in range(30)]
    references, poor = References(targets, "en"), [f"number {n} is here" for n in range(30)]
    results = paired_bootstrap(poor, targets, references)
    assert results == paired_bootstrap(poor, targets, references)
    for name, score in references.score(poor).items():
        assert (results[name]["model"], results[name]["better"]) == (score, "against")
    for other in (targets, [poor[0], *targets[1:]]):
        assert all(own["p_value"] > 0.05 for own in paired_bootstrap(targets, other, references).values())


def test_evaluate_compares_two_models_with_different_tokenizers(toy, translator_folder, tmp_path, capfd):
    seq2seq.train(**toy, vocabulary="word", steps=1, out=tmp_path)
    files = ["--source", str(toy["source"]), "--target", str(toy["target"]), "--beam", "1"]
    arguments = ["--model", str(translator_folder), "--against", str(tmp_path), *files]
    capfd.readouterr()
    evaluate.main([*arguments, "--json"])
    assert json.loads(capfd.readouterr().out)["bleu"]["better"] == "model"
    evaluate.main(arguments)
    assert f"chrF: {translator_folder} is better" in capfd.readouterr().out


def test_models_that_cannot_be_compared_are_refused(toy, translator_folder, writer_folder, tmp_path):
    seq2seq.train(**toy | {"source": toy["target"], "target": toy["source"]}, steps=1, out=tmp_path)
    files = ["--source", toy["source"], "--target", toy["target"]]
    for arguments, message in (
        (["--against", tmp_path, *files], "one language pair"),
        (["--against", writer_folder, *files], "is a language model"),
        (["--against", writer_folder, "--text", toy["source"]], "bits_per_byte"),
    ):
        with pytest.raises(seq2seq.UserError, match=message):
            evaluate.main(["--model", str(translator_folder), *map(str, arguments)])
