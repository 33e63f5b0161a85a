"""Where prepared corpora are kept. An entry appears whole or not at all."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_dir

from seq2seq.errors import UserError
from seq2seq.files import user_path


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def entry(key: str) -> Path:
    """The folder for a key, which may not exist yet."""
    root = user_path(os.environ.get("SEQ2SEQ_CACHE") or user_cache_dir("seq2seq"))
    alias = root / f"{key}.alias"
    return root / ((alias.is_file() and alias.read_text(encoding="ascii")) or key)


def add_alias(key: str, folder: Path) -> None:
    """Let another key find the same entry."""
    draft = folder / "alias"
    draft.write_text(folder.name, encoding="ascii")
    draft.replace(folder.with_name(f"{key}.alias"))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make a second run that wants the same entry wait for the first."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            yield
    except OSError as error:
        raise UserError(
            f"Cannot write the prepared corpus to {folder.parent}: {error.strerror or error}. "
            "Make room there, or set SEQ2SEQ_CACHE to another folder."
        ) from error


@contextmanager
def writing(folder: Path) -> Iterator[Path]:
    """An empty folder that takes the place of a locked entry if all goes well."""
    draft = folder.with_suffix(".partial")
    shutil.rmtree(draft, ignore_errors=True)  # left by a run that was killed
    draft.mkdir()
    try:
        yield draft
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
