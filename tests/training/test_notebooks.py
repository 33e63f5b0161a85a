"""What a notebook needs: curves, pictures, and a model after an interrupt."""

import json
import re
import signal
from pathlib import Path

import nbclient
import nbformat
import pytest
import torch
from PIL import Image

import seq2seq
from seq2seq.training import trainer
from seq2seq.training.trainer import Trainer

ROOT = Path(__file__).parents[2]


def column(model, name):
    return {row["step"]: row[name] for row in model.history if name in row}


def test_the_history_has_each_logged_step_once_and_only_this_runs(toy, tmp_path):
    seq2seq.train(**toy, steps=25, validate_every=20, out=tmp_path / "run")
    (tmp_path / "run/checkpoint-25.safetensors").unlink()  # as if it was killed before that was written
    seq2seq.train(resume=True, steps=40, out=tmp_path / "run")
    model = seq2seq.load(tmp_path / "run")
    assert [row["step"] for row in model.history] == list(column(model, "loss")) == [10, 20, 30, 40]
    assert list(column(model, "valid_chrf")) == [20, 40]
    assert min(column(model, "valid_loss").values()) == model.members[0].scores["loss"]
    tuned = seq2seq.train(**toy, init_from=tmp_path / "run", steps=3, overwrite=True, out=tmp_path / "run")
    assert [row["step"] for row in tuned.history] == [0, 3]


@pytest.mark.parametrize("damage", [b"", b"[1]", b'[{"loss": 1}]', b'{"step": 1}'])
def test_a_damaged_history_costs_only_the_history(damage, toy_text, tmp_path):
    seq2seq.train(**toy_text, steps=1, out=tmp_path)
    (tmp_path / "run-history.json").write_bytes(damage)
    assert seq2seq.load(tmp_path).history == []
    assert list(column(seq2seq.train(resume=True, steps=2, out=tmp_path), "loss")) == [2]


@pytest.mark.parametrize("corpus", ["toy", "toy_text"])
def test_the_quick_loss_follows_validation_and_changes_nothing(corpus, request, tmp_path, monkeypatch):
    options = request.getfixturevalue(corpus) | {"steps": 100, "validate_every": 100, "dropout": 0.2}
    model = seq2seq.train(**options, out=tmp_path / "with")
    quick = column(model, "valid_quick_loss")
    assert quick[50] > quick[100] == pytest.approx(column(model, "valid_loss")[100])  # the set is small
    monkeypatch.setattr(trainer, "_QUICK_LOSS_EVERY", 10**9)
    without = seq2seq.train(**options, out=tmp_path / "without")
    torch.testing.assert_close(model.network.state_dict(), without.network.state_dict(), atol=0, rtol=0)


def test_an_interrupt_says_how_to_get_the_model(toy, tmp_path, monkeypatch, capsys):
    class Mine(seq2seq.Cell):
        def step(self, from_input, state):
            return ((from_input + self.recurrent(state[0])).sin(),)

    def interrupted(*arguments, train_step=Trainer.train_step):
        signal.raise_signal(signal.SIGINT)
        return train_step(*arguments)

    monkeypatch.setattr(Trainer, "train_step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        seq2seq.train(**toy, cell=Mine, out=tmp_path)
    said = capsys.readouterr().err
    assert "--cell FILE.py:Mine --resume" in said
    assert eval(re.search(r"seq2seq\.load\(.*", said)[0]).translate("Ali buys rice.")


def test_a_model_says_what_it_is(translator_folder, writer_folder):
    translator, writer = seq2seq.load(translator_folder), seq2seq.load(writer_folder)
    weights = sum(map(torch.numel, translator.network.parameters()))
    assert f"<Translator: en to ur, LSTM, MultiHeadAttention, {weights:,} weights, " in repr(translator)
    assert repr(writer).startswith("<LanguageModel: en, LSTM, ") and "ttention" not in repr(writer)
    assert "ensemble of 2" in repr(seq2seq.load([writer_folder] * 2))


def test_evaluate_gives_what_the_command_prints(translator_folder, toy, toy_pairs, script):
    done = script("evaluate", model=translator_folder, source=toy["source"], target=toy["target"], json=True)
    scores = seq2seq.load(translator_folder).evaluate(*zip(*toy_pairs, strict=True))
    assert scores == pytest.approx(json.loads(done.stdout))


def test_an_attention_map_can_be_saved(translator_folder, tmp_path):
    model = seq2seq.load(translator_folder)
    model.plot_attention("Ali buys rice.").save(tmp_path / "map.png")
    with Image.open(tmp_path / "map.png") as picture:
        assert any(blue > red + 30 for _, (red, _, blue) in picture.getcolors(10**6))
    for text in ("", "Ali buys rice. The king eats fish."):
        with pytest.raises(seq2seq.UserError, match="one sentence"):
            model.plot_attention(text)


def test_the_example_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "docs/assignment.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    tiny = {"steps": 2, "hidden_size": 8, "embedding_size": 8, "feedforward_size": 0, "init_range": 0.1}
    parameters.source += f"\nOPTIONS = {tiny}"
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in data for data in shown) == 3
    assert sum("application/vnd.jupyter.widget-view+json" in data for data in shown) == 7  # progress bars
