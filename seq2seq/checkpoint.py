"""A model on disk: its info, its tokenizer and its weights. Nothing in it is unpickled or run."""

import copy
import json
import zlib
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from seq2seq.data.tokenizer import Tokenizer
from seq2seq.errors import UserError, require, say
from seq2seq.files import replacing, write_json
from seq2seq.model.config import ModelConfig
from seq2seq.model.custom import Classes
from seq2seq.model.seq2seq import Seq2Seq
from seq2seq.options import check_fields, number

FORMAT = 3
INFO_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"
HISTORY_FILE = "run-history.json"
CHECKPOINTS = Path("checkpoints")
REPLACEMENT, READY_FILE = "replacement.partial", ".ready"
"""The subfolder in which --overwrite trains, and the mark that its run is moving into the old one's place."""


Kind = Literal["translator", "language model"]


@dataclass(frozen=True)
class ModelInfo:
    kind: Kind
    model: ModelConfig
    length_ratio: float = number(1.0, 0.0, 1e6, above=True)
    """Target tokens for each source token in training."""
    longest_source: int = number(1, 1, 10**6)
    """In tokens. A longer sentence is translated in parts."""
    note: str = ""
    """What a user should know of the training text."""
    both_directions: bool = False
    longest_target: int = number(1, 1, 10**6)
    """The reverse direction's `longest_source`."""
    pace: float | None = number(None, 0.0, 1e6, above=True)
    """The length ratio that the network's attention assumes, where that is not `length_ratio`."""
    verbatim: bool = True
    """Whether it is trained with placeholders. A model whose task is to change numbers or names is not."""
    spells_names: bool = False
    """Whether a dictionary has taught it to write names letter by letter."""

    def __post_init__(self) -> None:
        check_fields(self)

    def reversed(self) -> "ModelInfo":
        """A two-way model's info as the reverse direction sees it."""
        source, target = self.longest_target, self.longest_source
        return replace(self, length_ratio=1 / self.length_ratio, longest_source=source, longest_target=target)

    def save(self, folder: Path) -> None:
        write_json(folder / INFO_FILE, {"format": FORMAT, **asdict(self)})

    @staticmethod
    def load(folder: Path) -> "ModelInfo":
        path = folder / INFO_FILE
        require(path.is_file(), f"{folder} is not a model folder: it has no {INFO_FILE}. Check the path.")
        try:
            saved = json.loads(path.read_bytes())
            if (version := saved.pop("format")) <= FORMAT:
                if version == 1 and saved["kind"] == "translator":
                    saved["model"]["coverage"] = False  # what else format 2 added is off by default
                if version < 3:
                    saved["verbatim"] = False  # it has not learned placeholders
                return ModelInfo(**saved | {"model": ModelConfig(**saved["model"])})
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            raise damaged(path) from None
        raise UserError(
            f"{folder} is in format {version}, and this version reads up to {FORMAT}. Upgrade rnn-seq2seq."
        )


def damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged. Copy it again. A run's weights also come back by --resume.")


def newest_model(kind: Kind) -> Path:
    """The last trained model of this kind under checkpoints/."""
    trained = sorted(CHECKPOINTS.glob(f"*/{WEIGHTS_FILE}"), key=lambda path: -path.stat().st_mtime)
    for weights in trained:
        try:
            if ModelInfo.load(weights.parent).kind == kind:
                return weights.parent
        except UserError as error:
            say(f"Passing over {weights.parent}: {error}")
    preset = "starter" if kind == "translator" else "starter-lm"
    raise UserError(
        f"There is no {kind} under {CHECKPOINTS}/. Name one with --model, or run: seq2seq train {preset}"
    )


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
