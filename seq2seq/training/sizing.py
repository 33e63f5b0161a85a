"""How large a model the corpus can fill and the budget can train."""

from typing import NamedTuple

import torch

from seq2seq.training.config import Options, TrainingConfig

# What the smallest model trains on in a minute. These are fixed, so that a command always gives one shape.
_TOKENS_A_MINUTE = {"cpu": 1_000_000, "cuda": 20_000_000}
_MINUTES_WITHOUT_A_BUDGET, _EPOCHS_WITHOUT_A_BUDGET = 60, 20
_SIZES = (
    *("embedding_size", "hidden_size", "encoder_size", "feedforward_size"),
    *("encoder_layers", "decoder_layers", "plain"),
)


class Shape(NamedTuple):
    corpus_tokens: int
    budget_tokens: int
    """The least of each that it takes."""
    translator: Options
    language_model: Options


_LARGEST_FIRST = (
    Shape(
        5_000_000,
        300_000_000,
        {"encoder_layers": 2, "decoder_layers": 2, "hidden_size": 512, "feedforward_size": 1024},
        {"embedding_size": 512, "hidden_size": 1024},
    ),
    Shape(
        500_000,
        25_000_000,
        {"encoder_layers": 2, "decoder_layers": 2},
        {"embedding_size": 384, "hidden_size": 768},
    ),
)


def larger_shape(
    options: Options, training: TrainingConfig, corpus_tokens: int, translates: bool, device: torch.device
) -> Options:
    """The sizes that differ from the smallest model's. Whoever sets one size keeps the rest as they are."""
    if options.keys() & set(_SIZES):
        return {}
    budget_tokens = _budget_tokens(training, corpus_tokens, device)
    for shape in _LARGEST_FIRST:
        if corpus_tokens >= shape.corpus_tokens and budget_tokens >= shape.budget_tokens:
            return shape.translator if translates else shape.language_model
    return {}


def _budget_tokens(training: TrainingConfig, corpus_tokens: int, device: torch.device) -> float:
    speed = _TOKENS_A_MINUTE.get(device.type, _TOKENS_A_MINUTE["cpu"])
    if training.minutes:
        return training.minutes * speed
    if training.epochs:
        return training.epochs * corpus_tokens
    if training.steps:
        return training.steps * (training.batch_tokens or 1) * training.accumulate
    return min(_MINUTES_WITHOUT_A_BUDGET * speed, _EPOCHS_WITHOUT_A_BUDGET * corpus_tokens)
