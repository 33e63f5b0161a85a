"""The commands' options, run in this process for speed."""

import json
import re

import pytest

import seq2seq
from seq2seq.cli import streams
from seq2seq.cli.main import run
from seq2seq.evaluation.compare import METHODS, comparison_table


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def cli(name, *arguments, status=0):
        capsys.readouterr()
        try:
            run(name, list(map(str, arguments)))
        except SystemExit as stop:
            assert stop.code == status, capsys.readouterr().err
            return capsys.readouterr().err
        assert status == 0
        return capsys.readouterr().out

    return cli


def test_json_has_scores_and_log_probs_and_n_best_keeps_lines_aligned(translator_folder, cli):
    arguments = "--model", translator_folder, "--n-best", 3, "Ali eats fish.", ""
    first, blank = map(json.loads, cli("translate", "--json", *arguments).splitlines())
    assert first["input"] == "Ali eats fish." and blank["outputs"][0]["text"] == ""
    assert all(len(o["tokens"]) == len(o["log_probs"]) and o["score"] < 0 for o in first["outputs"])
    assert cli("translate", *arguments).splitlines() == [o["text"] for o in first["outputs"]] + [""] * 3


def test_a_file_is_translated_in_chunks_with_the_same_samples(
    translator_folder, toy, cli, tmp_path, monkeypatch
):
    arguments = "--model", translator_folder, "--input", toy["source"], "--temperature", 2, "--seed", 1
    whole = cli("translate", *arguments)
    monkeypatch.setattr(streams, "_CHUNK_LINES", 7)
    assert cli("translate", *arguments, "--output", "out.ur") == ""
    assert (tmp_path / "out.ur").read_text("utf-8") == whole and whole.count("\n") == 120


@pytest.mark.parametrize(
    ("fault", "message"),
    [(b"\xff", "line 2.*--encoding"), (b"a" * 1_000_001, "line 2 has over")],
    ids=["byte", "long"],
)
def test_a_failed_run_leaves_the_output_as_it_was(fault, message, translator_folder, cli, tmp_path):
    (tmp_path / "in.en").write_bytes(b"Ali eats fish.\n" + fault + b"\n")
    (tmp_path / "out.ur").write_text("earlier work")
    error = cli("translate", "--model", translator_folder, "--input", "in.en", "--output", "out.ur", status=2)
    assert all(part in error for part in message.split(".*"))
    assert (tmp_path / "out.ur").read_text() == "earlier work" and len(list(tmp_path.iterdir())) == 2


def test_the_input_is_never_overwritten(translator_folder, cli, tmp_path):
    (tmp_path / "in.en").write_text("Ali eats fish.\n")
    error = cli(
        "translate", "--model", translator_folder, "--input", "in.en", "--output", "./in.en", status=2
    )
    assert "also an input" in error and (tmp_path / "in.en").read_text() == "Ali eats fish.\n"


def test_scores_per_pair_find_the_misaligned_one(translator_folder, toy_pairs, cli, tmp_path):
    (tmp_path / "a").write_text(f"{toy_pairs[0][0]}\n\n{toy_pairs[1][0]}\n", "utf-8")
    (tmp_path / "b").write_text(f"{toy_pairs[0][1]}\n\n{toy_pairs[99][1]}\n", "utf-8")
    cli("evaluate", "--model", translator_folder, "--source", "a", "--target", "b", "--scores", "scores")
    right, _, wrong = map(float, (tmp_path / "scores").read_text().split())
    assert 0 > right > wrong + 1


def test_evaluate_reads_text_as_training_does(writer_folder, cli, tmp_path):
    (tmp_path / "lines.txt").write_text("Ali eats rice.\n\nThe boy, too.\n")
    (tmp_path / "table.csv").write_text('id,text\n1,Ali eats rice.\n2,"The boy, too."\n')
    lines, table = (
        cli("evaluate", "--model", writer_folder, "--text", f) for f in ("lines.txt", "table.csv")
    )
    assert lines == table and "bits_per_byte" in lines


def test_compare_prints_one_row_for_each_method(
    translator_folder, writer_folder, toy, toy_pairs, cli, tmp_path
):
    files = "--source", toy["source"], "--target", toy["target"]
    table = cli("evaluate", "--model", translator_folder, *files, "--compare", "--max-tokens", 9).splitlines()
    assert len(table) == 4 + len(METHODS) and "chrF" in table[0] and "human text" in table[2]

    (tmp_path / "long.txt").write_text(" ".join(source for source, _ in toy_pairs[:4]))
    for arguments in (("generate", "The"), ("evaluate", "--text", "long.txt")):
        text = cli(
            *arguments, "--model", writer_folder, "--compare", "--top-k", 3, "--max-tokens", 9, "--json"
        )
        rows = {row["method"]: row for row in map(json.loads, text.splitlines())}
        assert len(rows) == 3 + len(METHODS) and "--top-k 3" in rows
        assert rows["--strategy greedy"]["surprise"] < rows["--temperature 1.5"]["surprise"]


def test_text_stays_text_in_the_table():
    assert (
        comparison_table([{"method": "m", "sample": "<b>*a*|"}]).splitlines()[2].endswith(r"| \<b>\*a\*\| |")
    )


def test_no_flags_reach_the_model(toy, cli, tmp_path):
    files = "--source", toy["source"], "--target", toy["target"]
    cli("train", *files, "--no-attention", "--no-feedback", "--steps", 1, "--hidden-size", 8, "--out", "run")
    shape = json.loads((tmp_path / "run/model.json").read_text())["model"]
    assert (shape["attention"], shape["feedback"], shape["bidirectional"]) == (False, False, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["translate", "x"], "seq2seq train starter"),
        (["translate", "x", "--model", "nowhere"], "not a model folder"),
        (["translate", "x", "--model", "WRITER"], "Use it with generate"),
        (["translate", "x", "--input", "file"], "not both"),
        (["translate", "--model", "TRANSLATOR", "--input", "missing.txt"], "Cannot read missing.txt"),
        (["translate", "x", "--model", "TRANSLATOR", "--output", "no/folder"], "Cannot write"),
        (["translate", "x", "--top-p", "2"], "--top-p must be"),
        (["generate", "--model", "WRITER", "--beam", "5", "--mirostat", "3"], "no meaning"),
        (["evaluate", "--source", "a"], "--source and --target"),
        (["evaluate", "--text", "a", "--beam", "5"], "nothing is decoded"),
        (["translate", "x", "--model", "~nobody-here/x"], "not a model folder"),
        (["train", "--init-from", "TRANSLATOR"], "needs a corpus"),
        (["train", "stater"], "Choose from starter"),
        (["train", "--text", "a", "--text", "b"], "given twice"),
    ],
)
def test_mistakes_exit_with_status_2_and_the_cure(arguments, message, translator_folder, writer_folder, cli):
    folders = {"TRANSLATOR": translator_folder, "WRITER": writer_folder}
    assert message in cli(*(folders.get(word, word) for word in arguments), status=2)


@pytest.mark.parametrize(
    ("name", "form", "flags"),
    [
        ("a.html", "<br>{0}<br>{1}<code>the boy</code>\n", []),
        ("a.md", "- {0}\n- {1}\n\n```\nthe boy\n```\n", []),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\n- {0}\n- {1}\n", []),
        ("a.csv", "id,text\nthe boy,{0}\n2,{1}\n", ["--column", "text"]),
    ],
)
def test_a_document_is_translated_but_for_what_is_in_the_target_script(
    name, form, flags, translator_folder, toy_pairs, cli, tmp_path
):
    (source, target), own = toy_pairs[0], "یہ Ali کا نیا لفظ ہے"
    (tmp_path / name).write_text(form.format(source, own), "utf-8")
    cli("translate", "--model", translator_folder, "--input", name, "--output", f"ur.{name}", *flags)
    assert (tmp_path / f"ur.{name}").read_text("utf-8") == form.format(target, own)


@pytest.mark.parametrize("flags", [[], ["--no-verbatim"]])
def test_a_page_keeps_its_links_whatever_the_model_does_with_tags(flags, translator_folder, cli, tmp_path):
    (tmp_path / "a.html").write_text("<html>Ali eats <a href=x>fish</a>.</html>")
    page = cli("translate", "--model", translator_folder, "--input", "a.html", *flags)
    assert re.sub("</?a[^>]*>", "", page) == '<html lang="ur" dir="rtl">علی مچھلی کھاتا ہے۔</html>'
    assert re.search("<a href=x>[^<]+</a>", page)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--json"], "--json is for lines"),
        (["--n-best", 2], "--n-best is for lines"),
        (["--samples", 2], "--samples without"),
        (["--prefix", "a"], "--prefix is for lines"),
        (["--output", "a.md"], "also an input"),
        (["--output", "b.docx"], "ends in .md"),
        (["--output", "b.html"], "ends in .md"),
    ],
)
def test_what_makes_no_sense_for_a_document_is_refused(flags, message, cli, tmp_path):
    (tmp_path / "a.md").write_text("Rain")
    assert message in cli("translate", "--input", "a.md", *flags, status=2)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["Rain"]


def test_a_two_way_model_takes_a_whole_page_one_way(toy, toy_pairs, cli, tmp_path):
    seq2seq.train(**toy, both_directions=True, steps=1, out=tmp_path / "both")
    (english, urdu), arguments = toy_pairs[0], ["translate", "--model", "both", "--input", "a.html"]
    (tmp_path / "a.html").write_text(f"<html><p>{english}<p>{urdu} {urdu} {urdu}", "utf-8")
    assert cli(*arguments).startswith('<html lang="en"') and english in cli(*arguments)
    page = cli(*arguments, "--to", "ur")
    assert page.startswith('<html lang="ur"') and urdu in page and english not in page
