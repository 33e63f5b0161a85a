"""RNN translators and language models: `seq2seq.train(...)` and `seq2seq.load(folder)`."""

from typing import TYPE_CHECKING, Any

from seq2seq.errors import UserError, needed

if TYPE_CHECKING:
    from seq2seq.exporting.archive import export
    from seq2seq.inference.loading import load
    from seq2seq.model.attention import Attention
    from seq2seq.model.cells import Cell
    from seq2seq.training.run import train

__all__ = ["Attention", "Cell", "UserError", "export", "load", "train"]

_HOMES = {
    "Attention": "seq2seq.model.attention",
    "Cell": "seq2seq.model.cells",
    "export": "seq2seq.exporting.archive",
    "load": "seq2seq.inference.loading",
    "train": "seq2seq.training.run",
}


def __getattr__(name: str) -> Any:
    """Imports torch only when it is needed, so that --help is quick."""
    if name not in _HOMES:
        raise AttributeError(f"module 'seq2seq' has no attribute {name!r}")
    return getattr(needed(_HOMES[name], f"seq2seq.{name}"), name)
