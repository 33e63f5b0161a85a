"""A training run from start to finish, as the command and the Python API both make it."""

import os
import shlex
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from seq2seq.errors import UserError, say
from seq2seq.inference.language_model import LanguageModel
from seq2seq.inference.loading import load
from seq2seq.inference.translator import Translator
from seq2seq.training.back_translation import BackTranslation
from seq2seq.training.config import Options
from seq2seq.training.folder import RunFolder
from seq2seq.training.intent import Intent
from seq2seq.training.interruptions import CLOCK, pass_on
from seq2seq.training.loop import Trainer
from seq2seq.training.monitor import describe
from seq2seq.training.setup import Setup
from seq2seq.training.team import Team

_quoted = subprocess.list2cmdline if os.name == "nt" else shlex.join


def train(preset: str | None = None, **options: Any) -> Translator | LanguageModel | None:
    """Do what the train command does, and return the best model (None after a dry run).

    The options are the command's flags, as in `train(source="a.en", target="a.ur", minutes=5)`.
    """
    with CLOCK.watching():
        folder = run_training(preset, options, CLOCK.now())
    device, threads = options.get("device") or "auto", options.get("threads")
    return load(folder, device=device, threads=threads) if folder else None


def run_training(preset: str | None, options: Options, started: float) -> Path | None:
    """`started` is when the command began. Returns the run's folder, if this process wrote it."""
    with Team.assembled() as team:
        intent = team.by_leader(lambda: Intent.of(preset, options))
        folder = intent.folder
        if team.by_leader(lambda: BackTranslation.is_wanted(intent)):
            final = BackTranslation(intent, team, started).final_run(partial(_train, folder))
            if not final:
                return None
            setup, started = final
        else:
            setup = Setup(intent, team)
        if team.leads:
            say(f"{setup.corpus.report}\n{intent.preset.note}".strip())
        if intent.launch.dry_run:
            return None
        trainer = _train(folder, setup, started)
        if team.leads:
            _conclude(trainer)
    return folder.out if team.leads else None


def _train(folder: RunFolder, setup: Setup, started: float) -> Trainer:
    """Train to the end, or save and pass on a signal. `folder` holds all of the run's stages."""
    with ExitStack() as stack:
        trainer = setup.trainer(stack, started)
        if setup.team.leads:
            _introduce(trainer)
        try:
            stopped_by = 0 if trainer.progress.finished else trainer.run()
        except torch.OutOfMemoryError:
            raise UserError(
                "The device ran out of memory. Start again with --overwrite, fewer --batch-tokens "
                "and, for the same update, more --accumulate."
            ) from None
        if trainer.progress.finished and setup.folder.path != setup.folder.out:
            setup.team.by_leader(setup.folder.take_over)
        if stopped_by and setup.team.leads:
            with suppress(OSError):  # the terminal may be gone
                _explain_stop(trainer, folder)
    if stopped_by:
        pass_on(stopped_by)
    return trainer


def _introduce(trainer: Trainer) -> None:
    info, progress, folder = trainer.validator.model.info, trainer.progress, trainer.folder.path
    if progress.finished:
        say(
            f"The run in {folder} is finished. To extend it, give a larger --steps or --epochs, or --minutes."
        )
        return
    doing = f"Resuming at step {progress.step:,}" if progress.step else "Training"
    weights = sum(parameter.numel() for parameter in trainer.learner.network.parameters())
    say(
        f"{doing}: {info.model.cell.upper()} "
        f"{info.kind}, {weights / 1e6:.1f}M weights, {trainer.config.precision} on {trainer.learner.device}, "
        f"in {folder}"
    )


def _explain_stop(trainer: Trainer, folder: RunFolder) -> None:
    command = _command("train", "--resume", "--out", str(folder.out))
    if trainer.team.size > 1:
        command = "the same torchrun command, and --resume"
    say(f"Saved at step {trainer.progress.step:,}. Go on with: {command}")
    if folder.path != folder.out and folder.can_resume:
        say(f"{folder.out} keeps its old model until this run ends. Until then the run is in {folder.path}.")


def _conclude(trainer: Trainer) -> None:
    progress, folder = trainer.progress, str(trainer.folder.out)
    if progress.plateau_step:
        say(f"Validation stopped improving by step {progress.plateau_step:,}. --patience 0 would go on.")
    if progress.parent_is_best:
        say("No validation beat the model that this run started from, so that model's weights are kept.")
    print(f"Best in validation: {describe(progress.best)}", *progress.samples, sep="\n")
    if trainer.validator.sources:
        command = _command("translate", "--model", folder, trainer.validator.sources[0])
    else:
        command = _command("generate", "--model", folder)
    print(f"Next: {command}\n      tensorboard --logdir {_quoted([folder])}")


def _command(name: str, *arguments: str) -> str:
    """As the user would type it: by script if this run began that way."""
    script = Path(sys.argv[0]).parent / f"{name}.py"
    by_script = Path(sys.argv[0]).name == "train.py" and script.exists()
    return _quoted([*(["python", str(script)] if by_script else ["seq2seq", name]), *arguments])
