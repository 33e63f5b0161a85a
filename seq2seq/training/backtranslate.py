"""Back-translation (Sennrich et al. 2016, Caswell et al. 2019): what each of its three stages is given.

1. A two-way model is trained on the real pairs, as an ordinary run in a folder inside this one.
2. It translates the monolingual text into the source language.
3. The final run starts from it, so that no training is lost, and adds the synthetic pairs.
"""

import os
from collections.abc import Iterable
from dataclasses import fields, replace
from itertools import islice
from pathlib import Path

from tqdm.auto import tqdm

from seq2seq.checkpoint import damaged
from seq2seq.data.dataset import in_batches
from seq2seq.data.lines import read_lines
from seq2seq.errors import require, say
from seq2seq.files import replacing, user_path
from seq2seq.inference.loading import load
from seq2seq.inference.translator import Translator
from seq2seq.training.arguments import Arguments, Preset
from seq2seq.training.config import BUDGETS, LaunchConfig, Options, TrainingConfig, layered
from seq2seq.training.distributed import world_size
from seq2seq.training.interruptions import CLOCK
from seq2seq.training.run_dir import PLAN_FILE, RunFolder

_FIRST_SHARE, _TRANSLATING_SHARE = 0.4, 0.15  # of the budget
_BATCH_CHARACTERS = 50_000


def has_stages(arguments: Arguments) -> bool:
    return bool(arguments.given.get("monolingual")) or (
        arguments.launch.resume and arguments.folder.holds_plan
    )


def whole_command(arguments: Arguments) -> Arguments:
    """The arguments of all three stages: those that were saved at the start, under those given now."""
    folder, launch = arguments.folder, arguments.launch
    require(
        world_size() == 1,
        "--monolingual runs in one process. Give the pairs that it makes to a run of several, "
        "with --synthetic-source and --synthetic-target.",
    )
    given = _without(arguments.given, *(option.name for option in fields(LaunchConfig)))
    if not (launch.resume and folder.holds_plan):
        require(
            not arguments.resumes,
            f"The run in {folder.path} began without --monolingual. Start a new run to add it.",
        )
        return replace(arguments, given=given)
    saved, plan = folder.load_record(PLAN_FILE)
    names: tuple[str, ...] = saved.get("monolingual", ())
    require(
        tuple(map(os.path.realpath, given.get("monolingual") or names)) == names,
        f"The run in {folder.path} began with --monolingual {' '.join(names)}. "
        "Leave that option out, or start a new run.",
    )
    if folder.holds_run:  # stage 3 has a record of its own, and keeps what it made of these options
        same_minutes = given.get("minutes") == saved.get("minutes") and not folder.is_finished()
        derived = ["vocabulary_size", "synthetic_source", "synthetic_target", *["minutes"] * same_minutes]
        return replace(arguments, given=_without(given, *derived))
    try:
        preset = Preset({}, plan["preset_options"], plan["note"])
        launch = LaunchConfig(resume=True, dry_run=launch.dry_run, **plan["lenders"])
    except (LookupError, TypeError):
        raise damaged(folder.path / PLAN_FILE) from None
    return replace(arguments, given=layered(saved, given), preset=preset, launch=launch)


def save_command(command: Arguments) -> None:
    """Let --resume find the options before stage 3 has saved its own."""
    reused = {name: getattr(command.launch, name) for name in ("init_from", "tokenizer_from")}
    reused = {name: os.path.realpath(user_path(path)) for name, path in reused.items() if path}
    plan = {"preset_options": command.preset.options, "note": command.preset.note, "lenders": reused}
    command.folder.save_record(command.given, plan, PLAN_FILE)


def first_stage(command: Arguments, training: TrainingConfig) -> Arguments:
    """Steps and epochs count the final run's, as its log does. Minutes count the whole command's."""
    ratio = _FIRST_SHARE / (1 - _FIRST_SHARE)
    budget: Options = {
        "minutes": training.minutes and training.minutes * _FIRST_SHARE,
        "epochs": training.epochs and training.epochs * ratio / 2,  # its epochs hold each pair twice
        "steps": training.steps and max(1, round(training.steps * ratio)),
    }
    given = layered(command.given, {name: budget[name] for name in BUDGETS if budget[name]})
    given |= {"both_directions": True, "monolingual": (), "synthetic_source": (), "synthetic_target": ()}
    launch = replace(command.launch, overwrite=False)
    return replace(command, given=given, launch=launch, folder=command.folder.first_stage)


def final_stage(command: Arguments) -> Arguments:
    """Its minutes count from the start of stage 2."""
    given: Options = _without(command.given, "vocabulary_size") | {"both_directions": False}
    for name, path in zip(("synthetic_source", "synthetic_target"), command.folder.synthetic, strict=True):
        given[name] = (*given.get(name, ()), str(path))
    if "minutes" in given:
        given["minutes"] *= 1 - _FIRST_SHARE
    return replace(command, given=given, launch=LaunchConfig(resume=True, init_from=command.launch.init_from))


def is_translated(folder: RunFolder) -> bool:
    sources, targets = folder.synthetic
    return sources.exists() and _line_count(sources) == _line_count(targets)


def translate(command: Arguments, training: TrainingConfig) -> None:
    """Write a source for each synthetic target. The targets that the budget leaves no time for are let go."""
    deadline = training.minutes and CLOCK.now() + 60 * training.minutes * _TRANSLATING_SHARE
    runtime: Options = {"device": training.device, "threads": training.threads, **command.classes}
    model = load(command.folder.first_stage.path, **runtime)
    assert isinstance(model, Translator)
    sources, targets = command.folder.synthetic
    done, total = 0, _line_count(targets)
    with replacing(sources) as file, tqdm(desc="Back-translating", total=total, unit=" sentences") as bar:
        for batch in in_batches(read_lines(targets), _BATCH_CHARACTERS):
            # Sampled sources help only where the reverse model is strong (Edunov et al. 2018).
            texts = model.directions[1].translate(batch, strategy="greedy")
            file.writelines(f"{text}\n".encode() for text in texts)
            done += len(batch)
            bar.update(len(batch))
            if deadline and CLOCK.now() > deadline:
                break
    if done < total:
        say(f"The budget left time to back-translate {done:,} of the {total:,} sentences.")
        write_lines(targets, list(islice(read_lines(targets), done)))


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with replacing(path) as file:
        file.writelines(f"{line}\n".encode() for line in lines)


def _line_count(path: Path) -> int:
    with path.open("rb") as file:
        return sum(line.endswith(b"\n") for line in file)


def _without(options: Options, *names: str) -> Options:
    return {name: value for name, value in options.items() if name not in names}
