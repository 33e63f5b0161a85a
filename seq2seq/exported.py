"""An exported model on ONNX Runtime. Imports no torch. docs/export.md describes the file."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from seq2seq.data.batching import Batches, BatchPlan
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.errors import UserError, needed, require
from seq2seq.info import INFO_FILE, ModelInfo
from seq2seq.stepper import Packing, Step, parent_places
from seq2seq.tokens import EOS

FORMAT = 1
CARD, WEIGHTS = "card.json", "weights.bin"
NEXT = "next."
"""Begins the name of each output of the step that is an input of the next."""

_GRAPHS = "start", "step", "scores", "embed"
_MOST_BYTES = 2**32  # unpacked

Tensors = dict[str, np.ndarray]


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged. Copy it again, or export it again.")


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.Path]:
    """The file as a folder. The zip's own checksums find any damage."""
    foreign = f"{path} is not a model. Name a run's folder, or a file that seq2seq export wrote."
    with path.open("rb") as file:
        require(file.read(2) == b"PK", foreign)
        try:
            with zipfile.ZipFile(file) as archive:
                require({CARD, INFO_FILE} <= set(archive.namelist()), foreign)
                require(sum(own.file_size for own in archive.infolist()) < _MOST_BYTES, foreign)
                version = json.loads(archive.read(CARD))["format"]
                require(
                    version <= FORMAT,
                    f"{path} is in export format {version}, and this version reads up to {FORMAT}. "
                    "Upgrade rnn-seq2seq.",
                )
                yield zipfile.Path(archive)
        except UserError:
            raise
        except (
            zipfile.BadZipFile,
            zlib.error,
            OSError,
            EOFError,
            ValueError,
            LookupError,
            TypeError,
            RuntimeError,
        ):
            raise _damaged(path) from None


def _usable_cores() -> int:
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1


def read_info(path: Path) -> ModelInfo:
    """The info of a run's folder or of an exported file."""
    if not path.is_file():
        return ModelInfo.load(path)
    with _opened(path) as folder:
        return ModelInfo.load(folder)


class ExportedModel:
    device = "cpu"

    def __init__(self, path: Path, threads: int | None = None) -> None:
        self.path, self.cores = path, threads or _usable_cores()
        with _opened(path) as folder:
            self.card: dict[str, Any] = json.loads((folder / CARD).read_bytes())
            self.info, self.tokenizer = ModelInfo.load(folder), Tokenizer.load(folder)
            self.scores: dict[str, float] = dict(self.card["scores"])
            self._shape = list(map(str, self.card["network"]))
            weights = (folder / WEIGHTS).read_bytes()
            graphs = [(folder / f"{name}.onnx").read_bytes() for name in _GRAPHS]
        self.history: list[dict[str, float]] = []
        self.start_graph, self.step_graph, self.scores_graph, self.embed_graph = (
            self._session(own, weights) for own in graphs
        )

    def _session(self, graph: bytes, weights: bytes) -> "_Graph":
        runtime = needed("onnxruntime", "An exported model")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # batches run side by side instead, so no thread waits for another
        options.enable_mem_pattern = False  # hardly two steps have the same sizes
        options.log_severity_level = 4  # errors are raised, so need not be printed
        options.add_external_initializers_from_files_in_memory([WEIGHTS], [weights], [len(weights)])
        try:
            return _Graph(runtime.InferenceSession(graph, options, ["CPUExecutionProvider"]))
        except Exception:  # its errors have no common base
            raise _damaged(self.path) from None

    @property
    def network(self) -> Any:
        raise UserError("An exported model has no nn.Module. Load the run's folder, which needs PyTorch.")

    @cached_property
    def embeddings(self) -> np.ndarray:
        return self.bind(None, 0, "int8").embed(np.arange(self.tokenizer.size))

    def shape(self) -> list[str]:
        return [*self._shape, "exported"]

    def running(self, threads: int | None = None) -> AbstractContextManager[object]:
        return nullcontext()

    def bind(self, source: np.ndarray | None, rows: int, precision: str) -> "BoundGraphs":
        return BoundGraphs(self, np.full((1, rows), EOS) if source is None else source)

    def log_probs(self, batches: Batches, plan: BatchPlan, carried: Any) -> tuple[np.ndarray, Any]:
        source, inputs, positions, targets = batches.arrays(plan)
        stepper = self.bind(source, inputs.shape[1], "int8")
        state, features = carried if plan.continues else stepper.start(), []
        for tokens in inputs:
            own, state, _ = stepper.step(tokens, state)
            features.append(own)
        scores = stepper.scores(np.concatenate(features)[positions])
        return scores[np.arange(len(targets)), targets], state


class _Graph:
    def __init__(self, session: Any) -> None:
        self.session, self.outputs = session, [own.name for own in session.get_outputs()]
        self.first_axes = {own.name: own.shape[0] if own.shape else None for own in session.get_inputs()}

    def __call__(self, inputs: Tensors) -> Tensors:
        return dict(zip(self.outputs, self.session.run(self.outputs, inputs), strict=True))


class GraphState(NamedTuple):
    """The step's inputs, but for the tokens. The name of a tensor's first axis says how to select from it."""

    tensors: Tensors
    first_axes: dict[str, Any]
    sentences: int
    packing: Packing | None = None

    def select(
        self, rows: np.ndarray, inputs: np.ndarray | None = None, packing: Packing | None = None
    ) -> "GraphState":
        sentences = self.sentences if inputs is None else len(inputs)
        chosen, tensors = {"rows": rows, "sentences": inputs}, {}
        if "packing.rows" in self.first_axes:
            packing = packing or _whole_grid(len(rows), sentences)
            chosen["places"] = parent_places(rows, self.packing, packing)
            tensors = {"packing.places": packing.places, "packing.rows": packing.rows}
        for name, tensor in self.tensors.items():
            if name not in tensors:
                indices = chosen.get(self.first_axes[name])
                tensors[name] = tensor if indices is None else tensor.take(indices, 0)
        return GraphState(tensors, self.first_axes, sentences, packing)


def _whole_grid(count: int, sentences: int) -> Packing:
    """A grid is at least two wide: a product of one row is summed in another order, and rounds otherwise."""
    rows = np.arange(count)
    return Packing(rows, rows) if count > sentences else Packing(2 * rows, rows.repeat(2))


class BoundGraphs:
    """An exported model and a batch of inputs, as the `Stepper` that decoding sees."""

    def __init__(self, model: ExportedModel, source: np.ndarray) -> None:
        self.model, self.source = model, source

    def start(self) -> GraphState:
        tensors, count = self.model.start_graph({"source": self.source}), self.source.shape[1]
        return GraphState(tensors, self.model.step_graph.first_axes, count).select(np.arange(count))

    def step(self, tokens: np.ndarray, state: GraphState) -> Step:
        outputs = self.model.step_graph(state.tensors | {"tokens": tokens})
        features, attention = outputs.pop("features"), outputs.pop("attention", None)
        tensors = state.tensors | {name[len(NEXT) :]: tensor for name, tensor in outputs.items()}
        return Step(features, GraphState(tensors, *state[1:]), attention)

    def scores(self, features: np.ndarray) -> np.ndarray:
        return self.model.scores_graph({"features": features})["log_probs"]

    def embed(self, tokens: np.ndarray) -> np.ndarray:
        return self.model.embed_graph({"tokens": tokens.ravel()})["vectors"].reshape(*tokens.shape, -1)
