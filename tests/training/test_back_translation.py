import json
import os
import shutil
import signal
import time

import pytest
import torch

import seq2seq
from seq2seq.checkpoint import SavedModel
from seq2seq.data.dataset import SYNTHETIC_TAG
from seq2seq.inference.translator import Translator
from seq2seq.training import backtranslate
from seq2seq.training.trainer import Trainer


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def read(folder, side):
    return (folder / f"synthetic-{side}.txt").read_text(encoding="utf-8").splitlines()


@pytest.fixture(scope="module")
def options(toy, toy_pairs, tmp_path_factory):
    """Three sentences in five have no translation, and come as paragraphs."""
    folder = tmp_path_factory.mktemp("corpus")
    sources, targets = zip(*toy_pairs[::5], *toy_pairs[1::5], strict=True)
    paragraphs = [" ".join(pair[1] for pair in toy_pairs[i + 2 : i + 5]) for i in range(0, 120, 5)]
    valid_source, valid_target = toy_pairs[2]
    return toy | {
        "source": write(folder / "real.en", sources),
        "target": write(folder / "real.ur", targets),
        "valid_source": write(folder / "valid.en", [valid_source]),
        "valid_target": write(folder / "valid.ur", [valid_target]),
        "monolingual": write(folder / "news.txt", [*paragraphs, "", "A line in English", paragraphs[1]]),
        "vocabulary_size": 2000,
    }


def test_the_text_becomes_pairs_that_the_final_model_learns(options, toy_pairs, tmp_path, capsys):
    model = seq2seq.train(**options, steps=300, learning_rate=0.01, dropout=0.0, out=tmp_path)
    unpaired = [pair for i, pair in enumerate(toy_pairs) if i % 5 >= 2 and i != 2]
    assert read(tmp_path, "target") == [target for _, target in unpaired]
    assert len(set(zip(read(tmp_path, "source"), read(tmp_path, "target"), strict=True)) & set(unpaired)) > 50
    assert sum(model.translate(source) == target for source, target in unpaired) > 50
    assert model.directions == [model]
    said = capsys.readouterr().err
    for fact in ("1 in the validation set", "1 in another language", "3 duplicate", "Synthetic: 71 pairs"):
        assert fact in said


@pytest.fixture(scope="module")
def unbroken(options, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backtranslate, "_BATCH_CHARACTERS", 400)
        seq2seq.train(**options, steps=15, out=folder)
    return folder


class Killed(BaseException):
    pass


@pytest.mark.parametrize("repeats_the_command", [False, True])
@pytest.mark.parametrize(
    ("owner", "method", "call"),
    [
        (Trainer, "__init__", 1),
        (Trainer, "train_step", 5),
        (Translator, "translate", 3),
        (Trainer, "__init__", 2),
        (Trainer, "train_step", 18),
        (Trainer, "train_step", 23),
    ],
)
def test_a_run_killed_at_any_stage_resumes_to_the_same_end(
    options, unbroken, tmp_path, monkeypatch, owner, method, call, repeats_the_command
):
    original, calls = getattr(owner, method), []

    def dying(*arguments, **keywords):
        calls.append(1)
        if len(calls) == call and method == "train_step":
            os.kill(os.getpid(), signal.SIGINT)
        elif len(calls) == call:
            raise Killed
        return original(*arguments, **keywords)

    monkeypatch.setattr(backtranslate, "_BATCH_CHARACTERS", 400)
    monkeypatch.setattr(owner, method, dying)
    with pytest.raises((Killed, KeyboardInterrupt)):
        seq2seq.train(**options, steps=15, out=tmp_path)
    seq2seq.train(**options | {"steps": 15} if repeats_the_command else {}, resume=True, out=tmp_path)
    assert read(tmp_path, "source") == read(unbroken, "source")
    ours, theirs = (SavedModel.load(folder).network.state_dict() for folder in (tmp_path, unbroken))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_a_format_2_run_that_stopped_before_its_last_stage_resumes(options, unbroken, tmp_path, monkeypatch):
    def dying(*_, **__):
        raise Killed

    monkeypatch.setattr(backtranslate, "_BATCH_CHARACTERS", 400)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Translator, "translate", dying)
        seq2seq.train(**options, steps=15, out=tmp_path)
    (tmp_path / "run.json").rename(tmp_path / "back-translation.json")
    assert seq2seq.train(resume=True, out=tmp_path) and read(tmp_path, "source") == read(unbroken, "source")


def test_the_stages_share_the_minutes(options, tmp_path, monkeypatch, capsys):
    clock, update, translate = [0.0], Trainer.train_step, Translator.translate

    def taking(seconds, work):
        def timed(*arguments, **keywords):
            clock[0] += seconds
            return work(*arguments, **keywords)

        return timed

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(Trainer, "train_step", taking(2, update))
    monkeypatch.setattr(Translator, "translate", taking(4, translate))
    monkeypatch.setattr(backtranslate, "_BATCH_CHARACTERS", 100)
    seq2seq.train(**options, minutes=2, out=tmp_path)
    assert 110 <= clock[0] <= 121
    assert 0 < len(read(tmp_path, "source")) == len(read(tmp_path, "target")) < 71
    assert "of the 71 sentences" in capsys.readouterr().err
    first = json.loads((tmp_path / "first-stage" / "run.json").read_text())["options"]
    assert first["minutes"] == 2 * backtranslate._FIRST_SHARE


def test_too_much_text_is_sampled_from_end_to_end(options, toy_pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(backtranslate, "_MOST_PER_REAL", 0.5)
    seq2seq.train(**options, steps=1, out=tmp_path)
    places = [[target for _, target in toy_pairs].index(line) for line in read(tmp_path, "target")]
    assert 20 <= len(places) <= 26 and min(places) < 10 and max(places) > 110


def test_mistakes_are_refused_before_any_training(options, toy, unbroken, translator_folder, tmp_path):
    english = write(tmp_path / "english.txt", ["The king eats fish.", "Ali buys rice."])
    for changes, message in [
        ({"monolingual": english}, "most of .*english.txt is not"),
        ({"monolingual": toy["source"]}, "suffix of .* says en"),
        ({"monolingual": tmp_path / "missing.txt"}, "Cannot read"),
        ({"monolingual": write(tmp_path / "empty.txt", [""])}, "has no text"),
        ({"monolingual": options["valid_target"]}, "No sentence is left"),
        ({"both_directions": True}, "serve one direction"),
        ({"out": unbroken}, "already holds a model"),
        ({"out": unbroken, "resume": True, "monolingual": toy["target"]}, "began with --monolingual"),
        ({"out": translator_folder, "resume": True}, "began without --monolingual"),
    ]:
        with pytest.raises(seq2seq.UserError, match=message):
            seq2seq.train(**options | {"out": tmp_path / "run", "steps": 1} | changes)
    assert not list(tmp_path.glob("run/**/*.json"))


def test_a_dry_run_counts_and_writes_nothing(options, tmp_path, capsys):
    assert seq2seq.train(**options, dry_run=True, out=tmp_path / "run") is None
    assert "Monolingual: 71 sentences" in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_a_plain_run_in_its_place_resumes_as_a_plain_run(options, toy, tmp_path):
    seq2seq.train(**options, steps=1, out=tmp_path)
    seq2seq.train(**toy, steps=1, overwrite=True, out=tmp_path)
    with pytest.raises(seq2seq.UserError, match="began without --monolingual"):
        seq2seq.train(**options, steps=2, resume=True, out=tmp_path)


def test_a_refused_text_leaves_the_model_that_was_to_be_overwritten(options, unbroken, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    with pytest.raises(seq2seq.UserError, match="No sentence is left"):
        seq2seq.train(**options | {"monolingual": options["valid_target"]}, overwrite=True, out=folder)
    assert SavedModel.load(folder).scores == SavedModel.load(unbroken).scores
    assert read(folder, "source") == read(unbroken, "source")


def test_text_column_names_the_monolingual_tables_and_not_the_data_sets(toy, toy_pairs, tmp_path):
    (tmp_path / "set").mkdir()
    write(tmp_path / "set" / "train.tsv", map("\t".join, [("en", "ur"), *toy_pairs[:60]]))
    news = write(tmp_path / "news.csv", ["title,story", *(f"خبر,{pair[1]}" for pair in toy_pairs[60:])])
    shape = {name: value for name, value in toy.items() if name not in ("source", "target")}
    corpus = {"dataset": tmp_path / "set", "monolingual": news, "text_column": "story"}
    seq2seq.train(**shape, **corpus, steps=1, out=tmp_path / "run")
    assert read(tmp_path / "run", "target") == [target for _, target in toy_pairs[60:]]


def test_a_parent_keeps_its_outputs_and_is_tuned_gently_in_both_stages(options, toy, tmp_path):
    parent = seq2seq.train(**toy, both_directions=True, steps=1, out=tmp_path / "parent")
    own = {name: value for name, value in options.items() if name != "vocabulary_size"}
    model = seq2seq.train(**own, init_from=tmp_path / "parent", steps=3, out=tmp_path / "run")
    assert model.tokenizer.fingerprint == parent.tokenizer.fingerprint and len(model.directions) == 1
    for stage in ("run", "run/first-stage"):
        assert json.loads((tmp_path / stage / "run.json").read_bytes())["options"]["learning_rate"] < 0.001


def test_a_run_ends_on_the_real_pairs_and_an_extended_one_returns_to_the_synthetic(
    toy, toy_pairs, tmp_path, monkeypatch
):
    sources, targets = zip(*toy_pairs[:60], strict=True)
    made = {
        "synthetic_source": write(tmp_path / "made.en", sources),
        "synthetic_target": write(tmp_path / "made.ur", targets[::-1]),
    }
    update, has_synthetic = Trainer.train_step, []

    def watched(trainer, batch, *rest):
        has_synthetic.append(SYNTHETIC_TAG[0] in batch.parts[0].source[0])
        return update(trainer, batch, *rest)

    monkeypatch.setattr(Trainer, "train_step", watched)
    seq2seq.train(**toy | made | {"batch_tokens": 400}, steps=20, out=tmp_path / "run")
    seq2seq.train(resume=True, steps=60, out=tmp_path / "run")
    assert any(has_synthetic[:10]) and not any(has_synthetic[15:20])
    assert any(has_synthetic[20:30]) and not any(has_synthetic[45:])
