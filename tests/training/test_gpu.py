"""What only a GPU does gives the same results as the plain way."""

import pytest
import torch

import seq2seq

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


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
