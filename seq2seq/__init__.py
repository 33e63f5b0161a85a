"""GRU and LSTM translators and language models: `seq2seq.train(...)` and `seq2seq.load(folder)`."""

import importlib
from typing import TYPE_CHECKING, Any

from seq2seq.errors import UserError

if TYPE_CHECKING:
    from seq2seq.inference.loading import load
    from seq2seq.training.run import train

__all__ = ["UserError", "load", "train"]

_HOMES = {"load": "seq2seq.inference.loading", "train": "seq2seq.training.run"}


def __getattr__(name: str) -> Any:
    """Imports torch only when it is needed, so that --help is quick."""
    if name not in _HOMES:
        raise AttributeError(f"module 'seq2seq' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
