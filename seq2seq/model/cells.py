"""The GRU and the LSTM, as in a textbook. The gates are in PyTorch's order."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from seq2seq.kernels import recurrence
from seq2seq.kernels.hardware import compute_dtype

Sequence = Float[Tensor, "time rows size"]
CellState = tuple[Float[Tensor, "rows hidden"], ...]
"""h, and for an LSTM also c."""


class Cell(nn.Module):
    gates: int
    vectors: int
    """How many make up a state."""

    def __init__(self, input_size: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.input = nn.Linear(input_size, self.gates * size)  # W x + b, for all the gates at once
        self.recurrent = nn.Linear(size, self.gates * size)  # U h + b

    @classmethod
    def start(cls, h: Float[Tensor, "rows hidden"]) -> CellState:
        return h, *[torch.zeros_like(h)] * (cls.vectors - 1)

    def step(self, from_input: Float[Tensor, "rows gates"], state: CellState) -> CellState:
        raise NotImplementedError

    def fused(self, x: Sequence, state: CellState) -> tuple[Tensor, ...]:
        """The same as `stepwise`, faster."""
        raise NotImplementedError

    def stepwise(self, x: Sequence, state: CellState) -> tuple[Sequence, CellState]:
        outputs = []
        for from_input in self.input(x):
            state = self.step(from_input, state)
            outputs.append(state[0])
        return outputs[0][None] if len(outputs) == 1 else torch.stack(outputs), state

    def forward(self, x: Sequence, state: CellState) -> tuple[Sequence, CellState]:
        """Every step's h, and the last state."""
        if len(x) == 1 or not isinstance(self.recurrent, nn.Linear):  # one step, or int8 weights
            return self.stepwise(x, state)
        outputs, *last = self.fused(x.to(compute_dtype(x)), state)
        return outputs, tuple(last)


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

    def fused(self, x: Sequence, state: CellState) -> tuple[Tensor, ...]:
        return recurrence.gru(x, state[0], self.input, self.recurrent)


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

    def fused(self, x: Sequence, state: CellState) -> tuple[Tensor, ...]:
        return recurrence.lstm(x, state[0], state[1], self.input, self.recurrent)


CELLS: dict[str, type[Cell]] = {"gru": GRU, "lstm": LSTM}
