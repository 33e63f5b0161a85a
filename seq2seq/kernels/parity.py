"""Checks a fast path against the equations, so that an edit to the equations is what runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

Computation = Callable[[], Sequence[Tensor]]


@contextmanager
def probing() -> Iterator[None]:
    """Plain CPU arithmetic with gradients and its own random numbers, whatever the caller has turned on."""
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):  # noqa: SIM117
        with torch.device("cpu"), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            yield


def agree(equations: Computation, fast: Computation, module: nn.Module, inputs: Sequence[Tensor]) -> bool:
    """Whether both give the same results and gradients. The module's weights are drawn afresh."""
    wrt = [*(x.requires_grad_() for x in inputs), *map(nn.init.normal_, module.parameters())]

    def results_and_gradients(computation: Computation) -> list[Tensor]:
        results, random = computation(), torch.Generator().manual_seed(0)
        # The incoming gradients are large, so that clipping shows.
        sums = [(1000 * torch.randn(r.shape, generator=random) * r).sum() for r in results]
        return [*results, *torch.autograd.grad(torch.stack(sums).sum(), wrt, materialize_grads=True)]

    try:
        pairs = zip(results_and_gradients(equations), results_and_gradients(fast), strict=True)
        return all(torch.allclose(one, other, rtol=1e-5, atol=1e-6) for one, other in pairs)
    except (RuntimeError, ValueError, AttributeError, LookupError):  # the equations have other parts
        return False
