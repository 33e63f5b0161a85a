"""The cells equal PyTorch's, and every fast path equals the plain equations, gradients too."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from seq2seq.errors import UserError
from seq2seq.kernels import loss, rnn
from seq2seq.kernels.device import (
    autocast,
    choose_device,
    compute_dtype,
    decoding_precision,
    training_precision,
)
from seq2seq.kernels.int8 import in_int8
from seq2seq.model.cells import CELLS
from seq2seq.model.layers import Dropout, Embedding

CLOSE = {"atol": 2e-5, "rtol": 1e-4}


def outputs_and_gradients(run, cell, x, state):
    outputs, last = run(x, state)
    results = [outputs, *last]
    random = torch.Generator().manual_seed(1)
    total = sum((r.float() * torch.randn(r.shape, generator=random).to(r.device)).sum() for r in results)
    return [*results, *torch.autograd.grad(total, [x, *state, *cell.parameters()])]


def cell_with_inputs(name, device, time=7, size=6):
    cell = CELLS[name](5, size).to(device)
    x = torch.randn(time, 3, 5, device=device, requires_grad=True)
    return (
        cell,
        x,
        tuple(torch.randn(3, size, device=device, requires_grad=True) for _ in range(cell.vectors)),
    )


@pytest.mark.parametrize("name", CELLS)
def test_cells_equal_pytorchs(name, device):
    cell, x, state = cell_with_inputs(name, device)
    oracle = {"rnn": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM}[name](5, 6).to(device)
    layers = {"ih": cell.input, "hh": cell.recurrent}
    oracle.load_state_dict({f"{n}_{k}_l0": p for k, own in layers.items() for n, p in own.named_parameters()})
    first = tuple(vector[None] for vector in state)
    expected, last = oracle(x, first if name == "lstm" else first[0])
    outputs, state = cell.stepwise(x, state)
    assert_close(outputs, expected, **CLOSE)
    assert_close(torch.stack(state), torch.cat(last) if name == "lstm" else last, **CLOSE)


@pytest.mark.parametrize(("time", "wide"), [(2, 512), (9, 512), (2, 1), (9, 1)])
@pytest.mark.parametrize("name", CELLS)
def test_fused_recurrence_equals_the_equations(name, time, wide, device, monkeypatch):
    monkeypatch.setattr(rnn, "_WIDE", wide)
    cell, x, state = cell_with_inputs(name, device, time)
    expected = outputs_and_gradients(cell.stepwise, cell, x, state)
    assert cell.is_fused()
    assert_close(outputs_and_gradients(cell, cell, x, state), expected, **CLOSE)


@pytest.mark.parametrize("name", CELLS)
def test_fused_recurrence_in_reduced_precision_stays_near_the_equations(name, device):
    cell, x, state = cell_with_inputs(name, device, size=32)
    precision = training_precision("auto", device)
    if precision == "float32":
        pytest.skip("this processor trains in float32 only")

    def reduced(x, state):
        with autocast(device, precision):
            return cell(x.to(compute_dtype(x)), state)

    expected = outputs_and_gradients(cell.stepwise, cell, x, state)
    for got, wanted in zip(outputs_and_gradients(reduced, cell, x, state), expected, strict=True):
        assert 0 < (got - wanted).norm() < 0.03 * wanted.norm()


EDITS = {
    "another output": lambda state: (0.99 * state[0], *state[1:]),
    "a cut gradient": lambda state: (*state[:-1], state[-1].detach()),
    "a wide clip": lambda state: tuple(vector.clamp(-0.999, 50) for vector in state),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("name", CELLS)
def test_an_edited_step_is_what_runs(name, edit, monkeypatch):
    cell, x, state = cell_with_inputs(name, "cpu")
    step = CELLS[name].step
    assert cell.is_fused()
    monkeypatch.setattr(CELLS[name], "step", lambda *arguments: EDITS[edit](step(*arguments)))
    with torch.inference_mode():
        assert not cell.is_fused()
    assert torch.equal(cell(x, state)[0], cell.stepwise(x, state)[0])
    monkeypatch.setattr(CELLS[name], "step", lambda *arguments: tuple(1 * v for v in step(*arguments)))
    assert cell.is_fused()


def test_a_new_weight_that_starts_at_zero_leaves_the_fused_path():
    class Peephole(CELLS["lstm"]):
        def __init__(self, input_size, size):
            super().__init__(input_size, size)
            self.peephole = nn.Parameter(torch.zeros(4, size))

        def step(self, from_input, state):
            return super().step(from_input + (state[1][:, None] * self.peephole).flatten(1), state)

    assert not Peephole.is_fused()


@pytest.mark.parametrize("chunk", [50, 10**6])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_fused_loss_equals_cross_entropy_and_honours_its_incoming_gradient(
    smoothing, chunk, device, monkeypatch
):
    monkeypatch.setattr(loss, "_CPU_CHUNK", chunk)
    monkeypatch.setattr(loss, "_FEWEST_ROWS", 1)
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in ((23, 8), (11, 8), (11,))]
    targets = torch.randint(11, (23,), device=device)
    smoothed, plain = loss.linear_cross_entropy(*inputs, targets, smoothing)
    expected = F.cross_entropy(F.linear(*inputs), targets, reduction="sum", label_smoothing=smoothing)
    assert_close(smoothed, expected, **CLOSE)
    assert_close(plain, F.cross_entropy(F.linear(*inputs), targets, reduction="sum"), **CLOSE)
    assert_close(
        torch.autograd.grad(-2.5 * smoothed, inputs), torch.autograd.grad(-2.5 * expected, inputs), **CLOSE
    )


@pytest.mark.usefixtures("all_in_int8")
def test_int8_layer_is_near_the_float_one_and_each_row_stands_alone():
    torch.manual_seed(0)
    layer, x = nn.Linear(64, 48), torch.randn(9, 64) * torch.logspace(-2, 2, 9)[:, None]
    quantised = in_int8(layer)
    assert quantised is not layer
    assert ((quantised(x) - layer(x)).norm(dim=1) < 0.02 * layer(x).norm(dim=1)).all()
    assert_close(torch.cat([quantised(row[None]) for row in x]), quantised(x), atol=1e-6, rtol=1e-6)
    nn.init.ones_(layer.weight)  # the largest products, which would saturate if any did
    assert_close(in_int8(layer)(torch.ones(20, 64)), layer(torch.ones(20, 64)))


def test_e_times_a_one_hot_vector_is_the_look_up():
    embedding, tokens = Embedding(10, 4, plain=False), torch.tensor([3, 0, 9])
    assert_close(embedding(tokens), F.one_hot(tokens, 10).float() @ embedding.weight * embedding.gain)


def test_dropout_shares_its_mask_over_time_and_keeps_the_mean():
    torch.manual_seed(0)
    dropout, x = Dropout(), torch.ones(3, 100, 100)
    dropout.rate = 0.25
    dropped = dropout(x)
    assert torch.equal(dropped[0], dropped[2])
    assert (dropped == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert dropped.mean() == pytest.approx(1, abs=0.03)
    assert torch.equal(dropout.eval()(x), x)


@pytest.mark.parametrize(
    ("features", "level", "training", "decoding"),
    [
        (["avx512_bf16", "avx512_vnni"], "ALL", "bfloat16", "int8"),
        (["avx512_bf16", "avx512_vnni"], "AVX512_CORE_VNNI", "float32", "int8"),
        (["avx512_bf16", "avx512_vnni", "avx2"], "AVX2", "float32", "int8"),
        (["avx2"], "ALL", "float32", "int8"),
        (["avx2"], "SSE41", "float32", "float32"),
        (["neon"], "ALL", "float32", "float32"),
    ],
)
def test_precision_follows_the_processor(features, level, training, decoding, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features, True))
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", level)
    cpu = torch.device("cpu")
    assert training_precision("auto", cpu) == training
    assert decoding_precision("auto", cpu) == decoding
    assert (decoding_precision("auto", cpu, translates=False) == "int8") == (
        level != "AVX2" and len(features) > 1
    )
    if training == "float32":
        with pytest.raises(UserError, match="no bfloat16"):
            training_precision("bfloat16", cpu)


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta"])
def test_a_missing_device_is_refused(name):
    with pytest.raises(UserError, match="--device"):
        choose_device(name)


def test_auto_takes_the_cpu_where_the_gpu_has_no_kernels_and_says_why(monkeypatch, capsys):
    def no_kernels(*_, device):
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging...")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernels)
    assert choose_device("auto") == torch.device("cpu")
    assert "no kernel image" in capsys.readouterr().err
    with pytest.raises(UserError, match="no kernel image"):
        choose_device("cuda")
