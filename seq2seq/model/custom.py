"""A user's own cell or attention. A saved model holds only the class's name, so opening one runs no code."""

import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seq2seq.errors import flag, require
from seq2seq.files import user_path
from seq2seq.model.attention import ATTENTIONS, Attention
from seq2seq.model.cells import CELLS, Cell

Classes = Mapping[str, type]
"""The user's own classes, by the option that named each."""

_KINDS: dict[str, tuple[type, Mapping[str, type]]] = {
    "cell": (Cell, CELLS),
    "attention_type": (Attention, ATTENTIONS),
}


def import_classes(options: Mapping[str, Any]) -> tuple[dict[str, Any], Classes]:
    """The options with a name for each class or FILE.py:CLASS, and those classes.

    This runs the file, so it is only for what the user typed, never for saved options.
    """
    named, classes = dict(options), {}
    for option, (base, built_in) in _KINDS.items():
        value = options.get(option)
        if value is None or (isinstance(value, str) and value in built_in):
            continue
        if isinstance(value, str):
            file, _, name = value.rpartition(":")
            require(
                file.endswith(".py"),
                f"{flag(option)} must be one of {', '.join(built_in)} or FILE.py:CLASS, not {value!r}.",
            )
            value = _imported(user_path(file), name)
        require(
            isinstance(value, type) and issubclass(value, base),
            f"{flag(option)} must be a subclass of seq2seq.{base.__name__}, not {value!r}.",
        )
        ours = {kind: name for name, kind in built_in.items()}
        named[option] = ours.get(value, f"FILE.py:{value.__name__}")
        if value not in ours:
            classes[option] = value
    return named, classes


def class_named(option: str, name: str, classes: Classes) -> Any:
    """The class that a model's config names."""
    if built_in := _KINDS[option][1].get(name):
        return built_in
    own = name.rpartition(":")[2]
    require(
        option in classes and classes[option].__name__ == own,
        f"This model was trained with the class {own}, and a model holds no code. "
        f"Name it again: {flag(option)} FILE.py:{own}, or {option}={own} in Python.",
    )
    return classes[option]


def _imported(path: Path, name: str) -> Any:
    require(path.is_file(), f"There is no file {path}. Check the name.")
    spec = importlib.util.spec_from_file_location(f"_custom_{path.stem}_{name}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)  # where pickle will look for it
    spec.loader.exec_module(module)
    require(hasattr(module, name), f"{path} has no class {name}. Check the name.")
    return getattr(module, name)
