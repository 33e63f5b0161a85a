"""The layers that an exported network has in place of its own: int8 weights, and a loop for any length."""

import copy
from typing import Any

import onnxscript
import torch
from torch import Tensor, nn
from torch._higher_order_ops.scan import scan

from seq2seq.kernels.int8 import AVX2_LEVELS, quantise, replace_layers
from seq2seq.model.cells import Cell, CellState
from seq2seq.model.layers import Embedding, TiedOutput
from seq2seq.model.seq2seq import Seq2Seq
from seq2seq.types import Steps

OPSET = 21
op: Any = onnxscript.opset21  # whose annotations do not know that it takes plain numbers
_INPUT_LEVELS, _INPUT_ZERO = 127, 128


@torch.library.custom_op("seq2seq::int8_product", mutates_args=())
def int8_product(x: Tensor, integers: Tensor, scale: Tensor) -> Tensor:
    """One operation to trace, in place of the nine that it becomes."""
    return x @ (integers * scale)


int8_product.register_fake(lambda x, integers, scale: x.new_empty(*x.shape[:-1], integers.shape[1]))


def _int8_product_in_onnx(x: Any, integers: Any, scale: Any) -> Any:
    """Each row of x has its own scale, so no sentence's result depends on the others in its batch."""
    peak = op.Max(op.ReduceMax(op.Abs(x), [-1]), 1e-20)
    zero = op.Cast(_INPUT_ZERO, to=2)  # uint8
    rounded = op.QuantizeLinear(op.Div(x, peak), 1 / _INPUT_LEVELS, zero)
    sums = op.Cast(op.MatMulInteger(rounded, integers, zero), to=1)  # float
    return op.Mul(op.Mul(sums, op.Mul(scale, 1 / _INPUT_LEVELS)), peak)


TRANSLATIONS: Any = {torch.ops.seq2seq.int8_product.default: _int8_product_in_onnx}


class _Linear(nn.Module):
    def __init__(self, layer: nn.Linear | TiedOutput) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight.detach(), layer.bias  # for a cell or an attention that reads it
        integers, scale = quantise(self.weight, AVX2_LEVELS)
        self.integers, self.scale = nn.Buffer(integers.t().contiguous()), nn.Buffer(scale[:, 0])

    def forward(self, x: Tensor) -> Tensor:
        y = int8_product(x, self.integers, self.scale)
        return y if self.bias is None else y + self.bias


class _Embedding(nn.Module):
    def __init__(self, layer: Embedding) -> None:
        super().__init__()
        self.weight, self.gain = layer.weight.detach(), layer.gain
        integers, scale = quantise(self.weight)
        self.integers, self.scale = nn.Buffer(integers), nn.Buffer(scale * layer.gain)

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.embedding(self.integers, tokens).float() * torch.embedding(self.scale, tokens)


class _Scanned(nn.Module):
    """A cell whose loop over time is one operation. A Python loop would be traced for one length."""

    def __init__(self, cell: Cell) -> None:
        super().__init__()
        self.cell, self.size, self.start = cell, cell.size, cell.start

    def step(self, state: CellState, from_input: Tensor) -> tuple[CellState, Tensor]:
        state = self.cell.step(from_input, state)
        return state, state[0].clone()  # scan takes no two tensors that are the same

    def forward(self, x: Steps, state: CellState) -> tuple[Steps, CellState]:
        state, outputs = scan(self.step, tuple(vector.clone() for vector in state), self.cell.input(x))
        return outputs, state


def exportable(network: Seq2Seq) -> Seq2Seq:
    """A copy of a network that can be traced for inputs of any size."""
    network = copy.deepcopy(network).cpu().eval().requires_grad_(False)
    replace_layers(network, nn.Linear | TiedOutput, _Linear)
    replace_layers(network, Embedding, _Embedding)
    if network.encoder:
        replace_layers(network.encoder, Cell, _Scanned)
    return network
