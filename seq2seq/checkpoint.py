"""A model on disk: its info, its tokenizer and its weights. Nothing in it is unpickled or run."""

import copy
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from seq2seq.data.batching import Batches, BatchPlan
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.errors import require
from seq2seq.files import replacing
from seq2seq.info import WEIGHTS_FILE, ModelInfo, damaged
from seq2seq.kernels.device import using_threads
from seq2seq.model.custom import Classes
from seq2seq.model.seq2seq import BoundNetwork, Carried, Seq2Seq
from seq2seq.stepper import OnNumpy, Stepper

HISTORY_FILE = "run-history.json"
REPLACEMENT, READY_FILE = "replacement.partial", ".ready"
"""The subfolder in which --overwrite trains, and the mark that its run is moving into the old one's place."""


@dataclass
class SavedModel:
    info: ModelInfo
    tokenizer: Tokenizer
    network: Seq2Seq
    scores: dict[str, float]
    """How these weights did in validation."""
    threads: int | None = None
    """CPU threads for each call, if the caller chose them."""
    history: list[dict[str, float]] = field(default_factory=list)
    """What its run logged."""

    @staticmethod
    def untrained(info: ModelInfo, tokenizer: Tokenizer, classes: Classes | None = None) -> "SavedModel":
        ratio = (info.pace or info.length_ratio) if info.kind == "translator" else None
        return SavedModel(
            info, tokenizer, Seq2Seq(info.model, tokenizer.size, tokenizer.output_size, ratio, classes), {}
        )

    @staticmethod
    def load(folder: Path, classes: Classes | None = None) -> "SavedModel":
        if all((folder / REPLACEMENT / name).exists() for name in (READY_FILE, WEIGHTS_FILE)):
            folder /= (
                REPLACEMENT  # the move was cut short, and the folder itself may hold parts of two models
            )
        info, tokenizer, path = ModelInfo.load(folder), Tokenizer.load(folder), folder / WEIGHTS_FILE
        require(path.exists(), f"{folder} has no {WEIGHTS_FILE} yet. Finish its training with --resume.")
        weights, scores = read_tensors(path)
        try:
            with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's random numbers
                model = SavedModel.untrained(info, tokenizer, classes)
            model.network.load_state_dict(weights)
        except RuntimeError:
            raise damaged(folder) from None
        model.scores, model.history = scores, read_history(folder)
        return model

    def save_weights(self, folder: Path) -> None:
        write_tensors(folder / WEIGHTS_FILE, self.network.state_dict(), self.scores)

    @cached_property
    def in_int8(self) -> Seq2Seq:
        return copy.deepcopy(self.network).quantised()

    @property
    def device(self) -> torch.device:
        return self.network.embedding.weight.device

    @property
    def embeddings(self) -> np.ndarray:
        return self.network.embedding.weight.detach().float().cpu().numpy()

    def shape(self) -> list[str]:
        network, attention = self.network, self.network.decoder.attention
        attends = [type(attention).__name__ if attention else "no attention"] if network.encoder else []
        return [network.cell.__name__, *attends, f"{sum(map(torch.numel, network.parameters())):,} weights"]

    @property
    def cores(self) -> int:
        return (self.threads or torch.get_num_threads()) if self.device.type == "cpu" else 1

    @contextmanager
    def running(self, threads: int | None = None) -> Iterator[None]:
        self.network.cell.is_fused()  # its first call borrows the random state, so no two threads may make it
        with torch.inference_mode(), using_threads(threads or self.threads):
            yield

    def bind(self, source: np.ndarray | None, rows: int, precision: str) -> Stepper:
        tensor = None if source is None else torch.as_tensor(source, device=self.device)
        stepper = BoundNetwork(self.in_int8 if precision == "int8" else self.network, tensor, rows)
        return OnNumpy(stepper) if self.device.type == "cpu" else stepper

    def log_probs(self, batches: Batches, plan: BatchPlan, carried: Carried) -> tuple[np.ndarray, Carried]:
        batch = batches.build(plan).to(self.device)
        log_probs, carried = self.network.log_probs(batch, carried)
        return log_probs.cpu().numpy(), carried


def read_history(folder: Path) -> list[dict[str, float]]:
    """A run's log. A model works without it, so a missing or damaged one counts as empty."""
    try:
        return [dict(row, step=int(row["step"])) for row in json.loads((folder / HISTORY_FILE).read_bytes())]
    except (OSError, ValueError, LookupError, TypeError):
        return []


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, Any]) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(metadata)
    with replacing(path) as file:
        file.write(safetensors.torch.save(tensors, {"facts": text, "checksum": _checksum(tensors, text)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            # Copies, so that the file is free to be replaced.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            header = file.metadata()
        if header["checksum"] == _checksum(tensors, header["facts"]):
            return tensors, json.loads(header["facts"])
    except (OSError, safetensors.SafetensorError, ValueError, LookupError, TypeError):
        pass  # whatever the damage, the cure is the same
    raise damaged(path)


def _checksum(tensors: dict[str, Tensor], text: str) -> str:
    """safetensors notices a file that is cut short, but not one whose bytes have changed."""
    checksum = zlib.crc32(text.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
