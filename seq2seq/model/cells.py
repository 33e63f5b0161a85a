"""The recurrent cells, as in a textbook. The gates are in PyTorch's order."""

from functools import cache
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from seq2seq.kernels import parity, rnn
from seq2seq.kernels.device import compute_dtype
from seq2seq.types import Steps

CellState = tuple[Float[Tensor, "rows hidden"], ...]
"""h, and then any other vectors, such as an LSTM's c."""


class Cell(nn.Module):
    """A recurrent layer. A new cell says how many `gates` and `vectors` it has, and writes `step`."""

    gates = 1
    """How many pairs of W and U it has, a candidate's included."""
    vectors = 1
    """How many make up a state."""

    def __init__(self, input_size: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.input = nn.Linear(input_size, self.gates * size)  # W x + b, for all the gates at once
        self.recurrent = nn.Linear(size, self.gates * size)  # U h + b

    @classmethod
    def start(cls, h: Float[Tensor, "rows hidden"]) -> CellState:
        """The state before the first step."""
        return h, *[torch.zeros_like(h)] * (cls.vectors - 1)

    def step(self, from_input: Float[Tensor, "rows gates"], state: CellState) -> CellState:
        """The next state, from W x + b and the last state."""
        raise NotImplementedError

    def stepwise(self, x: Steps, state: CellState) -> tuple[Steps, CellState]:
        """The loop over time. Returns every step's h, and the last state."""
        outputs = []
        for from_input in self.input(x):
            state = self.step(from_input, state)
            outputs.append(state[0])
        return outputs[0][None] if len(outputs) == 1 else torch.stack(outputs), state

    def fused(self, x: Steps, state: CellState) -> tuple[Tensor, ...]:
        """Optional: what `stepwise` computes, faster, as every h and then the last state's vectors."""
        raise NotImplementedError

    @classmethod
    def is_fused(cls) -> bool:
        """Whether `fused` agrees with the equations as they now stand, and so may run in their place."""
        if cls.fused is Cell.fused:
            return False
        return _fused_agrees(cls, cls.step, cls.stepwise)  # type: ignore[arg-type]

    def forward(self, x: Steps, state: CellState) -> tuple[Steps, CellState]:
        # One step gains nothing from fusing, and int8 weights cannot be fused.
        if len(x) == 1 or not isinstance(self.input, nn.Linear) or not self.is_fused():
            return self.stepwise(x, state)
        outputs, *last = self.fused(x.to(compute_dtype(x)), state)
        return outputs, tuple(last)


class RNN(Cell):
    """Elman 1990: h' = tanh(W x + U h)."""

    def step(self, from_input: Float[Tensor, "rows gates"], state: CellState) -> CellState:
        (h,) = state
        return ((from_input + self.recurrent(h)).tanh(),)

    def fused(self, x: Steps, state: CellState) -> tuple[Tensor, ...]:
        return rnn.elman(x, state[0], self.input, self.recurrent)


class GRU(Cell):
    """Cho et al. 2014.

    r = σ(W_r x + U_r h)            how much of the past the candidate sees
    z = σ(W_z x + U_z h)            how much of the past is kept
    n = tanh(W_n x + r ⊙ U_n h)     the candidate
    h' = (1 - z) ⊙ n + z ⊙ h
    """

    gates, vectors = 3, 1

    def step(self, from_input: Float[Tensor, "rows gates"], state: CellState) -> CellState:
        (h,) = state
        x_r, x_z, x_n = from_input.chunk(3, -1)
        h_r, h_z, h_n = self.recurrent(h).chunk(3, -1)
        r, z = (x_r + h_r).sigmoid(), (x_z + h_z).sigmoid()
        n = (x_n + r * h_n).tanh()
        return (n + z * (h - n),)

    def fused(self, x: Steps, state: CellState) -> tuple[Tensor, ...]:
        return rnn.gru(x, state[0], self.input, self.recurrent)


class LSTM(Cell):
    """Hochreiter and Schmidhuber 1997, with the forget gate of Gers et al. 2000.

    i, f, o = σ(W x + U h)          the input, forget and output gates, each with its own W and U
    g = tanh(W_g x + U_g h)         the candidate
    c' = f ⊙ c + i ⊙ g
    h' = o ⊙ tanh(c')
    """

    gates, vectors = 4, 2

    def step(self, from_input: Float[Tensor, "rows gates"], state: CellState) -> CellState:
        h, c = state
        i, f, g, o = (from_input + self.recurrent(h)).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c

    def fused(self, x: Steps, state: CellState) -> tuple[Tensor, ...]:
        return rnn.lstm(x, state[0], state[1], self.input, self.recurrent)


CELLS: dict[str, type[Cell]] = {"rnn": RNN, "gru": GRU, "lstm": LSTM}


@cache
def _fused_agrees(kind: Any, *_methods: object) -> bool:
    """The methods are part of the cache's key, since a notebook can replace them."""
    with parity.probing():
        cell = kind(4, 8).double()
        scales = torch.logspace(-2, 4, 7).double()[:, None]  # a row for each, so that clipping shows
        x = scales * torch.randn(3, len(scales), 4)
        state = tuple(scales * torch.randn(len(scales), cell.size) for _ in range(cell.vectors))

        def equations() -> tuple[Tensor, ...]:
            outputs, last = cell.stepwise(x, state)
            return outputs, *last

        return parity.agree(equations, lambda: cell.fused(x, state), cell, [x, *state])
