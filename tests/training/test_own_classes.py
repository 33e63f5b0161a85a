"""What a student writes or edits is what trains, resumes and decodes."""

import re
import runpy
import shlex
import shutil

import pytest
import torch

import seq2seq
from seq2seq import UserError
from seq2seq.inference.config import METHODS
from seq2seq.model.cells import GRU, LSTM

CODE = """
import torch
from torch import nn

import seq2seq


class MGU(seq2seq.Cell):
    gates = 2

    def step(self, from_input, state):
        (h,) = state
        x_f, x_n = from_input.chunk(2, -1)
        h_f, h_n = self.recurrent(h).chunk(2, -1)
        f = (x_f + h_f).sigmoid()
        return ((1 - f) * h + f * (x_n + f * h_n).tanh(),)


class IndRNN(seq2seq.Cell):
    def __init__(self, input_size, size):
        super().__init__(input_size, size)
        del self.recurrent
        self.u = nn.Parameter(torch.rand(size))

    def step(self, from_input, state):
        return ((from_input + self.u * state[0]).tanh(),)


class Scaled(seq2seq.Attention):
    def score(self, h, keys):
        return h @ keys.mT / h.shape[-1] ** 0.5
"""
LEARNING = {"steps": 150, "learning_rate": 0.01, "dropout": 0.0}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("code") / "my cells.py"
    path.write_text(CODE)
    return path


@pytest.fixture(scope="module")
def classes(file):
    found = runpy.run_path(file)
    return {"cell": found["MGU"], "attention_type": found["Scaled"]}


@pytest.fixture(scope="module")
def flags(file):
    return {"cell": f"{file}:MGU", "attention_type": f"{file}:Scaled"}


@pytest.fixture(scope="module")
def own_run(toy, classes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    seq2seq.train(**toy, **classes, **LEARNING, out=folder)
    return folder


def share_right(model, toy_pairs):
    sources, targets = zip(*toy_pairs, strict=True)
    return sum(map(str.__eq__, model.translate(sources), targets)) / len(targets)


@pytest.mark.parametrize(
    "shape",
    [{"cell": name} for name in ("rnn", "gru")]
    + [{"attention_type": n} for n in ("additive", "dot", "general")],
    ids=str,
)
def test_each_built_in_cell_and_attention_learns(shape, toy, toy_pairs, tmp_path, capsys):
    assert share_right(seq2seq.train(**toy, **shape, **LEARNING, out=tmp_path), toy_pairs) > 0.9
    assert "runs fused" in capsys.readouterr().err


@pytest.mark.parametrize("method", [*METHODS, {"strategy": "exact"}], ids=str)
def test_own_classes_decode_by_every_method(method, own_run, flags, toy_pairs):
    model = seq2seq.load(own_run, **flags)
    sources, targets = zip(*toy_pairs[::12], strict=True)
    outputs = model.translate(sources, **method, seed=1)
    is_wild = method.get("temperature", 0) >= 1
    assert all(outputs) and (is_wild or sum(map(str.__eq__, outputs, targets)) >= 3)


def test_own_classes_resume_bit_for_bit_and_start_another_run(toy, classes, flags, tmp_path):
    options = toy | {"halve_after": 99, "dropout": 0.1}  # a rate that does not follow the budget
    whole = seq2seq.train(**options, **classes, steps=12, out=tmp_path / "whole")
    seq2seq.train(**options, **flags, steps=5, out=tmp_path / "run")
    resumed = seq2seq.train(**classes, resume=True, steps=12, out=tmp_path / "run")
    torch.testing.assert_close(resumed.network.state_dict(), whole.network.state_dict(), atol=0, rtol=0)
    tuned = seq2seq.train(**toy, **classes, init_from=tmp_path / "run", steps=1, out=tmp_path / "tuned")
    assert tuned.network.cell is classes["cell"]


def test_a_folder_never_runs_code_and_holds_no_path_to_it(toy, file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(file, "secret.py")
    (tmp_path / "recipe.toml").write_text(f"cell = '{tmp_path / 'secret.py'}:MGU'")
    seq2seq.train(**toy, config="recipe.toml", steps=1, out="run")
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.glob("run/**/*") if path.is_file())
    for name in ("secret.py", "FILE.py", "run/FILE.py"):
        (tmp_path / name).write_text("raise SystemError('this must not run')")
    for options in ({"resume": True, "steps": 2, "out": "run"}, toy | {"init_from": "run"}):
        with pytest.raises(UserError, match=r"Name it again: --cell FILE\.py:MGU"):
            seq2seq.train(**options)


def test_own_classes_pass_through_back_translation(toy, toy_pairs, classes, tmp_path):
    (tmp_path / "news.ur").write_text("".join(f"کل {pair[1]}\n" for pair in toy_pairs[:9]), encoding="utf-8")
    model = seq2seq.train(**toy, **classes, monolingual=tmp_path / "news.ur", steps=3, out=tmp_path / "run")
    assert isinstance(model.network.decoder.attention, classes["attention_type"])


def test_the_printed_command_works(toy, flags, script):
    done = script("train", **toy, **flags, steps=2, out="run")
    assert "MGU runs step by step" in done.stderr
    _, _, *words = shlex.split(re.search("Next: (.*)", done.stdout)[1])
    assert script("translate", *words).stdout.strip()


def test_a_language_model_needs_no_recurrent_matrix(toy_text, toy_pairs, file, tmp_path):
    model = seq2seq.train(**toy_text, **LEARNING | {"dropout": 0.05}, cell=f"{file}:IndRNN", out=tmp_path)
    assert len(set(model.generate(samples=20, seed=1)) & {source for source, _ in toy_pairs}) >= 10


@pytest.mark.parametrize("cell", [GRU, LSTM])
def test_an_edited_step_is_what_trains(cell, toy, tmp_path, monkeypatch, capsys):
    def trained(name):
        return seq2seq.train(**toy, cell=cell, steps=3, out=tmp_path / name).network.bridge.weight

    step, before = cell.step, trained("before")
    monkeypatch.setattr(cell, "step", lambda self, x, state: step(self, 2 * x, state))
    assert "step by step" not in capsys.readouterr().err
    assert not torch.allclose(trained("edited"), before, atol=1e-4)
    assert f"{cell.__name__} runs step by step" in capsys.readouterr().err


def test_the_run_counts_its_weights_by_module(toy, tmp_path, capsys):
    network = seq2seq.train(**toy, steps=1, out=tmp_path).network
    total, parts = re.search("Weights: (.*) = (.*)", capsys.readouterr().err.replace(",", "")).groups()
    counts = {name: int(count) for name, count in map(str.split, parts.split(" + "))}
    assert int(total) == sum(counts.values()) == sum(map(torch.numel, network.parameters()))
    assert counts["decoder.cells"] == 4 * (32 * 32 + 32) * 2
