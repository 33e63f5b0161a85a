"""Files that appear whole or not at all."""

import json
import os
import shutil
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from seq2seq.errors import UserError

Folder = Path | zipfile.Path
"""On a disk, or in an exported file."""

DRAFT_SUFFIX = ".partial"
_RETRY_WAITS = 0.01, 0.03, 0.1, 0.3, 1, 3, 6  # seconds


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write aside and rename, so that an error, a full disk or a kill leaves the old file as it was."""
    draft = path.with_name(f".{path.name}.{os.getpid()}{DRAFT_SUFFIX}")
    try:
        with draft.open("wb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        patiently(draft.replace, path)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror or error}. Check the folder and the space on its disk."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def patiently(action: Callable[[Path], object], path: Path) -> None:
    """Retry a rename or a deletion, which Windows refuses while a scanner or a reader holds the file."""
    for wait in _RETRY_WAITS:
        with suppress(PermissionError):
            action(path)
            return
        time.sleep(wait)
    action(path)


def write_json(path: Path, value: object) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=2).encode() + b"\n")


def user_path(name: str | Path) -> Path:
    """With ~ expanded where it can be."""
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
