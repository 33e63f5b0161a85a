"""What a model is, apart from its weights; and what inference asks of one. Imports no torch."""

import json
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from seq2seq.errors import UserError, require, say
from seq2seq.files import Folder, write_json
from seq2seq.model.config import ModelConfig
from seq2seq.options import check_fields, number

if TYPE_CHECKING:
    import numpy as np

    from seq2seq.data.batching import Batches, BatchPlan
    from seq2seq.data.tokenizer import Tokenizer
    from seq2seq.stepper import Stepper

FORMAT = 3
INFO_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"
CHECKPOINTS = Path("checkpoints")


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
    def load(folder: Folder) -> "ModelInfo":
        path = folder / INFO_FILE
        cause = f"it has no {INFO_FILE}" if folder.is_dir() else "there is no such folder or exported file"
        require(path.is_file(), f"{folder} is not a model folder: {cause}. Check the path.")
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


def damaged(path: Folder) -> UserError:
    return UserError(f"{path} is damaged. Copy it again. A run's weights also come back by --resume.")


def newest_model(kind: Kind | None = None) -> Path:
    """The last trained model of this kind, or of either, under checkpoints/."""
    trained = sorted(CHECKPOINTS.glob(f"*/{WEIGHTS_FILE}"), key=lambda path: -path.stat().st_mtime)
    for weights in trained:
        try:
            if kind in (ModelInfo.load(weights.parent).kind, None):
                return weights.parent
        except UserError as error:
            say(f"Passing over {weights.parent}: {error}")
    preset = "starter-lm" if kind == "language model" else "starter"
    raise UserError(
        f"There is no {kind or 'model'} under {CHECKPOINTS}/. "
        f"Name one with --model, or run: seq2seq train {preset}"
    )


class Model(Protocol):
    """A run's folder on PyTorch, or an exported file on ONNX Runtime."""

    info: ModelInfo
    tokenizer: "Tokenizer"
    scores: dict[str, float]
    history: list[dict[str, float]]

    @property
    def network(self) -> Any: ...

    @property
    def device(self) -> Any:
        """Where it runs. On the CPU its steppers take NumPy's arrays, whose calls are the cheaper."""

    @property
    def embeddings(self) -> "np.ndarray":
        """E."""

    def shape(self) -> list[str]:
        """The cell, the attention and the size, in words."""

    @property
    def cores(self) -> int:
        """How many of the CPU's threads it may use. 1 on a GPU."""

    def running(self, threads: int | None = None) -> AbstractContextManager[object]:
        """The setting in which its steppers are used, by default with all of its threads."""

    def bind(self, source: "np.ndarray | None", rows: int, precision: str) -> "Stepper":
        """A stepper for a batch of padded sources, one to a column, or for so many rows with none."""

    def log_probs(self, batches: "Batches", plan: "BatchPlan", carried: Any) -> tuple["np.ndarray", Any]:
        """Under teacher forcing, the log-probability of each of a batch's targets; and the state to carry."""
