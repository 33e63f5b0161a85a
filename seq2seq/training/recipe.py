"""The defaults that follow from the corpus and the machine. They are resolved once, and saved."""

from dataclasses import replace

import numpy as np
import torch

from seq2seq.data.examples import Examples
from seq2seq.errors import flag, require
from seq2seq.inference.card import Card
from seq2seq.kernels import hardware
from seq2seq.model.config import LANGUAGE_MODEL_ONLY, TRANSLATOR_ONLY, ModelConfig
from seq2seq.training.config import Options, RunConfig

_CPU_BATCH = 2000
_GPU_BATCH_PER_GIGABYTE = 400
_SHORTEST_PART = 32


def resolved(config: RunConfig, examples: Examples, device: torch.device) -> RunConfig:
    translates, training = examples.source is not None, config.training
    kind = "translator" if translates else "language model"
    for name in LANGUAGE_MODEL_ONLY if translates else TRANSLATOR_ONLY:
        value = getattr(config.model, name)
        require(
            value == getattr(ModelConfig, name),
            f"{flag(f'no_{name}' if value is False else name)} has no meaning for a {kind}. Leave it out.",
        )
    tokens = len(examples.target.ids) + len(examples)
    batch_tokens = training.batch_tokens or _batch_tokens(tokens, device)
    by_default: Options = {
        "batch_tokens": batch_tokens,
        "label_smoothing": 0.1 if translates else 0.0,
        "validate_every": min(1000, max(100, round(tokens // (batch_tokens * training.accumulate), -2))),
    }
    unset = {name: value for name, value in by_default.items() if getattr(training, name) is None}
    unset["precision"] = hardware.training_precision(training.precision, device)
    return replace(
        config,
        model=config.model.sized(translates),
        training=replace(training, **unset),
    )


def _batch_tokens(corpus_tokens: int, device: torch.device) -> int:
    """Large enough to keep the device busy, and small enough for an epoch to have many updates."""
    if device.type != "cuda":
        return min(_CPU_BATCH, max(200, corpus_tokens // 50))
    gigabytes = torch.cuda.get_device_properties(device).total_memory // 2**30
    return min(_GPU_BATCH_PER_GIGABYTE * max(4, gigabytes), max(200, corpus_tokens // 150))


def card_for(model: ModelConfig, examples: Examples, note: str, both_directions: bool = False) -> Card:
    if examples.source is None:
        return Card("language model", model, note=note)
    ratio = (len(examples.target.ids) + len(examples)) / (len(examples.source.ids) + len(examples))
    source, target = (
        max(_SHORTEST_PART, int(np.quantile(side.lengths, 0.998)))
        for side in (examples.source, examples.target)
    )
    return Card(
        "translator", model, ratio, source, note, both_directions, target, 1.0 if both_directions else None
    )
