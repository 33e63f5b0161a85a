"""What only a GPU does gives the same results as the plain way."""

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import seq2seq
from seq2seq.data.batching import Batches, Examples, in_memory
from seq2seq.kernels.graphs import Graphed
from seq2seq.model.config import ModelConfig
from seq2seq.model.seq2seq import Seq2Seq

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("translates", [True, False])
def test_a_rounded_batch_has_the_same_loss_and_gradients(translates, device):
    network = Seq2Seq(ModelConfig(embedding_size=8, hidden_size=8), 40, 40, 1.0 if translates else None)
    rows = in_memory([torch.randint(4, 40, (8 + i % 9,)).tolist() for i in range(19)])
    batches = Batches(Examples(rows if translates else None, rows), 9999, 99, False)
    batch = batches.build(batches.plan()[0])
    assert len(batch.rounded().targets) > len(batch.targets)
    results = []
    for own in batch, batch.rounded():
        smoothed, plain, _ = network.to(device)(own.to(device), (), 0.1)
        results.append([smoothed, plain, *torch.autograd.grad(smoothed, list(network.parameters()))])
    assert_close(*results, atol=1e-4, rtol=1e-4)


@needs_gpu
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cell": "gru", "encoder_layers": 2, "decoder_layers": 2, "accumulate": 2},
        {"optimizer": "sgd", "learning_rate": 0.1, "scheduled_sampling": 1.0},
        {"language_model": True, "window": 4, "carry_state": True},
    ],
    ids=str,
)
def test_cuda_graphs_train_the_same_weights_as_plain_calls(options, toy, toy_text, tmp_path, monkeypatch):
    options = dict(options)
    corpus = toy_text if options.pop("language_model", False) else toy
    options = corpus | {"device": "cuda", "steps": 40, "dropout": 0.1, "learning_rate": 0.002} | options
    replays = []
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(
        torch.cuda.CUDAGraph,
        "replay",
        lambda g, replay=torch.cuda.CUDAGraph.replay: replays.append(replay(g)),
    )
    seq2seq.train(**options, out=tmp_path / "graphs")
    assert len(replays) > 40
    monkeypatch.setattr(Graphed, "__call__", lambda self, *arguments: self.function(*arguments))
    seq2seq.train(**options, out=tmp_path / "plain")
    graphs, plain = (load_file(tmp_path / name / "model.safetensors") for name in ("graphs", "plain"))
    for name, weights in plain.items():
        if weights.ndim > 1:  # Adam turns the rounding of a bias with no gradient into full steps
            assert (graphs[name] - weights).norm() < 0.005 * weights.norm(), name


@needs_gpu
@pytest.mark.parametrize("precision", ["bfloat16", "float16", "float32"])
def test_cuda_with_tf32_learns_and_resumes_on_either_device(precision, toy, toy_pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    options = toy | {"device": "cuda", "precision": precision, "learning_rate": 0.01, "dropout": 0.0}
    seq2seq.train(**options, steps=150, out=tmp_path)
    seq2seq.train(resume=True, steps=170, device="cpu", precision="float32", out=tmp_path)
    model = seq2seq.train(resume=True, steps=200, device="cuda", precision=precision, out=tmp_path)
    sources, targets = zip(*toy_pairs, strict=True)
    assert sum(map(str.__eq__, model.translate(sources), targets)) > 0.9 * len(targets)


@needs_gpu
@pytest.mark.parametrize(
    "method",
    [{}, {"n_best": 3, "max_tokens": 6}, {"beam": 1}, {"samples": 3}, {"strategy": "stochastic-beam"}],
    ids=str,
)
def test_cuda_reads_its_search_late_and_finds_what_the_cpu_finds(method, translator_folder, toy_pairs):
    sources = [" ".join(source.split()[: 1 + i % 4]) for i, (source, _) in enumerate(toy_pairs[::7])]
    cpu, gpu = (seq2seq.load(translator_folder, device=d, precision="float32") for d in ("cpu", "cuda"))
    assert gpu.translate(sources, **method, seed=1) == cpu.translate(sources, **method, seed=1)
