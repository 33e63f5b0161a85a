"""What a user asked for: a preset, a config file and flags, and the folder that they point to."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seq2seq.errors import require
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
        goes_on = self.launch.resume and self.folder.can_resume
        require(
            not self.folder.holds_model or goes_on or self.launch.overwrite or self.launch.dry_run,
            f"{self.folder.path} already holds a model. Choose another --out, "
            f"{'go on with --resume, ' if self.folder.can_resume else ''}or replace it with --overwrite.",
        )


def _corpus_name(options: Options) -> str | None:
    """A name for the run's folder, such as en-ur for data/en-ur/train.en."""
    for option in TRAINING_LISTS:
        for given in options.get(option, ()):
            path = Path(str(given).replace(":", "-")).absolute()
            stem = path.name.split(".")[0]
            return (path.parent.name if stem in ("train", "") else stem) or "run"
    return None
