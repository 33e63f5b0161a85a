"""An exported file does what its run's folder does, without PyTorch."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch

import seq2seq
from seq2seq.checkpoint import SavedModel
from seq2seq.data.batching import padded
from seq2seq.errors import UserError
from seq2seq.inference.inspect import alignment
from seq2seq.model.config import ModelConfig
from seq2seq.stepper import Packing
from tests.conftest import ROOT

pytest.importorskip("onnxruntime")

WITHOUT = """
import sys
class Hiding:
    def find_spec(name, *_):
        if name in {}:
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Hiding)
from seq2seq.cli.main import main
main()
"""


@pytest.fixture(scope="module")
def file(translator_folder, tmp_path_factory):
    return seq2seq.export(translator_folder, tmp_path_factory.mktemp("exported") / "toy.zip")


@pytest.fixture(scope="module")
def exported(file):
    return seq2seq.load(file)


@pytest.fixture(scope="module")
def original(translator_folder):
    return seq2seq.load(translator_folder, precision="float32", device="cpu")


@pytest.mark.parametrize(
    "options",
    [{}, {"beam": 1}, {"top_p": 0.5, "seed": 1}, {"strategy": "exact"}, {"degeneration_penalty": 0.1}],
    ids=str,
)
def test_it_translates_as_the_folder_does(exported, original, toy_pairs, options):
    sources = [source for source, _ in toy_pairs[::17]] + ["Ali eats rice. The king sells fish."]
    assert exported.translate(sources, **options) == original.translate(sources, **options)


def test_it_scores_and_attends_as_the_folder_does(exported, original, toy_pairs):
    sources, targets = zip(*toy_pairs[:3], ("Ali eats.", "شہد"), strict=True)
    for ours, theirs in zip(exported.score(sources, targets), original.score(sources, targets), strict=True):
        assert ours.log_probs == pytest.approx(theirs.log_probs, abs=0.2)
    ours, theirs = (
        alignment(model, model.sentences([sources[0]], model.method())[0][0])
        for model in (exported, original)
    )
    assert np.allclose(ours.attention, theirs.attention, atol=0.03)
    assert "%s" in exported.translate("Ali eats %s.")


def test_no_score_depends_on_the_batch(exported, toy_pairs):
    words = " ".join(source for source, _ in toy_pairs[::5]).replace(".", "").split()
    lines = [" ".join(words[start : start + length]) for start, length in enumerate(range(1, 45, 2))]
    for method in (exported.method(), exported.method(beam=1)):
        assert exported.outputs(lines, method) == [exported.outputs([line], method)[0] for line in lines]


@pytest.mark.parametrize(
    "shape",
    [
        {"cell": "gru", "attention_type": "additive", "encoder_layers": 2, "decoder_layers": 2},
        {"cell": "rnn", "attention": False, "plain": True, "bidirectional": False, "tie_embeddings": False},
    ],
    ids=["deep", "plain"],
)
def test_other_networks_step_alike(original, tmp_path, shape):
    torch.manual_seed(0)
    info = replace(original.info, model=ModelConfig(embedding_size=16, hidden_size=16, **shape))
    model = SavedModel.untrained(info, original.tokenizer)
    info.save(tmp_path), model.tokenizer.save(tmp_path), model.save_weights(tmp_path)
    ported = seq2seq.load(seq2seq.export(tmp_path, tmp_path / "own.zip")).members[0]

    def scores(model):
        stepper = model.bind(padded([[7, 8, 9, 10], [11], [12, 13]]), 3, "float32")
        state = stepper.step(np.array([2, 2, 2]), stepper.start()).state
        state = state.select(np.array([0, 0, 2]), np.array([0, 2]), Packing.of(np.array([2, 1])))
        return stepper.scores(stepper.step(np.array([20, 21, 22]), state).features)

    with model.running():
        expected = scores(model)
    assert abs(scores(ported) - expected).max() < 0.1 * expected.std()


def test_a_language_model_is_exported_with_its_parent(toy_text, writer_folder, script, tmp_path):
    seq2seq.train(
        text=toy_text["text"], init_from=writer_folder, steps=2, device="cpu", out=tmp_path / "child"
    )
    script("export", model="child")
    ours, theirs = seq2seq.load(tmp_path / "child.zip"), seq2seq.load(tmp_path / "child", precision="float32")
    assert ours.generate("The king sells", seed=1).startswith("The king sells ")
    lines = ["Ali eats rice.", "The king sells fish. " * 30]  # the second takes several windows
    assert [own.score for own in ours.score(lines)] == pytest.approx(
        [own.score for own in theirs.score(lines)], rel=0.03
    )
    card = ours.members[0].card
    assert card["parent"] == writer_folder.name and f"--init-from {writer_folder.name}" in card["command"]


def test_the_card_describes_the_run_and_the_file_gives_nothing_away(file, toy, toy_pairs):
    with zipfile.ZipFile(file) as archive:
        card = json.loads(archive.read("card.json"))
    assert card["languages"] == {"source": "en", "target": "ur"} and card["scores"]["chrf"] > 50
    assert 0 < card["corpus"]["training examples"] <= len(toy_pairs) and card["limits"]
    assert card["command"].startswith("seq2seq train --source toy.en --target toy.ur ")
    assert "--steps 200" in card["command"]
    secrets = str(toy["source"].parent), str(ROOT), sys.prefix, *toy_pairs[0]
    assert not [secret for secret in secrets if secret.encode() in file.read_bytes()]


def test_the_commands_do_without_torch(file, translator_folder, toy_pairs):
    def without(modules, *arguments):
        code = WITHOUT.format(modules)
        words, env = [sys.executable, "-c", code, *arguments], os.environ | {"PYTHONPATH": str(ROOT)}
        return subprocess.run(words, capture_output=True, encoding="utf-8", env=env, timeout=120)

    heavy, (source, target) = ["torch", "jaxtyping", "safetensors", "onnx", "datasets"], toy_pairs[0]
    assert without(heavy, "translate", "--model", file, source).stdout == target + "\n"
    for modules, arguments, cause in [
        ([*heavy, "tabulate", "sacrebleu"], ["serve", "--model", "absent.zip"], "no such folder"),
        (heavy, ["translate", "--model", translator_folder, source], "A run's folder needs torch"),
        (["torch"], ["export", "--model", translator_folder], "needs torch"),
        (["onnxruntime"], ["translate", "--model", file, source], "An exported model needs onnxruntime"),
    ]:
        done = without(modules, *arguments)
        assert done.returncode == 2 and cause in done.stderr


def test_what_needs_torch_says_so(file, exported, translator_folder):
    for options in ({"device": "cuda"}, {"precision": "float32"}):
        with pytest.raises(UserError, match="needs PyTorch"):
            seq2seq.load(file, **options)
    with pytest.raises(UserError, match="needs PyTorch"):
        exported.network  # noqa: B018
    with pytest.raises(UserError, match="cannot decode together"):
        seq2seq.load([file, translator_folder])
    with pytest.raises(UserError, match=r"with \.zip"):
        seq2seq.export(translator_folder, translator_folder / "model.json")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"card.json": None}, "is not a model"),
        ({"card.json": b'{"format": 99}'}, "Upgrade"),
        ({"card.json": b"[]"}, "is damaged"),
        ({"step.onnx": None}, "is damaged"),
        ({"step.onnx": b"words"}, "is damaged"),
        ({"weights.bin": b"short"}, "is damaged"),
    ],
    ids=str,
)
def test_a_file_with_wrong_parts_is_refused(file, tmp_path, changes, message):
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(tmp_path / "new.zip", "w") as new:
        for name, data in ({name: old.read(name) for name in old.namelist()} | changes).items():
            if data:
                new.writestr(name, data)
    with pytest.raises(UserError, match=message):
        seq2seq.load(tmp_path / "new.zip")


def test_a_spoiled_or_foreign_file_is_refused(file, tmp_path):
    whole, path = file.read_bytes(), tmp_path / "own.zip"
    with zipfile.ZipFile(file) as archive:
        middles = [part.header_offset + 50 + part.file_size // 2 for part in archive.infolist()]
    flips = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in middles]
    for data in [whole[: len(whole) // 2], *flips, b"Some text."]:
        path.write_bytes(data)
        with pytest.raises(UserError, match="damaged" if data.startswith(b"PK") else "is not a model"):
            seq2seq.load(path)


def test_the_small_install_asks_for_the_versions_that_the_whole_one_does():
    def requirements(project):
        listed = project["dependencies"] + project["optional-dependencies"]["serve"]
        return {line.partition(";")[0] for line in listed}

    whole, small = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "runtime")
    )
    assert requirements(small) < requirements(whole)
    assert [small[key] for key in ("version", "requires-python")] == [
        whole[key] for key in ("version", "requires-python")
    ]


def test_the_manuals_program_calls_the_graphs(file, exported, toy_pairs, tmp_path, monkeypatch):
    (program,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text("utf-8"), re.DOTALL)
    shutil.unpack_archive(file, tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(program, names := {})
    assert names["translate"](toy_pairs[0][0]) == exported.translate(toy_pairs[0][0], beam=1)
