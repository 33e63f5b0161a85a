"""What a model folder says of itself. Reading it needs no torch."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from seq2seq.errors import UserError, require, say
from seq2seq.files import write_json
from seq2seq.model.config import ModelConfig
from seq2seq.options import check_fields, number

FORMAT = 3
CARD_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"
CHECKPOINTS = Path("checkpoints")

Kind = Literal["translator", "language model"]


@dataclass(frozen=True)
class Card:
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
    """Whether names and numbers are brought through. Not for a model whose task is to change them."""

    def __post_init__(self) -> None:
        check_fields(self)

    def turned(self) -> "Card":
        """A two-way model's card as the reverse direction sees it."""
        source, target = self.longest_target, self.longest_source
        return replace(self, length_ratio=1 / self.length_ratio, longest_source=source, longest_target=target)

    def save(self, folder: Path) -> None:
        write_json(folder / CARD_FILE, {"format": FORMAT, **asdict(self)})

    @staticmethod
    def load(folder: Path) -> "Card":
        path = folder / CARD_FILE
        require(path.is_file(), f"{folder} is not a model folder: it has no {CARD_FILE}. Check the path.")
        try:
            saved = json.loads(path.read_bytes())
            if (version := saved.pop("format")) <= FORMAT:
                if version == 1 and saved["kind"] == "translator":
                    saved["model"]["coverage"] = False  # what else format 2 added is off by default
                    saved.setdefault("verbatim", False)  # its task is not known
                return Card(**saved | {"model": ModelConfig(**saved["model"])})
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
            if Card.load(weights.parent).kind == kind:
                return weights.parent
        except UserError as error:
            say(f"Passing over {weights.parent}: {error}")
    preset = "starter" if kind == "translator" else "starter-lm"
    raise UserError(
        f"There is no {kind} under {CHECKPOINTS}/. Name one with --model, or run: seq2seq train {preset}"
    )
