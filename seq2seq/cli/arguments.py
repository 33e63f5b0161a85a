"""Parses a command line into a dataclass of options, and loads the model that they name."""

import gc
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from seq2seq.cli.main import tune_process
from seq2seq.decoding.config import DecodingConfig
from seq2seq.errors import flag, require, say
from seq2seq.files import user_path
from seq2seq.inference.config import RuntimeConfig

if TYPE_CHECKING:
    from seq2seq.info import Kind


_STYLE = tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone
Switch = Annotated[bool, tyro.conf.FlagCreatePairsOff]
"""A flag that is off by default, and so needs no --no- form."""


def parse[T](options: type[T], arguments: list[str]) -> T:
    """Parse a command line. A repeated flag is an error, since its last use would silently win."""
    for name, times in typed_options(arguments).items():
        require(
            times == 1 or name == "model", f"{flag(name)} is given twice. Give it once, with all its values."
        )
    return tyro.cli(options, args=arguments, config=_STYLE)


def typed_options(arguments: list[str]) -> Counter[str]:
    """Count how often each option was typed. Those left at their defaults are absent."""
    flags = arguments[: arguments.index("--")] if "--" in arguments else arguments
    return Counter(word[2:].split("=")[0].replace("-", "_") for word in flags if word.startswith("--"))


def utf8(text: str) -> str:
    """Decode an argument as UTF-8, which Python does not do under an ASCII locale."""
    return os.fsencode(text).decode(errors="replace") if sys.getfilesystemencoding() == "ascii" else text


@contextmanager
def quick_imports() -> Iterator[None]:
    """Pause the garbage collector, which would scan the many objects that torch creates again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@dataclass(frozen=True)
class ModelOptions:
    """The options of every command that runs a trained model."""

    model: tyro.conf.UseAppendAction[tuple[str, ...]] = ()
    """A run's folder or an exported file; by default the newest run. Several make an ensemble."""
    amateur: str | None = None
    """A weaker model with the same tokenizer, for contrastive decoding."""
    json: Switch = False
    """Print JSON, one object a line."""
    encoding: str = "utf-8"
    """The encoding of the files that are read. Output is always UTF-8."""
    decoding: DecodingConfig = DecodingConfig()
    runtime: RuntimeConfig = RuntimeConfig()

    def load(self, kind: "Kind") -> Any:
        """Load the model, or by default the newest of this kind, and say which it is."""
        with quick_imports():
            from seq2seq.exported import read_info
            from seq2seq.inference.loading import load
            from seq2seq.info import newest_model
        folders = [user_path(folder) for folder in self.model] or [newest_model(kind)]
        info = read_info(folders[0])
        cure = (
            "translate, or evaluate --source" if info.kind == "translator" else "generate, or evaluate --text"
        )
        require(info.kind == kind, f"{folders[0]} is a {info.kind}, not a {kind}. Use it with {cure}.")
        with quick_imports():
            model = load(folders, amateur=self.amateur, **asdict(self.runtime))
        tune_process(self.runtime.threads)
        say(
            f"Using {', '.join(map(str, folders))} ({model.precision} on {model.device}). {info.note}".strip()
        )
        return model
