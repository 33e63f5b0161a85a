"""What may change when a run is resumed, and what a new budget does to it."""

from dataclasses import fields
from typing import Any

from seq2seq.data.config import VocabularyConfig
from seq2seq.data.dataset import PreparedCorpus
from seq2seq.errors import flag, require
from seq2seq.model.config import ModelConfig
from seq2seq.training.config import Options, TrainingConfig
from seq2seq.training.schedule import Progress, Schedule

FIXED_OPTIONS = [
    *(option.name for config in (ModelConfig, VocabularyConfig) for option in fields(config)),
    *("seed", "batch_tokens", "accumulate", "optimizer", "both_directions"),
]
"""The weights, the optimiser's state or the order of the batches depend on these."""


def refuse_changed_options(given: Options, saved: Options, names: list[str], whose: str) -> None:
    changed = [name for name in names if name in given and given[name] != saved.get(name)]
    changes = [f"{flag(name)} is {given[name]} but was {saved.get(name, 'unset')}" for name in changed]
    require(not changes, f"{whose}: {'; '.join(changes)}. Leave that out, or start a new run.")


def describe_data(corpus: PreparedCorpus, processes: int) -> dict[str, Any]:
    facts: dict[str, Any] = {"fingerprint": corpus.fingerprint, "processes": processes}
    for name, examples in (("training", corpus.train), ("validation", corpus.valid)):
        facts[f"{name} examples"] = len(examples)
        for side, sequences in vars(examples).items():
            facts[f"{name} {side} tokens"] = 0 if sequences is None else len(sequences.ids)
    return facts


def refuse_changed_data(now: dict[str, Any], saved: dict[str, Any], folder: str) -> None:
    require(
        now["processes"] == saved.get("processes"),
        f"{folder} was trained by {saved.get('processes')} process(es), not {now['processes']}. "
        f"Use as many, or start a new run with --init-from {folder}.",
    )
    counts = [name for name in now if name != "fingerprint" and now[name] != saved.get(name)]
    changes = "; ".join(f"{name}: {saved.get(name)} then, {now[name]} now" for name in counts)
    require(
        now["fingerprint"] == saved.get("fingerprint"),
        f"The corpus has changed since {folder} began ({changes or 'same size, but other words or order'}). "
        f"Restore it, or go on from these weights in a new run with --init-from {folder}.",
    )


def apply_budget(progress: Progress, config: TrainingConfig, epoch_tokens: int, timed: bool) -> None:
    """Steps and epochs count from the run's start, and minutes (`timed`, if typed now) from this command's.

    The same budget again, as when a command is repeated with --resume, only finishes an unfinished run.
    """
    if config.budget != progress.budget or (progress.finished and timed):
        progress.budget = config.budget
        progress.deadline = progress.seconds + 60 * config.minutes if config.minutes else None
        progress.forget_plateau()
        require(
            config.minutes or Schedule(config, epoch_tokens).spent(progress) < 1,
            f"This run has had {progress.step:,} steps, or {progress.tokens / epoch_tokens:.1f} epochs. "
            "--steps and --epochs count from its start, so give a larger number.",
        )
