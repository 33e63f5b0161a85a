"""CUDA graphs. An RNN's update is a thousand tiny kernels, which take longer to launch than to run."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten


class Graphed:
    """Calls a function. On a GPU, a call that is like an earlier one replays that one's kernels.

    Calls are alike if they differ only in the values of tensors and floats, so floats reach the function as
    tensors. A replay runs no Python: whatever else the function changes, it must change in place.
    """

    def __init__(
        self, function: Callable[..., Any], device: torch.device, generator: torch.Generator | None = None
    ) -> None:
        """`generator` is the one that the function draws from."""
        self.function, self.device, self.generator = function, device, generator
        self.enabled = device.type == "cuda"
        self.inputs: dict[Hashable, list[Any]] = {}
        self.graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Any]] = {}
        if self.enabled:
            self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def __call__(self, *arguments: Any) -> Any:
        if not self.enabled:
            return self.function(*arguments)
        leaves, structure = tree_flatten(arguments)
        key = structure, *map(_kind, leaves)
        if key not in self.inputs:  # the first call runs as it is, which also warms the libraries up
            self.inputs[key] = [self._on_device(leaf) for leaf in leaves]
            return self.function(*tree_unflatten(self.inputs[key], structure))
        for fixed, leaf in zip(self.inputs[key], leaves, strict=True):
            if isinstance(leaf, Tensor):
                fixed.copy_(leaf)
            elif isinstance(leaf, float):
                fixed.fill_(leaf)
        if key not in self.graphs:
            self.graphs[key] = self._record(tree_unflatten(self.inputs[key], structure))
        graph, outputs = self.graphs[key]
        graph.replay()
        return tree_map_only(Tensor, Tensor.clone, outputs)  # the graphs share their memory

    def _on_device(self, leaf: Any) -> Any:
        if isinstance(leaf, float):
            return torch.full((), leaf, device=self.device)
        return leaf.clone() if isinstance(leaf, Tensor) else leaf

    def _record(self, arguments: tuple[Any, ...]) -> tuple[torch.cuda.CUDAGraph, Any]:
        """`torch.cuda.graph` would also wait for the device and empty its cache, each time."""
        graph = torch.cuda.CUDAGraph()
        if self.generator:
            graph.register_generator_state(self.generator)
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                outputs = self.function(*arguments)
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self.stream)
        return graph, outputs


def _kind(leaf: Any) -> Hashable:
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.dtype
    return float if isinstance(leaf, float) else leaf


def side_by_side(jobs: Iterable[Callable[[], Any]]) -> list[Any]:
    """The results of jobs that do not depend on each other. In a CUDA graph they run at the same time."""
    if not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
        return [job() for job in jobs]
    main, streams, results = torch.cuda.current_stream(), [], []
    fork = main.record_event()
    for job in jobs:
        streams.append(torch.cuda.Stream())
        with torch.cuda.stream(streams[-1]):
            fork.wait()
            results.append(job())
    for stream in streams:
        main.wait_stream(stream)
    return results
