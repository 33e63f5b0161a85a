"""What a user asked for: a preset, a config file and flags, and the folder that they point to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from seq2seq.checkpoint import WEIGHTS_FILE
from seq2seq.errors import UserError, require
from seq2seq.files import user_path
from seq2seq.options import own_options
from seq2seq.training.config import (
    CORPUS_LISTS,
    TRAINING_LISTS,
    LaunchConfig,
    Options,
    layered,
    read_config_file,
    tidied,
)
from seq2seq.training.folder import RunFolder
from seq2seq.training.presets import Preset, preset_named


@dataclass(frozen=True)
class Intent:
    given: Options
    """The options that the user set, a named preset's corpus among them."""
    preset: Preset
    launch: LaunchConfig
    folder: RunFolder

    @staticmethod
    def of(preset_name: str | None, options: Mapping[str, Any]) -> "Intent":
        flags = tidied(options)
        given = layered(read_config_file(str(flags["config"])) if "config" in flags else {}, flags)
        launch = LaunchConfig(**own_options(LaunchConfig, given))
        require(
            not (preset_name and given.keys() & set(TRAINING_LISTS)),
            f"{preset_name!r} was read as a preset, and a corpus is given too. Give one or the other.",
        )
        name = preset_name or _corpus_name(given)
        folder = RunFolder(user_path(launch.out)) if launch.out else None
        folder = folder or (launch.resume and RunFolder.newest(name)) or RunFolder.unused(name or "starter")
        if not launch.dry_run:
            folder.finish_take_over()
        if launch.resume:
            folder = folder.to_resume
        elif launch.overwrite and (folder.in_the_way("monolingual" in given) or folder.to_resume.can_resume):
            folder = folder.replacement
        else:  # there is nothing to replace, and what appears meanwhile is not ours to replace
            launch = replace(launch, overwrite=False)
        if not (name or given.keys() & set(CORPUS_LISTS) or (launch.resume and folder.can_resume)):
            require(
                not launch.resume,
                f"There is no run to resume in {launch.out or folder.path.parent}. "
                "Check --out, or repeat the whole command that began the run, with --resume.",
            )
            require(not launch.init_from, "--init-from needs a corpus to train on. Name one, or a preset.")
            preset_name = "starter"
        preset = preset_named(preset_name) if preset_name else Preset({}, {})
        intent = Intent(preset.corpus | given, preset, launch, folder)

        intent.refuse_to_overwrite()
        return intent

    @property
    def resumes(self) -> bool:
        """A run that was killed before it saved anything starts again."""
        return self.launch.resume and self.folder.holds_run

    def refuse_to_overwrite(self) -> None:
        folder, launch = self.folder, self.launch
        if (
            launch.overwrite
            or launch.dry_run
            or (launch.resume and (folder.can_resume or folder.is_starting))
        ):
            return
        found = folder.in_the_way(bool(self.given.get("monolingual"))) or folder.replacement.in_the_way(True)
        if found:
            what = "a model" if found[0].name == WEIGHTS_FILE else found[0].relative_to(folder.path)
            resume = "go on with --resume, " if folder.to_resume.can_resume or folder.is_starting else ""
            raise UserError(
                f"{folder.path} already holds {what}. "
                f"Choose another --out, {resume}or replace it with --overwrite."
            )

    def claim_folder(self) -> None:
        """Make the folder ready for a new run's files. The caller holds its lock."""
        self.refuse_to_overwrite()
        if self.launch.overwrite:
            self.folder.discard()
        self.folder.begin()


def _corpus_name(options: Options) -> str | None:
    """A name for the run's folder, such as en-ur for data/en-ur/train.en."""
    for option in TRAINING_LISTS:
        for given in options.get(option, ()):
            path = Path(str(given).replace(":", "-")).absolute()
            stem = path.name.split(".")[0]
            return (path.parent.name if stem in ("train", "") else stem) or "run"
    return None
