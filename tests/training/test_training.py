import json
import math
import os
import time

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import seq2seq
from seq2seq import UserError
from seq2seq.checkpoint import SavedModel
from seq2seq.data.config import CorpusConfig, VocabularyConfig
from seq2seq.data.dataset import prepare
from seq2seq.model.config import ModelConfig
from seq2seq.model.seq2seq import Seq2Seq
from seq2seq.training.config import TrainingConfig
from seq2seq.training.init import start_from_counts
from seq2seq.training.optim import Optimizer, Shampoo, inverse_roots
from seq2seq.training.run_dir import RunFolder
from seq2seq.training.schedule import Progress, Schedule


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def progress_of(folder):
    return Progress(**RunFolder(folder).load_checkpoint()[1])


@pytest.mark.parametrize(
    "shape",
    [
        {"cell": "gru", "encoder_layers": 2, "decoder_layers": 2},
        {"attention": False, "bidirectional": False, "vocabulary": "word", "steps": 400},
        {"attention": False, "feedback": False, "cell": "gru", "steps": 300},
        {"vocabulary": "char", "precision": "auto", "steps": 300},
        {"optimizer": "adam", "tie_embeddings": False},
    ],
    ids=str,
)
def test_each_kind_of_translator_learns(shape, toy, toy_pairs, device):
    options = toy | {"steps": 150, "learning_rate": 0.01, "dropout": 0.0, "device": device.type} | shape
    sources, targets = zip(*toy_pairs, strict=True)
    outputs = seq2seq.train(**options).translate(sources)
    assert sum(output == target for output, target in zip(outputs, targets, strict=True)) > 0.9 * len(targets)


@pytest.mark.parametrize("carry_state", [False, True])
def test_a_language_model_learns_its_text(carry_state, toy_text, toy_pairs, device):
    options = toy_text | {"steps": 120, "learning_rate": 0.01, "dropout": 0.0, "device": device.type}
    samples = seq2seq.train(**options, window=4, carry_state=carry_state).generate(samples=20, seed=1)
    assert len(set(samples) & {source for source, _ in toy_pairs}) >= 10


def test_the_reported_loss_is_plain_cross_entropy_of_the_saved_weights(toy, tmp_path, toy_pairs):
    valid = {"valid_source": toy["source"], "valid_target": toy["target"]}
    model = seq2seq.train(**toy, **valid, steps=20, out="run")
    log_probs = [p for pair in model.score(*zip(*toy_pairs, strict=True)) for p in pair.log_probs]
    assert progress_of(tmp_path / "run").best["loss"] == pytest.approx(-sum(log_probs) / len(log_probs), 1e-4)


def test_with_no_budget_a_plateau_ends_the_run_and_the_best_weights_are_kept(toy_text, tmp_path):
    (tmp_path / "other.txt").write_text("Honey sells the bread the rice king.\n")
    seq2seq.train(**toy_text, valid_text="other.txt", validate_every=10, patience=2, out="run")
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Scalars("valid/loss")
    losses = [event.value for event in events]
    assert progress_of(tmp_path / "run").plateau_step and min(losses) < losses[-1]
    (line,) = seq2seq.load("run").score(["Honey sells the bread the rice king."])
    assert -line.score / len(line.log_probs) == pytest.approx(min(losses), 1e-4)

    seq2seq.train(resume=True, out="run", patience=3)
    assert progress_of(tmp_path / "run").step > events[-1].step


def test_a_budget_in_minutes_is_used_and_kept(toy, tmp_path, monkeypatch):
    clock = iter(range(10**6))
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))  # every look at it takes a second
    seq2seq.train(**toy, minutes=2, out="run")
    assert 110 < progress_of(tmp_path / "run").seconds <= 120


def test_slow_preparation_does_not_eat_the_warm_up():
    schedule = Schedule(TrainingConfig(minutes=10, learning_rate=1.0), epoch_tokens=1)
    assert schedule.learning_rate(Progress(seconds=300, first_seconds=300, deadline=600)) == 0.01


def test_a_budget_in_epochs_counts_passes(toy, toy_text, tmp_path):
    seq2seq.train(**toy, epochs=3, out="varied")  # its epochs differ a little in length
    varied = progress_of(tmp_path / "varied")
    assert (varied.epoch, varied.batch) in [(2, 4), (2, 5), (2, 6), (3, 1)]
    seq2seq.train(**toy_text, epochs=3, out="run")
    data = json.loads((tmp_path / "run/run.json").read_text())["data"]
    assert progress_of(tmp_path / "run").tokens == 3 * (
        data["training target tokens"] + data["training examples"]
    )


def test_the_rate_warms_up_holds_and_decays_to_zero():
    schedule = Schedule(TrainingConfig(steps=4000, learning_rate=1.0), epoch_tokens=1)
    rates = [schedule.learning_rate(Progress(step=step)) for step in range(4001)]
    assert rates[:100] == sorted(set(rates[:100])) and set(rates[100:1000]) == {1.0}
    assert rates[1300:] == sorted(set(rates[1300:]), reverse=True) and rates[-1] == 0


@pytest.mark.parametrize(("outputs", "condition"), [(4, 1.05), (12, 2)])
def test_whitening_evens_out_the_directions_and_the_rows_of_an_update(outputs, condition):
    torch.manual_seed(0)
    weight = torch.zeros(outputs, 4, requires_grad=True)
    weight.grad = torch.linalg.qr(torch.randn(outputs, 4)).Q @ torch.diag(torch.tensor([1.0, 0.5, 0.2, 0.1]))
    rule = Shampoo([weight], 0.0, in_bfloat16=False)
    rule.found_inf, gradient = torch.tensor(0.0), weight.grad.clone()
    rule.step()
    rule.refresh()
    rule.state[weight]["rows"].zero_()
    weight.grad, rule.param_groups[0]["lr"] = gradient, 1.0
    rule.step()
    assert torch.linalg.cond(weight) < condition
    assert weight.square().mean(1).sqrt().tolist() == pytest.approx([0.2] * outputs, rel=0.01)


@pytest.mark.parametrize("rank", [1, 40])
@pytest.mark.parametrize("rounding", [torch.float16, torch.bfloat16])  # float16 has TF32's mantissa
def test_the_inverse_root_survives_the_negative_eigenvalues_that_rounding_leaves(rank, rounding, device):
    gradient = torch.randn(rank, 256, device=device) * torch.logspace(-2, 0, 256, device=device)
    gram = (gradient.t() @ gradient).to(rounding).float()
    assert torch.linalg.eigvalsh(gram)[0] < -1e-4 * gram.diagonal().mean()
    (root,) = inverse_roots(gram[None])
    assert root.isfinite().all() and torch.linalg.eigvalsh(root.double())[0] > 0
    assert torch.linalg.cond(gradient @ root) <= torch.linalg.cond(gradient)


@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_an_update_that_is_not_finite_changes_nothing(poison, device):
    network = Seq2Seq(ModelConfig(embedding_size=4, hidden_size=4), 9, 9, None).to(device)
    optimizer = Optimizer(network, TrainingConfig())

    def update(first):
        for parameter in network.parameters():
            parameter.grad.normal_()
        network.decoder.readout.weight.grad[0, 0] = first
        optimizer.step(0, 0.1)
        return {name: tensor.clone() for name, tensor in (network.state_dict() | optimizer.state()).items()}

    before, after = update(1.0), update(poison)
    assert [name for name in before if not torch.equal(before[name], after[name])] == ["skipped"]
    assert update(1.0)["skipped"] == 0


def test_a_streak_of_such_updates_stops_the_run_with_advice(toy, tmp_path, monkeypatch):
    forward = Seq2Seq.forward

    def broken(*arguments):
        loss, *rest = forward(*arguments)
        return loss * math.nan, *rest

    monkeypatch.setattr(Seq2Seq, "forward", broken)
    with pytest.raises(UserError, match=r"not finite.*--learning-rate"):
        seq2seq.train(**toy, steps=100, validate_every=10, out="run")
    assert all(
        tensor.isfinite().all() for tensor in RunFolder(tmp_path / "run").load_checkpoint()[0].values()
    )


def test_counting_starts_each_word_nearest_to_its_translation(toy):
    corpus = prepare(CorpusConfig((str(toy["source"]),), (str(toy["target"]),)), VocabularyConfig("word"))
    tokenizer = corpus.tokenizer
    torch.manual_seed(0)
    network = Seq2Seq(ModelConfig(embedding_size=64), tokenizer.size, tokenizer.output_size, 1.0)
    start_from_counts(network, corpus.train)
    (words,) = tokenizer.encode_source(["farmer sells honey."])
    nearest = (network.embedding.weight[words] @ network.output.weight.t()).argmax(1)
    assert tokenizer.decode([nearest.tolist()]) == ["کسان بیچتا شہد"]


def test_a_run_is_never_overwritten_unasked(toy, tmp_path):
    seq2seq.train(**toy, steps=2, out="run")
    (tmp_path / "run/notes.txt").write_text("mine")
    weights = (tmp_path / "run/model.safetensors").read_bytes()
    with pytest.raises(UserError, match=r"--resume.*--overwrite"):
        seq2seq.train(**toy, steps=1, out="run")
    with pytest.raises(UserError, match="Cannot read"):
        seq2seq.train(text="missing.txt", out="run", overwrite=True)
    assert (tmp_path / "run/model.safetensors").read_bytes() == weights
    seq2seq.train(**toy, steps=1, out="run", overwrite=True)
    assert progress_of(tmp_path / "run").step == 1 and (tmp_path / "run/notes.txt").read_text() == "mine"


def test_runs_without_a_folder_get_new_ones(toy, tmp_path):
    for _ in range(2):
        seq2seq.train(**toy, steps=1)
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["toy", "toy-2"]


def test_a_dry_run_reports_and_writes_nothing(toy, tmp_path, capsys):
    assert seq2seq.train(**toy, dry_run=True) is None
    assert "(120 read)" in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_flags_override_the_config_file(toy, tmp_path):
    (tmp_path / "recipe.toml").write_text(
        '\ufeffcell = "gru"\r\nminutes = 9\r\nencoder-layers = 2\r\n', "utf-8"
    )
    seq2seq.train(**toy, config="recipe.toml", steps=1, encoder_layers=3, out="run")
    shape = SavedModel.load(tmp_path / "run").info.model
    assert (shape.cell, shape.encoder_layers, progress_of(tmp_path / "run").step) == ("gru", 3, 1)


def test_init_from_starts_with_the_other_models_skill(toy, translator_folder, toy_pairs):
    files = {"source": toy["source"], "target": toy["target"]}
    model = seq2seq.train(**files, init_from=translator_folder, steps=1, learning_rate=1e-6)
    assert model.translate(toy_pairs[7][0]) == toy_pairs[7][1]
    with pytest.raises(UserError, match="--cell is gru but was lstm"):
        seq2seq.train(**files, init_from=translator_folder, cell="gru")
    with pytest.raises(UserError, match="has en where this corpus has ur"):
        seq2seq.train(source=toy["target"], target=toy["source"], init_from=translator_folder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 5, "minutes": 1}, "both budgets"),
        ({"steps": 0}, "--steps must be a whole number from 1"),
        ({"learning_rate": math.nan}, "--learning-rate must be"),
        ({"cell": "mgu"}, "one of rnn, gru, lstm"),
        ({"attention": "no"}, "true or false"),
        ({"hiden_size": 3}, "Did you mean hidden_size"),
        ({"heads": 5}, "multiple of --heads"),
        ({"carry_state": True}, "no meaning for a translator"),
        ({"preset": "starter"}, "one or the other"),
        ({"config": "missing.toml"}, "Cannot read missing.toml"),
        ({"config": ""}, "--config is empty"),
        ({"config": os.devnull}, "sets no options"),
        ({"precision": "float16"}, "needs a GPU"),
    ],
)
def test_mistakes_are_refused_with_the_reason(options, message, toy):
    with pytest.raises(UserError, match=message):
        seq2seq.train(**toy | options)
