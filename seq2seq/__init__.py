"""RNN translators and language models: `seq2seq.train(...)` and `seq2seq.load(folder)`."""

import importlib
from typing import TYPE_CHECKING, Any

from seq2seq.errors import UserError

if TYPE_CHECKING:
    from seq2seq.inference.loading import load
    from seq2seq.model.attention import Attention
    from seq2seq.model.cells import Cell
    from seq2seq.training.run import train

__all__ = ["Attention", "Cell", "UserError", "load", "train"]

_HOMES = {
    "Attention": "seq2seq.model.attention",
    "Cell": "seq2seq.model.cells",
    "load": "seq2seq.inference.loading",
    "train": "seq2seq.training.run",
}


def __getattr__(name: str) -> Any:
    """Imports torch only when it is needed, so that --help is quick."""
    if name not in _HOMES:
        raise AttributeError(f"module 'seq2seq' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
