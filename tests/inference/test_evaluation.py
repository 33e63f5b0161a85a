import math

import pytest
import sacrebleu

import seq2seq
from seq2seq.evaluation import diversity
from seq2seq.evaluation.metrics import References, evaluate_language_model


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
