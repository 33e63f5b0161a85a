"""The defaults that follow the corpus, the budget and the machine. They are resolved once, and saved."""

from dataclasses import replace

import numpy as np
import torch

from seq2seq.checkpoint import ModelInfo
from seq2seq.data.batching import Examples
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.errors import flag, require
from seq2seq.inference.spans import suits
from seq2seq.kernels.device import training_precision
from seq2seq.model.config import LANGUAGE_MODEL_ONLY, TRANSLATOR_ONLY, ModelConfig
from seq2seq.training.config import Options, RunConfig, TrainingConfig
from seq2seq.training.distributed import all_max, world_size

_CPU_BATCH = 2000
_GPU_BATCH_PER_GIGABYTE = 400
_SHORTEST_PART = 32
_RATES = {"whitened": 0.006, "adam": 0.004, "sgd": 1.0}
_MILLION = 1_000_000
# What the usual translator trains on in a minute. It is not timed, so that a command keeps its shape.
_TOKENS_A_MINUTE_ON_A_GPU, _TOKENS_A_MINUTE_ON_A_CORE = 20_000_000, 300_000
_BFLOAT16_GAIN, _MOST_USEFUL_CORES = 2, 4
_MINUTES_WITHOUT_A_BUDGET, _EPOCHS_WITHOUT_A_BUDGET = 60, 20
# A CPU trains on about so much text; a GPU could use more than there is time to prepare.
_CPU_MEGABYTES_A_MINUTE, _GPU_MEGABYTES_A_MINUTE, _LARGE_GPU_BATCH = 8, 24, 32_000
_BYTES_A_TOKEN, _LEAST_MEGABYTES = 12, 50  # of both sides, for a target token; less is soon prepared
_SIZES = (
    *("embedding_size", "hidden_size", "encoder_size", "feedforward_size"),
    *("encoder_layers", "decoder_layers", "plain"),
)
_SHAPES: list[tuple[int, int, Options, Options]] = [
    # The least tokens in the corpus and in the budget, and then a translator's and a language model's sizes.
    (
        5_000_000,
        300_000_000,
        {"encoder_layers": 2, "decoder_layers": 2, "hidden_size": 512, "feedforward_size": 1024},
        {"embedding_size": 512, "hidden_size": 1024},
    ),
    (
        500_000,
        25_000_000,
        {"encoder_layers": 2, "decoder_layers": 2},
        {"embedding_size": 384, "hidden_size": 768},
    ),
    (0, 6_000_000, {}, {}),
    (0, 0, {}, {"hidden_size": 256}),
]


def resolved(options: Options, examples: Examples, device: torch.device, fine_tunes: bool) -> RunConfig:
    """The config with every default filled in. `options` are those that were given or inherited."""
    translates, config = examples.source is not None, RunConfig.of(options)
    _refuse_meaningless(config.model, translates)
    training, tokens = config.training, len(examples.target.ids) + len(examples)
    batch_tokens = training.batch_tokens or _batch_tokens(tokens, device)
    update_tokens = batch_tokens * training.accumulate
    by_default: Options = {
        "batch_tokens": batch_tokens,
        "label_smoothing": 0.1 if translates else 0.0,
        "validate_every": min(1000, max(100, round(tokens // update_tokens, -2))),
        # A small corpus is learned by heart in fewer passes.
        "dropout_growth": _two_digits(
            min(0.05, (0.025 if translates else 0.015) * (_MILLION / tokens) ** 0.5)
        ),
        **_rate_and_decay(training, tokens, update_tokens, fine_tunes),
    }
    unset = {name: value for name, value in by_default.items() if getattr(training, name) is None}
    unset["precision"] = training_precision(training.precision, device)
    training = replace(training, **unset)
    shape = _shape(options, training, tokens, translates, device)
    return replace(config, model=replace(config.model, **shape).sized(translates), training=training)


def sample_megabytes(training: TrainingConfig, device: torch.device) -> float:
    """How much text the budget can use, or 0 for all."""
    on_gpu = device.type == "cuda"
    if training.steps:
        batch = training.batch_tokens or (_LARGE_GPU_BATCH if on_gpu else _CPU_BATCH)
        megabytes = training.steps * training.accumulate * batch * world_size() * _BYTES_A_TOKEN / _MILLION
    else:
        megabytes = (training.minutes or 0) * (_GPU_MEGABYTES_A_MINUTE if on_gpu else _CPU_MEGABYTES_A_MINUTE)
    return megabytes and max(_LEAST_MEGABYTES, round(megabytes))


def _refuse_meaningless(model: ModelConfig, translates: bool) -> None:
    kind = "translator" if translates else "language model"
    for name in LANGUAGE_MODEL_ONLY if translates else TRANSLATOR_ONLY:
        value = getattr(model, name)
        require(
            value == getattr(ModelConfig, name),
            f"{flag(f'no_{name}' if value is False else name)} has no meaning for a {kind}. Leave it out.",
        )


def _rate_and_decay(training: TrainingConfig, tokens: int, update_tokens: int, fine_tunes: bool) -> Options:
    rate = _RATES[training.optimizer]
    decay = min(0.6, 5 * (update_tokens / tokens) ** 0.5)  # a short epoch has few updates to forget in
    if fine_tunes:  # at the full rate, a few hundred pairs wipe out what the model knew
        rate, decay = rate * 2 / 3 * min(1.0, tokens / _MILLION) ** (1 / 3), min(decay, 0.1)
    return {
        "learning_rate": _two_digits(rate),
        "weight_decay": 0.0 if training.optimizer == "sgd" else _two_digits(decay),
    }


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")


def _batch_tokens(corpus_tokens: int, device: torch.device) -> int:
    """Large enough to keep the device busy, and small enough for an epoch to have many updates."""
    if device.type != "cuda":
        return min(_CPU_BATCH, max(200, corpus_tokens // 50))
    gigabytes = torch.cuda.get_device_properties(device).total_memory // 2**30
    return min(_GPU_BATCH_PER_GIGABYTE * max(4, gigabytes), max(200, corpus_tokens // 150))


def _shape(
    options: Options, training: TrainingConfig, corpus_tokens: int, translates: bool, device: torch.device
) -> Options:
    """The sizes that differ from the usual model's. Whoever sets one size keeps the rest as they are."""
    if options.keys() & set(_SIZES):
        return {}
    budget_tokens = _budget_tokens(training, corpus_tokens, device)
    for least_corpus, least_budget, translator, language_model in _SHAPES:
        if corpus_tokens >= least_corpus and budget_tokens >= least_budget:
            return translator if translates else language_model
    return {}


def _budget_tokens(training: TrainingConfig, corpus_tokens: int, device: torch.device) -> float:
    cores = min(_MOST_USEFUL_CORES, training.threads or torch.get_num_threads())
    on_cpu = cores * _TOKENS_A_MINUTE_ON_A_CORE * (_BFLOAT16_GAIN if training.precision == "bfloat16" else 1)
    (speed,) = all_max(_TOKENS_A_MINUTE_ON_A_GPU if device.type == "cuda" else on_cpu)
    if training.minutes:
        return training.minutes * speed
    if training.epochs:
        return training.epochs * corpus_tokens
    if training.steps:
        return training.steps * (training.batch_tokens or 1) * training.accumulate
    return min(_MINUTES_WITHOUT_A_BUDGET * speed, _EPOCHS_WITHOUT_A_BUDGET * corpus_tokens)


def model_info(
    model: ModelConfig, examples: Examples, tokenizer: Tokenizer, note: str, both_directions: bool = False
) -> ModelInfo:
    if examples.source is None:
        return ModelInfo("language model", model, note=note)
    ratio = (len(examples.target.ids) + len(examples)) / (len(examples.source.ids) + len(examples))
    source, target = (
        max(_SHORTEST_PART, int(np.quantile(side.lengths, 0.998)))
        for side in (examples.source, examples.target)
    )
    assumed, verbatim = 1.0 if both_directions else None, suits(examples, tokenizer)
    return ModelInfo("translator", model, ratio, source, note, both_directions, target, assumed, verbatim)
