"""A model on disk: a card, a tokenizer and weights. Nothing in it is unpickled or run."""

import copy
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from seq2seq.data.tokenizer import Tokenizer
from seq2seq.errors import require
from seq2seq.files import replacing
from seq2seq.inference.card import WEIGHTS_FILE, Card, damaged
from seq2seq.model.seq2seq import Seq2Seq

REPLACEMENT, READY_FILE = "replacement.partial", ".ready"
"""The subfolder in which --overwrite trains, and the mark that its run is moving into the old one's place."""


@dataclass
class SavedModel:
    card: Card
    tokenizer: Tokenizer
    network: Seq2Seq
    scores: dict[str, float]
    """How these weights did in validation."""
    threads: int | None = None
    """CPU threads for each call, if the caller chose them."""

    @staticmethod
    def untrained(card: Card, tokenizer: Tokenizer) -> "SavedModel":
        ratio = (card.pace or card.length_ratio) if card.kind == "translator" else None
        return SavedModel(
            card, tokenizer, Seq2Seq(card.model, tokenizer.size, tokenizer.output_size, ratio), {}
        )

    @staticmethod
    def load(folder: Path) -> "SavedModel":
        if all((folder / REPLACEMENT / name).exists() for name in (READY_FILE, WEIGHTS_FILE)):
            folder /= (
                REPLACEMENT  # the move was cut short, and the folder itself may hold parts of two models
            )
        card, tokenizer, path = Card.load(folder), Tokenizer.load(folder), folder / WEIGHTS_FILE
        require(path.exists(), f"{folder} has no {WEIGHTS_FILE} yet. Finish its training with --resume.")
        weights, scores = read_tensors(path)
        try:
            with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's random numbers
                model = SavedModel.untrained(card, tokenizer)
            model.network.load_state_dict(weights)
        except RuntimeError:
            raise damaged(folder) from None
        model.scores = scores
        return model

    def save_weights(self, folder: Path) -> None:
        write_tensors(folder / WEIGHTS_FILE, self.network.state_dict(), self.scores)

    @cached_property
    def in_int8(self) -> Seq2Seq:
        return copy.deepcopy(self.network).quantised()


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Set torch's CPU threads for a block, and leave the caller's as they were."""
    before = torch.get_num_threads()
    if not count or count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def write_tensors(path: Path, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(facts)
    with replacing(path) as file:
        file.write(safetensors.torch.save(tensors, {"facts": text, "checksum": _checksum(tensors, text)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            # Copies, so that the file is free to be replaced.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata()
        if metadata["checksum"] == _checksum(tensors, metadata["facts"]):
            return tensors, json.loads(metadata["facts"])
    except (OSError, safetensors.SafetensorError, ValueError, LookupError, TypeError):
        pass  # whatever the damage, the cure is the same
    raise damaged(path)


def _checksum(tensors: dict[str, Tensor], text: str) -> str:
    """safetensors notices a file that is cut short, but not one whose bytes have changed."""
    checksum = zlib.crc32(text.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
