"""Traces a network's own modules into ONNX graphs. docs/export.md describes their inputs and outputs.

Nothing here knows what a decoder's state holds. Two trial steps of different sizes show its tensors, and
which of their axes follow the rows, the places in the grid, the sentences or the source.
"""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from seq2seq.errors import require
from seq2seq.exported import NEXT, WEIGHTS
from seq2seq.exporting.layers import OPSET, TRANSLATIONS, exportable
from seq2seq.model.decoder import DecoderState
from seq2seq.model.seq2seq import BoundNetwork, Seq2Seq
from seq2seq.stepper import Packing
from seq2seq.tokens import EOS

Tensors = dict[str, Tensor]

_SMALLEST_SHARED = 1024  # bytes; smaller tensors stay in their graph
_ALIGNMENT = 64


def _named(state: DecoderState) -> dict[str, Any]:
    """A state's leaves, by names such as layers.0.1 and memory.coverage."""
    leaves, _ = pytree.tree_flatten_with_path(state)
    return {pytree.keystr(path).replace("[", ".").replace("]", "")[1:]: leaf for path, leaf in leaves}


class _Trial(NamedTuple):
    """A second step, on rows that leave gaps in the grid."""

    sizes: dict[str, int]
    before: DecoderState
    after: Any
    tensors: Tensors
    """All that any graph takes."""

    @staticmethod
    def of(network: Seq2Seq, length: int, counts: np.ndarray) -> "_Trial":
        parents, packing = np.arange(len(counts)).repeat(counts), Packing.of(counts)
        source, tokens = torch.full((length, len(counts)), EOS), torch.full(parents.shape, EOS)
        stepper = BoundNetwork(network, source, len(counts))
        first: Any = stepper.step(source[0], stepper.start()).state
        before = first.select(parents, None, packing if network.decoder.attention else None)
        features, after, _ = stepper.step(tokens, before)
        leaves = {name: leaf for name, leaf in _named(before).items() if leaf is not None}
        require(
            all(isinstance(leaf, Tensor | int | float) for leaf in leaves.values()),
            "This attention's memory cannot be exported. Make it a NamedTuple of tensors and numbers.",
        )
        tensors = {name: torch.as_tensor(leaf).clone() for name, leaf in leaves.items()}
        sizes = {"source": length, "sentences": len(counts), "rows": len(tokens)}
        sizes["places"] = len(counts) * int(counts.max())
        return _Trial(
            sizes, before, after, tensors | {"source": source, "tokens": tokens, "features": features}
        )


class _Function(nn.Module):
    def __init__(self, network: Seq2Seq, function: Callable[[Tensors], Tensors]) -> None:
        super().__init__()
        self.network, self.function = network, function

    def forward(self, inputs: Tensors) -> tuple[Tensor, ...]:
        return tuple(self.function(inputs).values())


class _Tracer:
    def __init__(self, network: Seq2Seq) -> None:
        self.trial = _Trial.of(network, 7, np.array([4, 2, 3]))
        self.other = _Trial.of(network, 11, np.array([3, 1, 2, 3, 1]))
        self.network = exportable(network)
        before, after = _named(self.trial.before), _named(self.trial.after)
        self.leaves, self.structure = list(before), pytree.tree_structure(self.trial.before)
        self.state = [name for name in before if before[name] is not None]
        self.changing = [name for name in self.state if before[name] is not after[name]]
        self.remembered = [name for name in self.state if not name.startswith("packing")]
        self.axes = {name: self._axes(name) for name in self.trial.tensors}

    def _axes(self, name: str) -> dict[int, str]:
        """The names of a tensor's axes that vary in size."""
        known = {(size, self.other.sizes[axis]): axis for axis, size in self.trial.sizes.items()}
        sizes = zip(self.trial.tensors[name].shape, self.other.tensors[name].shape, strict=True)
        varying = {axis: pair for axis, pair in enumerate(sizes) if pair[0] != pair[1]}
        require(
            known.keys() >= set(varying.values()),
            f"{name} cannot be exported: an axis must be fixed, or follow the rows, sentences or source.",
        )
        return {axis: known[pair] for axis, pair in varying.items()}

    def start(self, inputs: Tensors) -> Tensors:
        length, count = inputs["source"].shape
        state = self.network.start(inputs["source"], count)
        leaves = dict(zip(self.leaves, pytree.tree_leaves(state), strict=False))  # the packing is last
        outputs = {}
        for name in self.remembered:
            leaf, like = leaves[name], self.trial.tensors[name]
            if not isinstance(leaf, Tensor):  # a count, or None for zeros
                sizes = [length if own == "source" else count for own in self.axes[name].values()]
                varying = dict(zip(self.axes[name], sizes, strict=True))
                shape = [varying.get(axis, size) for axis, size in enumerate(like.shape)]
                leaf = torch.full(shape, leaf or 0, dtype=like.dtype)
            outputs[name] = leaf.clone()
        return outputs

    def step(self, inputs: Tensors) -> Tensors:
        state = pytree.tree_unflatten([inputs.get(name) for name in self.leaves], self.structure)
        features, state, attention = self.network.decoder.step(self.network.fed(inputs["tokens"]), state)
        leaves = dict(zip(self.leaves, pytree.tree_leaves(state), strict=True))
        outputs = {"features": features} | {NEXT + name: leaves[name] for name in self.changing}
        return outputs if attention is None else outputs | {"attention": attention}

    def scores(self, inputs: Tensors) -> Tensors:
        return {"log_probs": self.network.output(inputs["features"]).log_softmax(-1)}

    def embed(self, inputs: Tensors) -> Tensors:
        return {"vectors": self.network.embedding(inputs["tokens"])}

    def traced(self, function: Callable[[Tensors], Tensors], *names: str) -> ir.Model:
        inputs = {name: self.trial.tensors[name] for name in names}
        dynamic = {name: dict.fromkeys(self.axes[name], torch.export.Dim.DYNAMIC) for name in names}
        outputs = list(function(inputs))
        # Only strict tracing keeps the result of len() open.
        program = torch.export.export(
            _Function(self.network, function), (inputs,), dynamic_shapes=[dynamic], strict=True
        )
        converted = torch.onnx.export(
            program,
            input_names=names,
            output_names=outputs,
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            verbose=False,
        )
        assert converted
        model = converted.model
        ClearMetadataAndDocStringPass()(model)  # which holds this machine's paths
        for graph in model.graphs():
            for value in (output for node in graph for output in node.outputs):
                value.shape = None  # their names would not match the inputs' new ones
            for value in (*graph.inputs, *graph.outputs, *graph.initializers.values()):
                value.metadata_props.clear()
        for name, value in zip(names, model.graph.inputs, strict=True):
            value.shape = ir.Shape([self.axes[name].get(*own) for own in enumerate(inputs[name].shape)])
        return model


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of things that no user can act on, such as a missing torchvision."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def graph_files(network: Seq2Seq) -> dict[str, bytes]:
    """The graphs, and the one file of weights that they share."""
    with torch.no_grad(), _quietly():
        tracer = _Tracer(network)
        models = {
            "start": tracer.traced(tracer.start, "source"),
            "step": tracer.traced(tracer.step, "tokens", *tracer.state),
            "scores": tracer.traced(tracer.scores, "features"),
            "embed": tracer.traced(tracer.embed, "tokens"),
        }
    weights, offsets = bytearray(), dict[bytes, int]()
    for value in (own for model in models.values() for own in model.graph.initializers.values()):
        if (tensor := value.const_value) is not None and tensor.nbytes >= _SMALLEST_SHARED:
            if (data := tensor.tobytes()) not in offsets:
                offsets[data] = len(weights)
                weights += data + bytes(-len(data) % _ALIGNMENT)
            value.const_value = ir.ExternalTensor(
                WEIGHTS,
                offsets[data],
                len(data),
                tensor.dtype,
                shape=ir.Shape(tensor.shape.numpy()),
                name=str(value.name),
            )
    files = {f"{name}.onnx": ir.to_proto(model).SerializeToString() for name, model in models.items()}
    return files | {WEIGHTS: bytes(weights)}
