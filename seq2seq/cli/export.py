"""The export command."""

from dataclasses import dataclass

from seq2seq.cli.arguments import parse, quick_imports
from seq2seq.errors import say


@dataclass(frozen=True)
class Export:
    """Write a model as one file, which translates or generates without PyTorch."""

    model: str | None = None
    """A run's folder; by default the newest under checkpoints/."""
    out: str | None = None
    """The zip file to write; by default the folder's name with .zip."""
    cell: str | None = None
    """FILE.py:CLASS, for a model that was trained with your own cell."""
    attention_type: str | None = None
    """FILE.py:CLASS, for a model that was trained with your own attention."""


def main(arguments: list[str]) -> None:
    options = parse(Export, arguments)
    with quick_imports():
        from seq2seq.exporting.archive import export
        from seq2seq.info import newest_model
    folder = options.model or newest_model()
    path = export(folder, options.out, cell=options.cell, attention_type=options.attention_type)
    say(f"Exported {folder} to {path} ({path.stat().st_size / 1e6:.1f} MB). Use it with --model {path}.")
