"""A whole sequence through a cell at once. `Cell` uses these only while they agree with its `step`."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from seq2seq.types import Steps

Vectors = Float[Tensor, "rows hidden"]
_WIDE = 512  # from here on, oneDNN's LSTM is slowed by adding to the weights' gradient at every step


def elman(x: Steps, h: Vectors, input: nn.Linear, recurrent: nn.Linear) -> tuple[Tensor, ...]:
    """Every h, then the last."""
    outputs, _ = _library_layer(torch.rnn_tanh, x, h.to(x.dtype)[None], input, recurrent)
    return outputs, outputs[-1]


def lstm(x: Steps, h: Vectors, c: Vectors, input: nn.Linear, recurrent: nn.Linear) -> tuple[Tensor, ...]:
    """Every h, then the last h and c. PyTorch hands this to oneDNN or cuDNN, unless ours is faster."""
    if x.is_cpu and h.shape[1] >= _WIDE:
        gates = nn.functional.linear(x, input.weight, input.bias + recurrent.bias)
        outputs, c = _LSTMThroughTime.apply(gates, *(t.to(gates.dtype) for t in (h, c, recurrent.weight)))
        return outputs, outputs[-1], c
    state = [h.to(x.dtype)[None], c.to(x.dtype)[None]]
    outputs, h, c = _library_layer(torch.lstm, x, state, input, recurrent)
    return outputs, h[0], c[0]


def gru(x: Steps, h: Vectors, input: nn.Linear, recurrent: nn.Linear) -> tuple[Tensor, ...]:
    """Every h, then the last. On a CPU PyTorch has no fused GRU, so the BPTT is ours."""
    if x.is_cpu:
        gates = input(x)
        outputs = _GRUThroughTime.apply(gates, *(t.to(gates.dtype) for t in (h, *recurrent.parameters())))
    else:
        outputs, _ = _library_layer(torch.gru, x, h.to(x.dtype)[None], input, recurrent)
    return outputs, outputs[-1]


def _library_layer(layer: Any, x: Steps, state: Any, input: nn.Linear, recurrent: nn.Linear) -> Any:
    weights = [w.to(x.dtype) for w in (input.weight, recurrent.weight, input.bias, recurrent.bias)]
    if x.is_cuda:  # cuDNN wants them in one buffer, and would warn of copying them there itself
        flat = torch.cat([w.flatten() for w in weights]).split([w.numel() for w in weights])
        weights = [own.view_as(w) for own, w in zip(flat, weights, strict=True)]
    options = {"has_biases": True, "num_layers": 1, "dropout": 0.0, "bidirectional": False}
    with torch.autocast(x.device.type, enabled=False):  # for cuDNN it may choose float16 over bfloat16
        return layer(x, state, weights, train=torch.is_grad_enabled(), batch_first=False, **options)


class _GRUThroughTime(torch.autograd.Function):
    """Only what needs the step before stays in the loops: six operations forward and three back."""

    @staticmethod
    def forward(ctx: Any, from_input: Steps, first: Vectors, weight: Tensor, bias: Tensor) -> Steps:
        time, rows, size = len(from_input), *first.shape
        from_state = torch.empty_like(from_input)
        gates, new = first.new_empty(time, rows, 2 * size), first.new_empty(time, rows, size)
        states = first.new_empty(time + 1, rows, size)
        states[0] = first
        halves = [2 * size, size]
        weight_t = weight.t().contiguous()
        sequences = (
            *(states[:-1], states[1:], from_state, gates, new),
            *(*from_input.split(halves, -1), *from_state.split(halves, -1), *gates.chunk(2, -1)),
        )
        for h, next_h, from_h, rz, n, x_rz, x_n, h_rz, h_n, r, z in zip(*sequences, strict=True):
            torch.addmm(bias, h, weight_t, out=from_h)
            torch.add(x_rz, h_rz, out=rz).sigmoid_()
            torch.addcmul(x_n, r, h_n, out=n).tanh_()
            torch.lerp(n, h, z, out=next_h)
        ctx.save_for_backward(states, gates, new, from_state, weight)
        return states[1:]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, incoming: Steps) -> tuple[Tensor, ...]:
        states, gates, n, from_state, weight = ctx.saved_tensors
        time, rows, size = n.shape
        r, z = gates.chunk(2, -1)
        # The slope of each h with respect to each gate's input does not depend on later steps.
        through_n = torch.ops.aten.tanh_backward(1 - z, n)
        slopes = n.new_empty(time, rows, 3, size)
        sigmoid_slope = torch.ops.aten.sigmoid_backward.grad_input
        sigmoid_slope(through_n * from_state[..., 2 * size :], r, grad_input=slopes[:, :, 0])
        sigmoid_slope(states[:-1] - n, z, grad_input=slopes[:, :, 1])
        torch.mul(through_n, r, out=slopes[:, :, 2])

        d_states = torch.cat([torch.zeros_like(incoming[:1]), incoming])
        d_gates = slopes.view(time, rows, 3 * size)
        steps = zip(d_states[:-1], d_states[1:], d_states[1:, :, None], slopes, d_gates, z, strict=True)
        for d_before, d_h, d_h_per_gate, slope, d_gate, kept in reversed(list(steps)):
            slope.mul_(d_h_per_gate)
            d_before.addcmul_(d_h, kept).addmm_(d_gate, weight)

        d_weight, d_bias = d_gates.flatten(0, 1).t() @ states[:-1].flatten(0, 1), d_gates.sum((0, 1))
        torch.mul(through_n, d_states[1:], out=slopes[:, :, 2])  # the input reaches n without passing r
        return d_gates, d_states[0], d_weight, d_bias


class _LSTMThroughTime(torch.autograd.Function):
    """As for the GRU. The weights' gradient is one product over all the steps."""

    @staticmethod
    def forward(ctx: Any, from_input: Steps, h: Vectors, c: Vectors, weight: Tensor) -> tuple[Steps, Vectors]:
        time, rows, size = len(from_input), *h.shape
        gates, weight_t = from_input.clone(), weight.t().contiguous()
        hs, cs = (h.new_empty(time + 1, rows, size) for _ in range(2))
        candidates, squashed = h.new_empty(2, time, rows, size)
        hs[0], cs[0] = h, c
        sequences = hs[:-1], cs[:-1], hs[1:], cs[1:], candidates, squashed, gates, *gates.chunk(4, -1)
        for h, c, next_h, next_c, g, tanh_c, gate, i, f, to_g, o in zip(*sequences, strict=True):
            gate.addmm_(h, weight_t)
            g.copy_(to_g).tanh_()
            gate.sigmoid_()
            torch.mul(f, c, out=next_c).addcmul_(i, g)
            torch.mul(o, torch.tanh(next_c, out=tanh_c), out=next_h)
        ctx.save_for_backward(hs, cs, gates, candidates, squashed, weight)
        return hs[1:], cs[-1]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, incoming: Steps, d_last_c: Vectors) -> tuple[Tensor, ...]:
        hs, cs, gates, g, tanh_c, weight = ctx.saved_tensors
        i, f, _, o = gates.chunk(4, -1)
        d_gates, aten = torch.empty_like(gates), torch.ops.aten
        slopes = d_gates.unflatten(-1, (4, -1))
        aten.sigmoid_backward.grad_input(g, i, grad_input=slopes[:, :, 0])
        aten.sigmoid_backward.grad_input(cs[:-1], f, grad_input=slopes[:, :, 1])
        aten.tanh_backward.grad_input(i, g, grad_input=slopes[:, :, 2])
        aten.sigmoid_backward.grad_input(tanh_c, o, grad_input=slopes[:, :, 3])

        d_hs, d_c = torch.cat([torch.zeros_like(incoming[:1]), incoming]), d_last_c.clone()
        sequences = d_hs[:-1], d_hs[1:], aten.tanh_backward(o, tanh_c), slopes[:, :, :3], slopes[:, :, 3]
        steps = zip(*sequences, d_gates, f, strict=True)
        for d_before, d_h, c_to_h, to_c, to_h, d_gate, kept in reversed(list(steps)):
            to_c.mul_(d_c.addcmul_(d_h, c_to_h)[:, None])
            to_h.mul_(d_h)
            d_c.mul_(kept)
            d_before.addmm_(d_gate, weight)
        return d_gates, d_hs[0], d_c, d_gates.flatten(0, 1).t() @ hs[:-1].flatten(0, 1)
