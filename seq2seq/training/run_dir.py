"""A run's folder: its name, its lock, its saved options, its checkpoints and its replacement."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from seq2seq.checkpoint import (
    HISTORY_FILE,
    READY_FILE,
    REPLACEMENT,
    WEIGHTS_FILE,
    damaged,
    read_tensors,
    write_tensors,
)
from seq2seq.errors import UserError, say
from seq2seq.files import DRAFT_SUFFIX, patiently, replacing, user_path, write_json
from seq2seq.info import CHECKPOINTS, INFO_FILE
from seq2seq.training.config import CORPUS_LISTS, LaunchConfig, Options, normalised

RUN_FILE = "run.json"
"""The run's record. It is written first, with only the command, and later with all that was resolved."""
_FORMAT_2_COMMAND = "back-translation.json"  # the record of such a run until its stage 3
FIRST_STAGE, SYNTHETIC_FILES = "first-stage", ("synthetic-source.txt", "synthetic-target.txt")
PROJECTOR_FILES = "projector_config.pbtxt", "embedding.bytes", "embedding_labels.tsv"
_MODEL_FILES = INFO_FILE, "tokenizer.model", "tokenizer.json", WEIGHTS_FILE
_LOCK_FILE = ".seq2seq.lock"
Checkpoint = tuple[dict[str, Tensor], dict[str, Any]]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.out = path.parent if path.name == REPLACEMENT else path
        """Where the finished run will be."""
        self.events = path / "tensorboard"
        self.synthetic = [path / name for name in SYNTHETIC_FILES]

    @staticmethod
    def unused(name: str) -> "RunFolder":
        """checkpoints/name, or name-2 and so on if that is taken."""
        folders = (RunFolder(CHECKPOINTS / (name if n == 1 else f"{name}-{n}")) for n in count(1))
        return next(folder for folder in folders if not folder.run_files(stages=True))

    @staticmethod
    def newest(name: str | None) -> "RunFolder | None":
        """The last run under checkpoints/, or the last that `unused(name)` gave."""
        pattern = rf"{re.escape(name)}(-\d+)?" if name else ".*"
        runs = [
            RunFolder(path).to_resume for path in CHECKPOINTS.glob("*") if re.fullmatch(pattern, path.name)
        ]
        runs = [run for run in runs if run.can_resume]
        return RunFolder(max(runs, key=lambda run: run.path.stat().st_mtime).out) if runs else None

    @staticmethod
    def last_written(launch: LaunchConfig, name: str | None) -> float:
        """When this machine last wrote the run that --resume would take; 0 if it has none."""
        folder = RunFolder(user_path(launch.out)) if launch.out else RunFolder.newest(name)
        return folder.to_resume.path.stat().st_mtime if folder and folder.to_resume.can_resume else 0.0

    @property
    def replacement(self) -> "RunFolder":
        """Where --overwrite trains, so that this folder's model stays whole until the new run has ended."""
        return RunFolder(self.out / REPLACEMENT)

    @property
    def to_resume(self) -> "RunFolder":
        return self.replacement if self.replacement.can_resume else self

    @property
    def first_stage(self) -> "RunFolder":
        return RunFolder(self.path / FIRST_STAGE)

    @property
    def _record(self) -> Path:
        own, old = self.path / RUN_FILE, self.path / _FORMAT_2_COMMAND
        return old if old.exists() and not own.exists() else own

    @property
    def can_resume(self) -> bool:
        return self._record.exists()

    @property
    def holds_run(self) -> bool:
        """Whether training has begun. Before that, to resume is to repeat the command."""
        return self.can_resume and "fingerprint" in self.load_record()[1]

    def run_files(self, stages: bool) -> list[Path]:
        """The files here that a new run would replace or delete; with `stages`, one that back-translates."""
        paths = [self.path / name for name in _MODEL_FILES[::-1]] + self._training_files()
        if stages:
            paths += [*self.synthetic, *self.first_stage.run_files(False)]
        return [path for path in paths if os.path.lexists(path)]

    def _training_files(self) -> list[Path]:
        """What a run writes beside its model."""
        records = [self.path / name for name in (_FORMAT_2_COMMAND, RUN_FILE, HISTORY_FILE)]
        events = [*self.events.glob("events.out.tfevents.*"), *map(self.events.joinpath, PROJECTOR_FILES)]
        return records + self._checkpoints() + events

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other trainers out. The system drops the lock when its process dies."""
        lock = FileLock(self.out / _LOCK_FILE, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise UserError(
                f"Another trainer is using {self.out}. Stop it, or choose another --out."
            ) from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}. Choose another --out.") from None
        try:
            self._delete_drafts()
            yield
        finally:
            lock.release()

    def _delete_drafts(self) -> None:
        """Delete what a killed run was writing."""
        names = RUN_FILE, HISTORY_FILE, *_MODEL_FILES, *SYNTHETIC_FILES, *PROJECTOR_FILES
        for name in (*names, "checkpoint-*.safetensors", "events.out.tfevents.*"):
            for folder in (self.path, self.events):
                _delete(folder.glob(f".{name}.[0-9]*{DRAFT_SUFFIX}"))

    def refuse_to_overwrite(self, launch: LaunchConfig, stages: bool) -> None:
        if launch.overwrite or launch.dry_run or (launch.resume and self.can_resume):
            return
        if found := self.run_files(stages) or self.replacement.run_files(True):
            what = "a model" if found[0].name == WEIGHTS_FILE else found[0].relative_to(self.path)
            resume = "go on with --resume, " if self.to_resume.can_resume else ""
            raise UserError(
                f"{self.path} already holds {what}. "
                f"Choose another --out, {resume}or replace it with --overwrite."
            )

    def claim(self, launch: LaunchConfig, stages: bool) -> None:
        """Make the folder ready for a new run's files. The caller holds its lock."""
        self.refuse_to_overwrite(launch, stages)
        if launch.overwrite:  # this is a replacement, and may hold one that was never finished
            _delete([self.path / RUN_FILE])  # first, so half a run is never resumed
            shutil.rmtree(self.path)
            self.path.mkdir()

    def take_over(self) -> None:
        """Move a finished replacement into its place. A move that is cut short can be repeated.

        The old model is whole until READY_FILE appears. The new one is then loaded from here, until its
        weights go, as the last of its files.
        """
        old = RunFolder(self.out)
        if not (self.path / READY_FILE).exists():
            _delete(old._training_files())
            if self.first_stage.can_resume:
                _delete(old.first_stage.run_files(False))
            old._delete_drafts()
            (self.path / READY_FILE).touch()
        last = [self.path / name for name in (*_MODEL_FILES, READY_FILE)]
        for path in [path for path in self.path.rglob("*") if path.is_file() and path not in last]:
            moved = self.out / path.relative_to(self.path)
            moved.parent.mkdir(parents=True, exist_ok=True)
            patiently(path.replace, moved)
        old.save_record(*old.load_record())  # with the new places of the files that moved
        if (self.path / WEIGHTS_FILE).exists():
            for name in _MODEL_FILES[:-1]:
                with replacing(self.out / name) as file:
                    file.write((self.path / name).read_bytes())
            patiently((self.path / WEIGHTS_FILE).replace, self.out / WEIGHTS_FILE)
        _delete(last)
        shutil.rmtree(self.path, ignore_errors=True)

    def finish_take_over(self) -> None:
        """Repeat a move that was cut short."""
        if (self.replacement.path / READY_FILE).exists():
            with RunFolder(self.out).locked():
                if (self.replacement.path / READY_FILE).exists():  # its own trainer may just have ended it
                    self.replacement.take_over()

    def save_record(self, options: Options, data: dict[str, Any]) -> None:
        """Write the record with absolute paths, so that the run resumes from any working folder."""
        paths = {
            name: [os.path.realpath(given) if Path(given).exists() else given for given in options[name]]
            for name in CORPUS_LISTS
            if name in options
        }
        if "lenders" not in data and self.can_resume:  # only the first record names the parent
            before = self.load_record()[1]
            data = data | {"parent": before.get("lenders", {}).get("init_from", before.get("parent"))}
        record = {"options": options | paths, "data": data, "folder": str(self.path.resolve())}
        write_json(self.path / RUN_FILE, record)

    def load_record(self) -> tuple[Options, dict[str, Any]]:
        """The run's options, and what it knows of its data."""
        try:
            record = json.loads(self._record.read_bytes())
            options = normalised(record["options"])
            for name in options.keys() & set(CORPUS_LISTS):
                options[name] = tuple(self._found(given, record["folder"]) for given in options[name])
            return options, dict(record["data"])
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            raise damaged(self._record) from None

    def _found(self, given: str, old_folder: str) -> str:
        """Where a recorded file is now. One that is gone may have moved along with the run."""
        path = Path(given)
        if path.exists() or not path.is_absolute() or path.drive != Path(old_folder).drive:
            return given
        moved = (self.path / os.path.relpath(given, old_folder)).resolve()
        return str(moved) if moved.exists() else given

    def is_finished(self) -> bool:
        return self.holds_run and bool(self.load_checkpoint()[1].get("finished"))

    def has_whole_weights(self) -> bool:
        try:
            return bool(read_tensors(self.path / WEIGHTS_FILE))
        except UserError:
            return False

    def save_checkpoint(self, step: int, checkpoint: Checkpoint) -> None:
        """Write a checkpoint. The one before is kept, in case this one is ever damaged."""
        write_tensors(self.path / f"checkpoint-{step}.safetensors", *checkpoint)
        for old in [path for path in self._checkpoints() if _step_of(path) < step][1:]:
            with suppress(PermissionError):  # a reader holds it, so the next save tries again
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


def _delete(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError):
            patiently(Path.unlink, path)


def _step_of(checkpoint: Path) -> int:
    step = checkpoint.stem.removeprefix("checkpoint-")
    return int(step) if step.isdecimal() else -1
