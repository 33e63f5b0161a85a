import csv
import json
import math

import pytest
import sacrebleu

import seq2seq
from seq2seq.cli import evaluate
from seq2seq.evaluation import metrics
from seq2seq.evaluation.metrics import References, paired_bootstrap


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
    scores, scored = metrics.evaluate(model, [*lines, " "]), model.score(lines)
    nats = -sum(line.score for line in scored)
    assert all(line.tokens[-1] == "</s>" for line in scored)
    assert math.log(scores["perplexity"]) * sum(len(line.tokens) for line in scored) == pytest.approx(nats)
    assert math.log(scores["word_perplexity"]) * (4 + 2) == pytest.approx(nats)
    assert scores["bits_per_byte"] * math.log(2) * (14 + 5 + 2) == pytest.approx(nats)


def test_repetition_loops_and_distinct_ngrams():
    texts = ["a b c a b c a b c", "a b c d"]
    assert metrics.repetition(texts) == 4 / 9
    assert metrics.loops(texts) == 1 / 2
    assert metrics.distinct(texts, 2) == 4 / 11


@pytest.fixture
def run(translator_folder, tmp_path, capfd, monkeypatch):
    """The evaluate command on the toy translator, in an empty folder. It returns the printed object."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capfd.readouterr()
        evaluate.main(["--model", str(translator_folder), "--json", *map(str, arguments)])
        return json.loads(capfd.readouterr().out)

    return run


def write_table(path, rows, **dialect):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def test_files_tables_and_python_give_the_same_scores(run, translator_folder, toy_pairs, tmp_path):
    pairs = [*toy_pairs[::20], (toy_pairs[1][0], toy_pairs[50][1]), (toy_pairs[2][0], "")]
    sources, references = zip(*pairs, strict=True)
    (tmp_path / "a").write_text("\n".join(sources) + "\n", "utf-8")
    (tmp_path / "b").write_text("\n".join(references) + "\n", "utf-8")
    write_table(tmp_path / "plain.tsv", pairs, delimiter="\t")
    write_table(tmp_path / "roles.csv", [("source", "target"), *pairs])
    write_table(tmp_path / "turned.csv", [("de", "Urdu", "English"), *(("Ja", b, a) for a, b in pairs)])
    write_table(tmp_path / "odd.csv", [("x", "y", "z"), *((b, "-", a) for a, b in pairs)], delimiter=";")
    scores = metrics.evaluate(seq2seq.load(translator_folder), sources, references, beam=2)
    assert 50 < scores["chrf"] < 99
    for files in (
        ["--source", "a", "--target", "b"],
        *(["--pairs", name] for name in ("plain.tsv", "roles.csv", "turned.csv")),
        ["--pairs", "odd.csv", "--source-column", "z", "--target-column", "x"],
    ):
        assert run(*files, "--beam", 2) == scores


def test_saved_translations_stay_aligned_and_are_what_was_scored(run, toy_pairs, tmp_path):
    (a, first), (b, second), (c, third) = toy_pairs[::40]
    (tmp_path / "a").write_text(f"{a}\n\n{b}\n{c}\n", "utf-8")
    (tmp_path / "b").write_text(f"{first}\n{first}\n\n{second}\n", "utf-8")
    scores = run("--source", "a", "--target", "b", "--output", "out", "--n-best", 2)
    assert (tmp_path / "out").read_text("utf-8").splitlines() == [first, "", second, third]
    assert scores["chrf"] == sacrebleu.corpus_chrf([first, third], [[first, second]]).score


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--pairs p.tsv --source p.tsv --target p.tsv", "or --pairs"),
        ("--pairs p.tsv --output p.tsv", "also an input"),
        ("--pairs p.tsv --report ./p.tsv", "also an input"),
        ("--pairs p.tsv --output old --report ./old", "the same file"),
        ("--pairs p.tsv --output old --report no/folder", "Cannot write"),
        ("--pairs p.tsv --compare --output old", "--output has no meaning"),
        ("--text p.tsv --report old", "--report has no meaning"),
        ("--source p.tsv --target p.tsv --sheet one", "is for a table"),
        ("--source blank --target blank --output old", "no text|empty"),
        ("--pairs missing.tsv --output old", "missing.tsv"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(arguments, message, run, toy_pairs, tmp_path):
    write_table(tmp_path / "p.tsv", toy_pairs[:3], delimiter="\t")
    (tmp_path / "old").write_text("earlier work")
    (tmp_path / "blank").write_text(" \n\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(seq2seq.UserError, match=message):
        run(*arguments.split())
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_python_callers_are_told_what_is_missing(translator_folder, writer_folder):
    translator, writer = seq2seq.load(translator_folder), seq2seq.load(writer_folder)
    for model, arguments, message in (
        (translator, [["Ali"]], "against references"),
        (translator, [["Ali", "Ali"], ["علی"]], "2 sources and 1"),
        (translator, [[], []], "no text"),
        (writer, [["Ali"], ["علی"]], "lines alone"),
    ):
        with pytest.raises(seq2seq.UserError, match=message):
            metrics.evaluate(model, *arguments)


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
