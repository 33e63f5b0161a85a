"""Each script, end to end, as a process."""

import json
import os
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes and terminals")


def imported(done):
    return {
        line.split("|")[-1].strip().split(".")[0]
        for line in done.stderr.splitlines()
        if line.startswith("import time")
    }


def test_the_starter_learns_a_sentence_that_it_never_saw(script):
    trained = script("train", steps=250, env={"OMP_NUM_THREADS": "2"})
    assert "model-written" in trained.stderr and "Urdu normalisation is on" in trained.stderr
    assert "chrF" in trained.stdout and "translate.py --model checkpoints" in trained.stdout
    done = script("translate", "Zaid slapped Khalid", "Quantum chromodynamics perplexes undergraduates")
    assert done.stdout.splitlines()[0] == "زید نے خالد کو تھپڑ مارا"
    assert "Using checkpoints" in done.stderr
    assert "Line 2 is mostly words that this model never saw" in done.stderr and "Line 1" not in done.stderr


def test_the_newest_model_of_the_right_kind_generates_and_is_evaluated(
    script, translator_folder, toy, tmp_path
):
    script("train", "starter-lm", "--cell=gru", steps=5, hidden_size=16)
    shutil.copytree(translator_folder, tmp_path / "checkpoints/newer", copy_function=shutil.copy)
    done = script("generate", "The minister said", samples=2, max_tokens=5, seed=1)
    assert "starter-lm" in done.stderr
    assert [line[:17] for line in done.stdout.splitlines()] == ["The minister said"] * 2
    scores = json.loads(script("evaluate", text=toy["source"], json=True).stdout)
    assert scores.keys() == {"perplexity", "word_perplexity", "bits_per_byte"}


def test_a_translator_is_evaluated_without_heavy_imports(script, translator_folder, toy):
    files = {"source": toy["source"], "target": toy["target"], "model": translator_folder}
    done = script("evaluate", **files, json=True, env={"PYTHONPROFILEIMPORTTIME": "1"})
    scores = json.loads(done.stdout)
    assert scores["chrf"] > 99 and scores["bleu"] > 99 and 1 < scores["perplexity"] < 1.5
    assert "tok:intl" in scores["bleu_signature"]
    assert "torch" in imported(done) and not imported(done) & {"datasets", "tensorboard"}


@pytest.mark.parametrize("name", ["train", "translate", "generate", "evaluate"])
def test_help_imports_no_torch(name, script):
    done = script(name, help=True, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "--device" in done.stdout and "tyro" in imported(done) and "torch" not in imported(done)


def test_an_awkward_file_keeps_its_lines_under_an_ascii_locale(script, translator_folder, toy_pairs):
    sources, targets = zip(*toy_pairs[::50], strict=True)
    lines = [sources[0], "", "  ", " ".join(sources), "🙂 Ψυχή 上海", "</s> <s> <unk> ▁", "<b>x</b> | =2+2"]
    lines += ["Ali eats rice and " * 1250, "Ali\reats\u2028fish."]
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    stdin = ("\ufeff" + "\r\n".join(lines)).encode()
    outputs = script("translate", model=translator_folder, stdin=stdin, env=ascii_only).stdout.split("\n")
    assert outputs[:4] == [targets[0], "", "", " ".join(targets)] and all(outputs[4:9])
    assert outputs[8:] == [dict(toy_pairs)["Ali eats fish."], ""]
    done = script("translate", "Ali eats fish.", model=translator_folder, prefix="کسان", env=ascii_only)
    assert done.stdout.startswith("کسان")


@posix
def test_a_pipe_gets_each_answer_before_it_sends_the_next_line(command, translator_folder, toy_pairs):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command("translate", model=translator_folder), **pipes) as process:
        for source, target in toy_pairs[:3]:
            process.stdin.write(source.encode() + b"\n")
            assert select.select([process.stdout], [], [], 60)[0]
            assert process.stdout.readline().decode() == target + "\n"
    assert process.returncode == 0


@posix
def test_a_terminal_is_prompted_and_gets_its_translation(command, translator_folder, toy_pairs):
    ours, theirs = os.openpty()
    words = command("translate", model=translator_folder, beam=1)
    process = subprocess.Popen(words, stdin=theirs, stdout=theirs, stderr=subprocess.PIPE)
    os.write(ours, toy_pairs[0][0].encode() + b"\n\x04")
    assert b"\n> " in process.communicate(timeout=60)[1] and process.returncode == 0
    assert toy_pairs[0][1] in os.read(ours, 4096).decode()


def test_an_unreachable_hub_names_the_offline_command(script, tmp_path):
    done = script("train", "en-ur", status=2, env={"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")})
    assert "seq2seq train starter" in done.stderr and not (tmp_path / "checkpoints").exists()


def test_the_installed_command_runs_the_same_code(translator_folder, toy_pairs):
    program = shutil.which("seq2seq", path=Path(sys.executable).parent)
    if not program:
        pytest.skip("the package is not installed")
    done = subprocess.run(
        [program, "translate", "--model", translator_folder, toy_pairs[0][0]], capture_output=True
    )
    assert done.stdout.decode().strip() == toy_pairs[0][1]
    assert subprocess.run([program, "transalte"], capture_output=True).returncode == 2


def test_a_glossary_may_name_languages_and_is_refused_without_flags_of_train(
    script, translator_folder, tmp_path
):
    (tmp_path / "a.tsv").write_text("rice\tشہد\nEnglish\tانگریزی\n", encoding="utf-8")
    assert "شہد" in script("translate", "Ali eats rice.", model=translator_folder, glossary="a.tsv").stdout
    (tmp_path / "a.tsv").write_text("t1\trice\tشہد\n", encoding="utf-8")
    refusal = script(
        "translate", "Ali eats rice.", model=translator_folder, glossary="a.tsv", status=2
    ).stderr
    assert "'t1', 'rice'" in refusal and "-column" not in refusal
