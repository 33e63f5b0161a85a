"""From a command line to a dataclass of options, and from those to a loaded model."""

import gc
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import tyro

from seq2seq.cli.main import tune_process
from seq2seq.decoding.config import DecodingConfig
from seq2seq.errors import flag, require, say
from seq2seq.files import user_path
from seq2seq.inference.config import RuntimeConfig

if TYPE_CHECKING:
    from seq2seq.checkpoint import Kind

T = TypeVar("T")

_STYLE = tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone
Switch = Annotated[bool, tyro.conf.FlagCreatePairsOff]


def parse(options: type[T], arguments: list[str]) -> T:
    for name, times in typed_options(arguments).items():
        require(
            times == 1 or name == "model", f"{flag(name)} is given twice. Give it once, with all its values."
        )
    return tyro.cli(options, args=arguments, config=_STYLE)


def typed_options(arguments: list[str]) -> Counter[str]:
    """The options that were typed, as opposed to left at their defaults."""
    flags = arguments[: arguments.index("--")] if "--" in arguments else arguments
    return Counter(word[2:].split("=")[0].replace("-", "_") for word in flags if word.startswith("--"))


def utf8(text: str) -> str:
    """Under an ASCII locale, Python leaves an argument's UTF-8 bytes undecoded."""
    return os.fsencode(text).decode(errors="replace") if sys.getfilesystemencoding() == "ascii" else text


@contextmanager
def quick_imports() -> Iterator[None]:
    """Importing torch makes many lasting objects, which the garbage collector would scan again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@dataclass(frozen=True)
class ModelOptions:
    model: tyro.conf.UseAppendAction[tuple[str, ...]] = ()
    """A run's folder; by default the newest under checkpoints/. Several make an ensemble."""
    amateur: str | None = None
    """A weaker model with the same tokenizer, for contrastive decoding."""
    json: Switch = False
    """Print JSON, one object a line."""
    encoding: str = "utf-8"
    """The encoding of the files that are read. Output is always UTF-8."""
    decoding: DecodingConfig = DecodingConfig()
    runtime: RuntimeConfig = RuntimeConfig()

    def load(self, kind: "Kind") -> Any:
        with quick_imports():
            from seq2seq.checkpoint import ModelInfo, newest_model
            from seq2seq.inference.loading import load
        tune_process(self.runtime.threads)
        folders = [user_path(folder) for folder in self.model] or [newest_model(kind)]
        info = ModelInfo.load(folders[0])
        cure = (
            "translate, or evaluate --source" if info.kind == "translator" else "generate, or evaluate --text"
        )
        require(info.kind == kind, f"{folders[0]} is a {info.kind}, not a {kind}. Use it with {cure}.")
        model = load(folders, amateur=self.amateur, **asdict(self.runtime))
        say(
            f"Using {', '.join(map(str, folders))} ({model.precision} on {model.device}). {info.note}".strip()
        )
        return model
