import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import seq2seq
from seq2seq.checkpoint import SavedModel, read_tensors
from seq2seq.data.batching import Batches, Examples, Sequences, in_memory
from seq2seq.model.config import ModelConfig
from seq2seq.model.seq2seq import BoundNetwork, Seq2Seq
from seq2seq.tokens import EOS, SOS
from seq2seq.training.config import TrainingConfig
from seq2seq.training.defaults import resolved
from seq2seq.training.schedule import Progress, Schedule
from seq2seq.training.trainer import with_own_tokens

ZAREMBA = Path(__file__).parents[2] / "data/recipes/zaremba-small.toml"


def recipe(tokens, device="cpu", fine_tunes=False, **options):
    side = Sequences(np.broadcast_to(0, tokens), np.array([0, tokens]))
    options = {"precision": "float32", "batch_tokens": 2000, "threads": 4} | options
    return resolved(options, Examples(side, side), torch.device(device), fine_tunes)


def weights(config):
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in Seq2Seq(config.model, 99, 99, 1.0).parameters())


def test_a_model_grows_only_where_both_the_corpus_and_the_budget_allow():
    smallest = weights(recipe(10**5, minutes=1))
    assert weights(recipe(10**5, minutes=600)) == weights(recipe(10**8, minutes=1)) == smallest
    assert smallest < weights(recipe(10**6, minutes=600)) < weights(recipe(10**8, minutes=600))
    assert weights(recipe(10**6, epochs=60)) == weights(recipe(10**6, steps=30_000)) > smallest


def test_a_slower_machine_or_a_shorter_budget_gets_a_smaller_model():
    slow, fast = (recipe(10**6, minutes=30, threads=threads) for threads in (1, 4))
    assert weights(slow) < weights(fast)
    text = Examples(None, Sequences(np.broadcast_to(0, 10**6), np.array([0, 10**6])))
    short, long = (resolved({"epochs": n}, text, torch.device("cpu"), False).model for n in (2, 10))
    assert short.hidden_size < long.hidden_size


def test_setting_one_size_keeps_the_others_small():
    assert recipe(10**8, minutes=600, hidden_size=256).model == recipe(10**5, minutes=1).model


def test_a_smaller_corpus_is_regularised_harder_and_fine_tuning_is_gentle():
    small, large, tuning = (
        c.training for c in (recipe(10**4), recipe(10**7), recipe(10**4, fine_tunes=True))
    )
    assert small.weight_decay > large.weight_decay > 0 and small.dropout_growth > large.dropout_growth > 0
    assert tuning.learning_rate < small.learning_rate / 4 and tuning.weight_decay < small.weight_decay
    given = recipe(10**4, fine_tunes=True, learning_rate=0.5, weight_decay=0.0).training
    assert (given.learning_rate, given.weight_decay) == (0.5, 0.0)


def test_the_rate_halves_in_each_epoch_after_the_given_one():
    schedule = Schedule(TrainingConfig(learning_rate=8.0, halve_after=2, epochs=9), epoch_tokens=10)
    assert [schedule.learning_rate(Progress(epoch=epoch)) for epoch in range(5)] == [8, 8, 4, 2, 1]


def test_the_zaremba_recipe_is_a_bare_stacked_lstm_that_takes_one_clipped_step(toy, tmp_path):
    seq2seq.train(
        config=ZAREMBA, text=toy["source"], steps=1, precision="float32", device="cpu", out=tmp_path
    )
    network = SavedModel.load(tmp_path).network.eval()
    oracle, tokens = nn.LSTM(200, 200, num_layers=2), torch.tensor([[SOS], [5], [6]])
    for cell, own in zip(network.decoder.cells, oracle.all_weights, strict=True):
        ours = cell.input.weight, cell.recurrent.weight, cell.input.bias, cell.recurrent.bias
        for theirs, weight in zip(own, ours, strict=True):
            theirs.data = weight.data
    features = network.decoder.unroll(network.fed(tokens), network.start(None, 1))[0]
    assert_close(features, oracle(network.embedding.weight[tokens])[0])

    first = read_tensors(tmp_path / "checkpoint-0.safetensors")[0]
    moves = [first[f"weights/{name}"] - weight for name, weight in network.state_dict().items()]
    assert 0.09 < max(t.abs().max() for name, t in first.items() if name.startswith("weights/")) <= 0.1
    assert nn.utils.get_total_norm(moves).item() == pytest.approx(20 * 0.25, rel=1e-3)


@pytest.fixture
def network_and_batch(device):
    network = Seq2Seq(ModelConfig(embedding_size=8, hidden_size=8), 40, 40, 1.0).to(device)
    network.output.bias.data[: EOS + 1] = -99
    rows = in_memory([np.random.default_rng(i).integers(4, 40, 10 + i % 20) for i in range(100)])
    batches = Batches(Examples(rows, rows), 9999, 1, False)
    return network, batches.build(batches.plan()[0]).to(device)


def test_scheduled_sampling_tosses_a_coin_for_each_token(network_and_batch):
    network, batch = network_and_batch
    assert torch.equal(with_own_tokens(network, batch, (), 0.0).inputs, batch.inputs)
    mixed = with_own_tokens(network, batch, (), 0.3)
    changed, is_word = mixed.inputs != batch.inputs, batch.inputs > EOS
    assert changed[is_word].float().mean().item() == pytest.approx(0.3, abs=0.05)
    assert changed[1:10].any(1).all() and not changed[1:10].all(1).any() and not changed[~is_word].any()
    assert torch.equal(mixed.targets, batch.targets) and network.training


def test_at_rate_one_the_decoder_is_fed_its_greedy_output(network_and_batch):
    network, batch = network_and_batch
    inputs = with_own_tokens(network, batch, (), 1.0).inputs
    stepper = BoundNetwork(network, batch.source, inputs.shape[1])
    state = stepper.start()
    for time in range(9):
        features, state, _ = stepper.step(inputs[time], state)
        assert torch.equal(stepper.scores(features).argmax(-1), inputs[time + 1])


def test_scheduled_sampling_changes_training_and_not_validation(toy, tmp_path):
    losses = []
    for rate in (0.0, 1.0):
        model = seq2seq.train(**toy, steps=60, scheduled_sampling=rate, out=tmp_path / str(rate))
        losses.append(model.members[0].scores["loss"])
    frozen = {"resume": True, "steps": 61, "learning_rate": 1e-12, "scheduled_sampling": 0.0}
    again = seq2seq.train(**frozen, out=tmp_path / "1.0").members[0].scores["loss"]
    assert losses[0] != losses[1] == pytest.approx(again)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_a_language_model_drops_recurrent_weights_in_training_only(cell, device):
    network = Seq2Seq(ModelConfig(cell=cell, embedding_size=8, hidden_size=32), 20, 20, None).to(device)
    batches = Batches(Examples(None, in_memory([[4 + i, 5, 6, 7, 8] for i in range(16)])), 999, 9, False)
    batch = batches.build(batches.plan()[0]).to(device)
    without = network(batch, (), 0.0)[0]
    network.dropout.rate = 0.4
    network(batch, (), 0.0)[0].backward()
    untouched = network.decoder.cells[0].recurrent.weight.grad == 0
    assert untouched.float().mean().item() == pytest.approx(0.4, abs=0.05)
    assert_close(network.eval()(batch, (), 0.0)[0], without)


def test_a_run_of_format_1_stays_without_coverage_when_resumed(tmp_path):
    formats = Path(__file__).parents[1] / "formats"
    run = Path(shutil.copytree(formats / "1/translator", tmp_path / "run"))
    seq2seq.train(source=formats / "toy.en", target=formats / "toy.ur", resume=True, steps=201, out=run)
    assert json.loads((run / "run.json").read_bytes())["options"]["coverage"] is False
