"""What a user asked for: a preset, a config file and flags, and the folder that they point to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from seq2seq.errors import require
from seq2seq.files import user_path
from seq2seq.model.custom import Classes, import_classes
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
from seq2seq.training.distributed import on_main
from seq2seq.training.run_dir import RunFolder

_PACKAGE = Path(__file__).resolve().parents[1]
_IN_WHEEL = _PACKAGE / "starter_data"
_DATA = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / "data"
_NARROW = "The starter corpus is model-written and narrow: it shows the tool working, not what it can reach."


class Preset(NamedTuple):
    """A corpus that trains by name, with the options that suit it."""

    corpus: Options
    options: Options
    note: str = ""


def _shipped(folder: str, **files: str) -> Options:
    return {option: (str(_DATA / folder / name),) for option, name in files.items()}


PRESETS = {
    "starter": Preset(
        _shipped(
            "starter", source="train.en", target="train.ur", valid_source="valid.en", valid_target="valid.ur"
        ),
        {"steps": 1000, "batch_tokens": 1000, "hidden_size": 192, "embedding_size": 192},
        _NARROW,
    ),
    "starter-lm": Preset(
        _shipped("starter-lm", text="train.txt", valid_text="valid.txt"),
        {"steps": 400, "batch_tokens": 1000, "hidden_size": 256},
        _NARROW,
    ),
    "en-ur": Preset({"dataset": ("Helsinki-NLP/opus-100:en-ur",)}, {}),
    "news": Preset({"dataset": ("fancyzhx/ag_news",)}, {}),
}


@dataclass(frozen=True)
class Arguments:
    given: Options
    """The options that the user set, a named preset's corpus among them."""
    preset: Preset
    launch: LaunchConfig
    folder: RunFolder
    classes: Classes
    """The user's own cell and attention. `given` holds only their names."""
    class_files: dict[str, str]
    """The same, as FILE.py:CLASS for a command."""

    @property
    def resumes(self) -> bool:
        """Whether there is a run to go on with. One that was killed before it saved anything starts again."""
        return self.launch.resume and self.folder.holds_run


def parse_arguments(preset_name: str | None, options: Mapping[str, Any]) -> Arguments:
    flags = tidied(options)
    typed = layered(read_config_file(str(flags["config"])) if "config" in flags else {}, flags)
    given, classes = import_classes(typed)
    class_files = {name: typed[name] if isinstance(typed[name], str) else given[name] for name in classes}
    launch = LaunchConfig(**own_options(LaunchConfig, given))
    require(
        not (preset_name and given.keys() & set(TRAINING_LISTS)),
        f"{preset_name!r} was read as a preset, and a corpus is given too. Give one or the other.",
    )
    require(
        not preset_name or preset_name in PRESETS,
        f"There is no preset {preset_name!r}. Choose from {', '.join(PRESETS)}, "
        "or name your own files with --source and --target, --pairs or --text.",
    )
    name = preset_name or _corpus_name(given)
    folder = on_main(_choose_folder, launch, name, "monolingual" in given)
    if folder.path == folder.out:  # there is nothing to replace, and what appears meanwhile is not ours
        launch = replace(launch, overwrite=False)
    if not (name or given.keys() & set(CORPUS_LISTS) or on_main(lambda: launch.resume and folder.can_resume)):
        require(
            not launch.resume,
            f"There is no run to resume in {launch.out or folder.path.parent}. "
            "Check --out, or repeat the whole command that began the run, with --resume.",
        )
        require(not launch.init_from, "--init-from needs a corpus to train on. Name one, or a preset.")
        preset_name = "starter"
    on_main(folder.refuse_to_overwrite, launch, bool(given.get("monolingual")))
    preset = PRESETS[preset_name] if preset_name else Preset({}, {})
    return Arguments(preset.corpus | given, preset, launch, folder, classes, class_files)


def _choose_folder(launch: LaunchConfig, name: str | None, stages: bool) -> RunFolder:
    folder = RunFolder(user_path(launch.out)) if launch.out else None
    folder = folder or (launch.resume and RunFolder.newest(name)) or RunFolder.unused(name or "starter")
    if not launch.dry_run:
        folder.finish_take_over()
    if launch.overwrite and (folder.in_the_way(stages) or folder.to_resume.can_resume):
        return folder.replacement
    return folder.to_resume if launch.resume else folder


def _corpus_name(options: Options) -> str | None:
    """A name for the run's folder, such as en-ur for data/en-ur/train.en."""
    for option in TRAINING_LISTS:
        for given in options.get(option, ()):
            path = Path(str(given).replace(":", "-")).absolute()
            stem = path.name.split(".")[0]
            return (path.parent.name if stem in ("train", "") else stem) or "run"
    return None
