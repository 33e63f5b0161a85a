"""Corpora that train by name."""

from dataclasses import dataclass
from pathlib import Path

from seq2seq.errors import require
from seq2seq.training.config import Options

_PACKAGE = Path(__file__).resolve().parents[1]
_IN_WHEEL = _PACKAGE / "starter_data"
_DATA = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / "data"
_NARROW = "The starter corpus is model-written and narrow: it shows the tool working, not what it can reach."


@dataclass(frozen=True)
class Preset:
    corpus: Options
    options: Options
    note: str = ""


def _shipped(folder: str, **files: str) -> Options:
    return {option: (str(_DATA / folder / name),) for option, name in files.items()}


PRESETS = {
    "starter": Preset(
        _shipped(
            "starter", source="train.en", target="train.ur", valid_source="valid.en", valid_target="valid.ur"
        ),
        {"steps": 1000, "batch_tokens": 1000, "hidden_size": 192, "embedding_size": 192},
        _NARROW,
    ),
    "starter-lm": Preset(
        _shipped("starter-lm", text="train.txt", valid_text="valid.txt"),
        {"steps": 400, "batch_tokens": 1000, "hidden_size": 256},
        _NARROW,
    ),
    "en-ur": Preset({"dataset": ("Helsinki-NLP/opus-100:en-ur",)}, {}),
    "news": Preset({"dataset": ("fancyzhx/ag_news",)}, {}),
}


def preset_named(name: str) -> Preset:
    require(
        name in PRESETS,
        f"There is no preset {name!r}. Choose from {', '.join(PRESETS)}, "
        "or name your own files with --source and --target, --pairs or --text.",
    )
    return PRESETS[name]
