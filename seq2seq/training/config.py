"""The options of a training run, and how presets, config files and flags combine."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from seq2seq.data.config import CorpusConfig, VocabularyConfig
from seq2seq.errors import UserError, flag, require
from seq2seq.model.config import ModelConfig
from seq2seq.options import check_fields, number, own_options, refuse_unknown

Options = dict[str, Any]
"""Flat option names with their values."""

BUDGETS = ("minutes", "epochs", "steps")


@dataclass(frozen=True)
class TrainingConfig:
    """How long and how to train. With no budget, training runs until validation stops improving."""

    minutes: float | None = number(None, 0.0, 1e6, above=True)
    """Budget: the time that the whole command may take."""
    epochs: float | None = number(None, 0.0, 1e6, above=True)
    """Budget: passes over the training text."""
    steps: int | None = number(None, 1, 10**9)
    """Budget: updates."""
    seed: int = number(1, 0, 2**32 - 1)
    """Sets the first weights, the order of the batches and the dropout masks."""
    batch_tokens: int | None = number(None, 1, 10**7)
    """Target tokens that a device takes at once. By default it follows the device and the corpus."""
    accumulate: int = number(1, 1, 1024)
    """Batches whose gradients add up to one update."""
    optimizer: Literal["whitened", "adam", "sgd"] = "whitened"
    """whitened decorrelates each weight matrix's update, and learns more per second than Adam alone."""
    learning_rate: float | None = number(None, 0.0, 100.0, above=True)
    """The rate between the warm-up and the decay. By default 0.006, and less for fine-tuning."""
    halve_after: int | None = number(None, 1, 10**6)
    """In place of the warm-up and the decay, keep the rate for this many epochs and then halve it in each."""
    init_range: float | None = number(None, 0.0, 10.0, above=True)
    """Draw every first weight evenly from plus or minus this. By default they start from corpus counts."""
    weight_decay: float | None = number(None, 0.0, 10.0)
    """The share of a matrix that an update removes, per unit of rate. By default it follows the corpus."""
    dropout: float | None = number(None, 0.0, 0.9)
    """A fixed dropout rate. By default it starts at 0 and grows with each pass over the text."""
    dropout_growth: float | None = number(None, 0.0, 0.9)
    """What each pass adds to the dropout rate, up to 0.35. By default it follows the corpus."""
    label_smoothing: float | None = number(None, 0.0, 0.9)
    """By default 0.1 for a translator and 0 for a language model."""
    sampled_softmax: bool = True
    """On a CPU, score a batch's targets and a sample of the other tokens, until the last tenth of the run."""
    scheduled_sampling: float = number(0.0, 0.0, 1.0)
    """The chance that the decoder is fed its own token, not the true one. It rises over 1,000 updates."""
    clip: float = number(1.0, 0.0, 1e6, above=True)
    """The longest gradient; a longer one is scaled down to it."""
    validate_every: int | None = number(None, 1, 10**9)
    """Updates between validations, each followed by a checkpoint. By default it follows the corpus."""
    patience: int = number(4, 0, 10**6)
    """Validations without progress before the rate decays and the run ends. 0 never ends early."""
    device: str = "auto"
    """auto (CUDA if there is one, else the CPU), cpu, cuda or mps."""
    precision: Literal["auto", "bfloat16", "float16", "float32"] = "auto"
    """The format of matrix products. auto takes the fastest that the device has."""
    threads: int | None = number(None, 1, 1024)
    """CPU threads. By default, one for each core."""

    def __post_init__(self) -> None:
        check_fields(self)
        require(len(self.budget) <= 1, f"{' and '.join(map(flag, self.budget))} are both budgets. Give one.")

    @property
    def budget(self) -> Options:
        """The budget's name and size; empty if there is none."""
        return {name: getattr(self, name) for name in BUDGETS if getattr(self, name)}


@dataclass(frozen=True)
class LaunchConfig:
    """Where a run lives, and what it starts from."""

    out: str | None = None
    """The run's folder. By default, a new one under checkpoints/."""
    config: str | None = None
    """A TOML file of options, such as cell = "gru". Flags override it."""
    resume: bool = False
    """Go on with the run in --out (by default the newest). A new budget extends it."""
    overwrite: bool = False
    """Replace the run that is in --out, once the new one has ended."""
    init_from: str | None = None
    """Start from another model's sizes, tokenizer and weights. A language model can start a translator."""
    tokenizer_from: str | None = None
    """Reuse another model's tokenizer, as an ensemble's members and an amateur must."""
    dry_run: bool = False
    """Read the corpus, print the report and stop."""

    def __post_init__(self) -> None:
        check_fields(self)
        require(
            not (self.resume and self.overwrite),
            "--resume keeps a run and --overwrite replaces it. Give one.",
        )
        require(
            not (self.init_from and self.tokenizer_from),
            "--init-from brings its own tokenizer. Leave out --tokenizer-from.",
        )


@dataclass(frozen=True)
class RunConfig:
    """All that a run saves of its options."""

    corpus: CorpusConfig
    vocabulary: VocabularyConfig
    model: ModelConfig
    training: TrainingConfig

    @staticmethod
    def of(options: Options) -> "RunConfig":
        return RunConfig(*(part(**own_options(part, options)) for part in _PARTS))  # type: ignore[arg-type]

    def options(self) -> Options:
        return {name: value for part in asdict(self).values() for name, value in part.items()}


_PARTS = CorpusConfig, VocabularyConfig, ModelConfig, TrainingConfig
CORPUS_LISTS = [option.name for option in fields(CorpusConfig) if option.type == tuple[str, ...]]
VALID_LISTS = [name for name in CORPUS_LISTS if name.startswith("valid_")]
TRAINING_LISTS = [
    name
    for name in CORPUS_LISTS
    if not name.startswith(("valid_", "monolingual", "synthetic_", "dictionary"))
]
"""The options that name a corpus, as opposed to adding to one."""


def normalised(options: Mapping[str, Any]) -> Options:
    """Options from Python, TOML or JSON in the form that the configs take."""

    def plain(value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    tidy = {name.replace("-", "_"): plain(value) for name, value in options.items() if value is not None}
    refuse_unknown(tidy, *_PARTS, LaunchConfig)
    for name in tidy.keys() & {*CORPUS_LISTS, "weights"}:
        tidy[name] = tuple(map(plain, tidy[name])) if isinstance(tidy[name], list | tuple) else (tidy[name],)
    return tidy | {name: str(value) for name, value in tidy.items() if name.endswith("_column")}


def merged(*layers: Options) -> Options:
    """Later layers win. A new budget replaces the old one, and new files the old ones in their role."""
    options: Options = {}
    for layer in layers:
        groups = BUDGETS, TRAINING_LISTS, VALID_LISTS
        stale = {name for group in groups if layer.keys() & set(group) for name in group}
        if layer.keys() & set(TRAINING_LISTS) and _inputs(layer) != _inputs(options) > 0:
            stale.add("weights")
        options = without(options, *stale) | layer
    return options


def _inputs(options: Options) -> int:
    return sum(len(options.get(name, ())) for name in TRAINING_LISTS if name != "target")


def without(options: Options, *names: str) -> Options:
    return {name: value for name, value in options.items() if name not in names}


def read_config_file(path: str) -> Options:
    require(path, "--config is empty. Name a TOML file, or leave it out.")
    try:
        options = normalised(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
        require(options, 'it sets no options. Write lines such as: cell = "gru"')
        return options
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the name.") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except ValueError as error:
        raise UserError(f'{path} is not UTF-8 TOML: {error}. Write lines such as: cell = "gru"') from None
