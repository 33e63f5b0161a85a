"""A sampled softmax estimates the whole one."""

import numpy as np
import pytest
import torch

from seq2seq.data.batching import Batches, Examples, in_memory
from seq2seq.model.config import ModelConfig
from seq2seq.model.seq2seq import Seq2Seq
from seq2seq.training.config import TrainingConfig
from seq2seq.training.sampled_softmax import CandidateSampler
from seq2seq.training.schedule import Progress, Schedule

SIZE = 3000


def network_and_batch(tied=True):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    sides = [in_memory([4 + random.zipf(1.3, n) % (SIZE - 4) for n in range(3, 14)]) for _ in range(2)]
    batches = Batches(Examples(*sides), 1000, 64, False)
    config = ModelConfig(embedding_size=8, hidden_size=8, tie_embeddings=tied)
    return Seq2Seq(config, SIZE, SIZE, 1.0), batches.build(batches.plan()[0]), sides[1]


def loss_and_gradient(network, batch):
    for parameter in network.parameters():
        parameter.grad = torch.zeros_like(parameter)
    smoothed, loss, _ = network(batch, (), 0.0)
    smoothed.backward()
    return loss, torch.cat([parameter.grad.flatten() for parameter in network.parameters()])


@pytest.mark.parametrize("tied", [True, False])
def test_sampled_losses_and_gradients_average_to_the_whole_ones(tied):
    network, batch, targets = network_and_batch(tied)
    drawn = [CandidateSampler(targets, SIZE).draw(batch, seed) for seed in range(150)]
    assert all(len(own.candidates.tokens) < SIZE / 4 for own in drawn)
    losses, gradients = map(torch.stack, zip(*(loss_and_gradient(network, b) for b in drawn), strict=True))
    loss, gradient = loss_and_gradient(network, batch)
    assert losses.mean().item() == pytest.approx(loss.item(), rel=0.003)
    assert (gradients.mean(0) - gradient).norm() < 0.03 * gradient.norm()


def test_a_small_vocabulary_is_scored_whole():
    _, batch, targets = network_and_batch()
    small = batch._replace(targets=batch.targets % 900)
    assert CandidateSampler(targets, 900).draw(small, 0).candidates is None


@pytest.mark.parametrize(("wanted", "expected"), [(True, [True, True, False]), (False, [False] * 3)])
def test_a_run_ends_on_the_whole_softmax(wanted, expected):
    schedule = Schedule(TrainingConfig(steps=100, sampled_softmax=wanted), epoch_tokens=1)
    assert [schedule.samples_softmax(Progress(step=step)) for step in (0, 85, 95)] == expected
