"""The serve command."""

from collections.abc import Container
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any, get_args

import tyro

from seq2seq.cli.arguments import parse, quick_imports
from seq2seq.cli.main import tune_process
from seq2seq.errors import UserError, require, say
from seq2seq.files import user_path
from seq2seq.inference.config import RuntimeConfig
from seq2seq.server.config import ServerConfig

_EXTRA = ("babel", "fastapi", "fastapi_offline", "greenlet", "python_multipart", "uvicorn")


@dataclass(frozen=True)
class Serve:
    """Serve a page that shows the models at work, and a JSON API that LibreTranslate's clients can use."""

    model: tyro.conf.UseAppendAction[tuple[str, ...]] = ()
    """A run's folder or an exported file, once for each. By default, each kind's newest in checkpoints/."""
    server: ServerConfig = ServerConfig()
    runtime: RuntimeConfig = RuntimeConfig()


def main(arguments: list[str]) -> None:
    options = parse(Serve, arguments)
    require(
        all(map(find_spec, _EXTRA)),
        'Serving needs the extra "serve". In a clone, run: pip install -e ".[serve]", or for exported '
        'models alone: pip install "./runtime[serve]". '
        'From git, run: pip install "rnn-seq2seq[serve] @ git+URL".',
    )
    with quick_imports():
        from seq2seq.exported import read_info
        from seq2seq.inference.loading import load
        from seq2seq.server.app import Listener
        from seq2seq.server.worker import MODEL_THREAD
    folders = [user_path(folder) for folder in options.model] or _newest_of_each_kind()
    infos = [read_info(folder) for folder in folders]
    listener = Listener(options.server)
    models: dict[str, Any] = {}
    for folder, info in zip(folders, infos, strict=True):
        runtime = options.runtime if info.kind == "translator" else replace(options.runtime, to=None)
        with quick_imports():
            model = MODEL_THREAD.submit(load, folder, **asdict(runtime)).result()
        models[_unique_name(folder, models)] = model
        say(f"Using {folder}, a {info.kind} ({model.precision} on {model.device}). {info.note}".strip())
    tune_process(options.runtime.threads)
    if not listener.on_loopback:
        say("This address is open to other machines, and the server has no login.")
    server = listener.server(models)
    say(f"The page is at {listener.url} and the API's docs at {listener.url}/docs. Ctrl-C stops it.")
    server.run([listener.socket])


def _unique_name(folder: Path, taken: Container[str]) -> str:
    """The folder's own name, so that no path of this machine is given out, with a number if it is taken."""
    name = folder.resolve().name.removesuffix(".zip")
    return next(f"{name}-{n}" for n in count(2) if f"{name}-{n}" not in taken) if name in taken else name


def _newest_of_each_kind() -> list[Path]:
    from seq2seq.info import CHECKPOINTS, Kind, newest_model

    folders = []
    for kind in get_args(Kind):
        with suppress(UserError):  # one kind is enough
            folders.append(newest_model(kind))
    require(folders, f"There is no model under {CHECKPOINTS}/. Name one with --model, or run: seq2seq train")
    return folders
