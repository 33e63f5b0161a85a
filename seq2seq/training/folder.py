"""A run's folder: its name, its lock, its saved options and its checkpoints."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from seq2seq.errors import UserError, say
from seq2seq.files import DRAFT_SUFFIX, write_json
from seq2seq.inference.card import CARD_FILE, CHECKPOINTS, WEIGHTS_FILE, damaged
from seq2seq.inference.saved import SavedModel, read_tensors, write_tensors
from seq2seq.training.config import CORPUS_LISTS, Options, tidied

RUN_FILE = "run.json"
PLAN_FILE = "back-translation.json"
"""The record of a run that has earlier stages. It is there before the run's own."""
Checkpoint = tuple[dict[str, Tensor], dict[str, Any]]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.events = path / "tensorboard"

    @staticmethod
    def unused(name: str) -> "RunFolder":
        """checkpoints/name, or name-2 and so on if that is taken."""
        folders = (RunFolder(CHECKPOINTS / (name if n == 1 else f"{name}-{n}")) for n in count(1))
        return next(folder for folder in folders if not folder.holds_model)

    @staticmethod
    def newest(name: str | None) -> "RunFolder | None":
        """The last run under checkpoints/, or the last that `unused(name)` gave."""
        runs = [path.parent for file in (RUN_FILE, PLAN_FILE) for path in CHECKPOINTS.glob(f"*/{file}")]
        runs = [run for run in runs if not name or re.fullmatch(rf"{re.escape(name)}(-\d+)?", run.name)]
        return RunFolder(max(runs, key=lambda run: run.stat().st_mtime)) if runs else None

    @property
    def holds_run(self) -> bool:
        return (self.path / RUN_FILE).exists()

    @property
    def holds_plan(self) -> bool:
        return (self.path / PLAN_FILE).exists()

    @property
    def can_resume(self) -> bool:
        return self.holds_run or self.holds_plan

    @property
    def holds_model(self) -> bool:
        return self.can_resume or (self.path / WEIGHTS_FILE).exists()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its process dies, so a killed run leaves none behind."""
        lock = FileLock(self.path / ".lock", blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise UserError(
                f"Another trainer is using {self.path}. Stop it, or choose another --out."
            ) from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}. Choose another --out.") from None
        try:
            for draft in self.path.glob(f".*{DRAFT_SUFFIX}"):
                draft.unlink()
            yield
        finally:
            lock.release()

    def begin(self, model: SavedModel) -> None:
        self.clear()
        model.tokenizer.save(self.path)
        model.card.save(self.path)

    def forget_plan(self) -> None:
        (self.path / PLAN_FILE).unlink(missing_ok=True)

    def clear(self) -> None:
        """Make way for a new run. Files that a run does not write are left alone."""
        for path in (
            self.path / RUN_FILE,
            self.path / WEIGHTS_FILE,
            self.path / CARD_FILE,
            *self._checkpoints(),
        ):
            path.unlink(missing_ok=True)
        for events in self.events.glob("events.out.tfevents.*"):
            events.unlink()

    def save_record(self, options: Options, data: dict[str, Any], file: str = RUN_FILE) -> None:
        """Paths are made absolute, so that the run resumes from any working folder."""
        paths = {
            name: [os.path.realpath(given) if Path(given).exists() else given for given in options[name]]
            for name in CORPUS_LISTS
            if name in options
        }
        record = {"options": options | paths, "data": data, "folder": str(self.path.resolve())}
        write_json(self.path / file, record)

    def load_record(self, file: str = RUN_FILE) -> tuple[Options, dict[str, Any]]:
        """The run's options, and what it knows of its data."""
        try:
            record = json.loads((self.path / file).read_bytes())
            options = tidied(record["options"])
            for name in options.keys() & set(CORPUS_LISTS):
                options[name] = tuple(self._found(given, record["folder"]) for given in options[name])
            return options, dict(record["data"])
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            raise damaged(self.path / file) from None

    def _found(self, given: str, old_folder: str) -> str:
        """A file that is gone from its place may have moved along with the run."""
        path = Path(given)
        if path.exists() or not path.is_absolute() or path.drive != Path(old_folder).drive:
            return given
        moved = (self.path / os.path.relpath(given, old_folder)).resolve()
        return str(moved) if moved.exists() else given

    def has_whole_weights(self) -> bool:
        try:
            return bool(read_tensors(self.path / WEIGHTS_FILE))
        except UserError:
            return False

    def save_checkpoint(self, step: int, checkpoint: Checkpoint) -> None:
        """The one before is kept, in case this one is ever damaged."""
        write_tensors(self.path / f"checkpoint-{step}.safetensors", *checkpoint)
        for old in [path for path in self._checkpoints() if _step_of(path) < step][1:]:
            old.unlink()

    def load_checkpoint(self) -> Checkpoint:
        """The last one that is whole."""
        for path in self._checkpoints():
            try:
                return read_tensors(path)
            except UserError:
                say(f"{path} is damaged and is passed over.")
        raise UserError(
            f"{self.path} has no checkpoint left to resume. "
            f"Start a new run from its best weights with --init-from {self.path}.",
        )

    def _checkpoints(self) -> list[Path]:
        """Newest first."""
        paths = [path for path in self.path.glob("checkpoint-*.safetensors") if _step_of(path) >= 0]
        return sorted(paths, key=_step_of, reverse=True)


def _step_of(checkpoint: Path) -> int:
    step = checkpoint.stem.removeprefix("checkpoint-")
    return int(step) if step.isdecimal() else -1
