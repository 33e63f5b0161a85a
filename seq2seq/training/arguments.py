"""What a user asked for: a preset, a config file, flags and data held in Python, and the run's folder."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from seq2seq.checkpoint import damaged
from seq2seq.data.config import CorpusConfig
from seq2seq.data.dataset import cache_entry
from seq2seq.data.readers import open_file
from seq2seq.data.tables import flatten
from seq2seq.errors import UserError, require
from seq2seq.files import replacing, user_path
from seq2seq.model.custom import Classes, import_classes
from seq2seq.options import own_options
from seq2seq.training.config import (
    CORPUS_LISTS,
    TRAINING_LISTS,
    LaunchConfig,
    Options,
    merged,
    normalised,
    read_config_file,
    without,
)
from seq2seq.training.distributed import elect_main, on_main
from seq2seq.training.run_dir import RUN_FILE, RunFolder

_PACKAGE = Path(__file__).resolve().parents[1]
_IN_WHEEL = _PACKAGE / "starter_data"
_DATA = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / "data"
_NARROW = "The starter corpus is model-written and narrow: it shows the tool working, not what it can reach."
_TAKES = "takes a list of (source, target) pairs or of strings, a pandas DataFrame or a datasets.Dataset"


class Preset(NamedTuple):
    """A corpus that trains by name, with the options that suit it."""

    corpus: Options
    options: Options
    note: str = ""
    downloads: str = ""
    """Said before anything is fetched."""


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
    "en-ur": Preset(
        {
            "dataset": tuple(
                f"sentence-transformers/parallel-sentences-{name}:en-ur"
                for name in ("ccmatrix", "talks", "opensubtitles")
            )
        },
        {"minutes": 30},
        downloads="The en-ur preset comes from the Hugging Face Hub: TED talks (2 MB), OpenSubtitles (2 MB), "
        "and as much of CCMatrix (3 files, 643 MB in all) as the budget can use.",
    ),
    "news": Preset(
        {"dataset": ("abisee/cnn_dailymail:3.0.0",)},
        {"minutes": 30, "text_column": "article"},
        downloads="The news preset comes from the Hugging Face Hub: "
        "as much of CNN/Daily Mail (840 MB in all) as the budget can use.",
    ),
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

    def save(self) -> None:
        """Record the command, so that --resume can repeat it until training has begun."""
        reused = {name: getattr(self.launch, name) for name in ("init_from", "tokenizer_from")}
        reused = {name: os.path.realpath(user_path(path)) for name, path in reused.items() if path}
        rest = {"preset_options": self.preset.options, "note": self.preset.note, "lenders": reused}
        self.folder.save_record(self.given, rest)  # the keys are those of format 2


def parse_arguments(preset_name: str | None, options: Mapping[str, Any]) -> Arguments:
    flags = normalised(options)
    typed = merged(read_config_file(str(flags["config"])) if "config" in flags else {}, flags)
    given, classes = import_classes(_with_weights_sorted(typed))
    class_files = {name: typed[name] if isinstance(typed[name], str) else given[name] for name in classes}
    launch = LaunchConfig(**own_options(LaunchConfig, given))
    given = without(given, *vars(launch))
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
    elect_main(RunFolder.last_written(launch, name))  # the machines need share no folder
    folder = on_main(_choose_folder, launch, name, "monolingual" in given)
    if folder.path == folder.out:  # there is nothing to replace, and what appears meanwhile is not ours
        launch = replace(launch, overwrite=False)
    has_record = on_main(lambda: launch.resume and folder.can_resume)
    if not (name or given.keys() & set(CORPUS_LISTS) or has_record):
        require(
            not launch.resume,
            f"There is no run to resume in {launch.out or folder.path.parent}. "
            "Check --out, or repeat the whole command that began the run, with --resume.",
        )
        require(not launch.init_from, "--init-from needs a corpus to train on. Name one, or a preset.")
        preset_name = "starter"
    on_main(folder.refuse_to_overwrite, launch, bool(given.get("monolingual")))
    preset = PRESETS[preset_name] if preset_name else Preset({}, {})
    arguments = Arguments(preset.corpus | given, preset, launch, folder, classes, class_files)
    return _resumed(arguments, *on_main(folder.load_record)) if has_record else arguments


def _with_weights_sorted(options: Options) -> Options:
    """Weights are given in the order in which the inputs were typed, and kept in the order of the options."""
    kinds = [name for name in options if name in TRAINING_LISTS and name != "target" for _ in options[name]]
    if len(options.get("weights", ())) != len(kinds) or not kinds:
        return options
    weighted = sorted(zip(kinds, options["weights"], strict=True), key=lambda w: TRAINING_LISTS.index(w[0]))
    return options | {"weights": tuple(weight for _, weight in weighted)}


def _resumed(arguments: Arguments, saved: Options, data: dict[str, Any]) -> Arguments:
    """The arguments of a --resume, in the light of the run's record."""
    given, names = arguments.given, saved.get("monolingual", ())
    began = f"with --monolingual {' '.join(names)}" if names else "without --monolingual"
    require(
        tuple(map(os.path.realpath, given.get("monolingual") or names)) == names,
        f"The run in {arguments.folder.path} began {began}. Leave that option out, or start a new run.",
    )
    if "fingerprint" in data:  # the last stage of back-translation keeps what it made of these options
        derived = ("vocabulary_size", "synthetic_source", "synthetic_target") if names else ()
        if arguments.preset.downloads and saved.get("dataset"):  # the preset may have changed since
            return replace(arguments, given=without(given, *derived, "dataset"), preset=Preset({}, {}))
        return replace(arguments, given=without(given, *derived))
    try:
        preset = Preset({}, data["preset_options"], data["note"])
        launch = LaunchConfig(resume=True, dry_run=arguments.launch.dry_run, **data["lenders"])
    except (LookupError, TypeError):
        raise damaged(arguments.folder.path / RUN_FILE) from None
    return replace(arguments, given=merged(saved, given), preset=preset, launch=launch)


def _choose_folder(launch: LaunchConfig, name: str | None, stages: bool) -> RunFolder:
    folder = RunFolder(user_path(launch.out)) if launch.out else None
    folder = folder or (launch.resume and RunFolder.newest(name)) or RunFolder.unused(name or "starter")
    if not launch.dry_run:
        folder.finish_take_over()
    if launch.overwrite and (folder.run_files(stages) or folder.to_resume.can_resume):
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


def with_data_saved(keywords: Options) -> Options:
    """Save `data` and `valid_data` as files, so that the readers, the cache and resuming serve them too."""
    options = normalised(without(keywords, "data", "valid_data"))
    for option in CORPUS_LISTS:
        require(
            all(isinstance(name, str) for name in options.get(option, ())),
            f"{option} takes the names of files. Give a corpus that is in memory as data= or valid_data=.",
        )
    for keyword, prefix in (("data", ""), ("valid_data", "valid_")):
        if keywords.get(keyword) is not None:
            path = _save(_records(keywords[keyword], keyword), keyword)
            config = CorpusConfig(**own_options(CorpusConfig, options))
            wants_pairs = config.source_column or config.source_lang or config.monolingual
            counts = (2,) if wants_pairs else (1,) if config.text_column else (2, 1)
            option = prefix + ("pairs" if len(open_file(path, config, counts).languages) == 2 else "text")
            options[option] = (*options.get(option, ()), path)
    return options


def _save(records: Iterable[dict[str, str]], keyword: str) -> str:
    """Write JSON Lines to the cache, under the digest of the contents."""
    with tempfile.TemporaryFile() as draft:
        draft.writelines(json.dumps(record).encode() + b"\n" for record in records)
        require(draft.tell(), f"{keyword} is empty. A generator or a zip can be read only once.")
        draft.seek(0)
        with cache_entry(hashlib.file_digest(draft, "sha256").hexdigest()[:32]) as folder:
            folder.mkdir(exist_ok=True)
            path = folder.resolve() / f"{keyword}.jsonl"
            draft.seek(0)
            with replacing(path) as file:
                file.write("\ufeff".encode())  # so that --encoding, given for other files, does not apply
                shutil.copyfileobj(draft, file)
    return str(path)


def _records(data: Any, keyword: str) -> Iterator[dict[str, str]]:
    """Each example as named cells of text. No message shows a value, which might be the whole corpus."""
    refusal = f"{keyword} {_TAKES}, not a {type(data).__name__}."
    require(not isinstance(data, str | bytes | os.PathLike), f"{refusal} Name a file with pairs= or text=.")
    require(not isinstance(data, Mapping), f"{refusal} Give one split of it, or its items().")
    require(isinstance(data, Iterable), refusal)
    first_kind = None
    for index, item in enumerate(_items(data, keyword)):
        if isinstance(item, Mapping):
            kind, record = "a record", flatten(item)
        elif isinstance(item, tuple | list) and len(item) == 2 and all(map(_is_cell, item)):
            kind, record = "a pair", flatten({"source": item[0], "target": item[1]})
        elif _is_cell(item) and not isinstance(item, int):
            kind, record = "a string", flatten({"text": item})
        else:
            size = f" of {len(item):,}" if isinstance(item, tuple | list) else ""
            raise UserError(
                f"{keyword} {_TAKES}, but item {index:,} ({type(item).__name__}{size}) is neither a string "
                "nor two strings. For two lists, give zip(sources, targets)."
            )
        first_kind = first_kind or kind
        if kind != first_kind:
            raise UserError(
                f"Item {index:,} of {keyword} is {kind}, but item 0 is {first_kind}. Give one kind."
            )
        yield record


def _items(data: Any, keyword: str) -> Iterable[Any]:
    """The rows of a DataFrame, a Dataset or an array, known by their methods so that none is imported."""
    if hasattr(data, "with_format"):
        return data.with_format(None)
    if hasattr(data, "notna"):  # pandas has several marks for a missing value
        data = data.astype(object).where(data.notna(), None)
    if not hasattr(data, "itertuples"):
        return data.tolist() if hasattr(data, "tolist") else data
    names, rows = list(data.columns), data.itertuples(index=False, name=None)
    require(len(set(names)) == len(names), f"Two columns of {keyword} have the same name. Rename one.")
    if names in ([0], [0, 1]):  # as in a DataFrame that was made from a list
        return rows if len(names) == 2 else (text for (text,) in rows)
    return (dict(zip(names, row, strict=True)) for row in rows)


def _is_cell(value: object) -> bool:
    return value is None or isinstance(value, str | Real)
