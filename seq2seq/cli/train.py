"""The train command."""

import os
import signal
import sys
from dataclasses import asdict, dataclass

import tyro

from seq2seq.cli.arguments import parse, quick_imports, typed_options
from seq2seq.cli.main import STARTED, tune_process
from seq2seq.data.config import CorpusConfig, VocabularyConfig
from seq2seq.model.config import ModelConfig
from seq2seq.training.config import LaunchConfig, TrainingConfig
from seq2seq.training.interruptions import CLOCK, Stopped, raise_stopped, stop_signals


@dataclass(frozen=True)
class Train:
    """Train a translator on sentence pairs, or a language model on text."""

    preset: tyro.conf.Positional[str | None] = None
    """starter (the default) or starter-lm: small, model-written, offline. en-ur or news: from the Hub."""
    run: tyro.conf.FlagCreatePairsOff[LaunchConfig] = LaunchConfig()
    corpus: CorpusConfig = CorpusConfig()
    training: TrainingConfig = TrainingConfig()
    model: ModelConfig = ModelConfig()
    tokens: VocabularyConfig = VocabularyConfig()


def main(arguments: list[str]) -> None:
    parsed = asdict(parse(Train, arguments))
    preset = parsed.pop("preset")
    # Only what was typed may override a preset, a config file or a resumed run.
    typed = [name.removeprefix("no_") for name in typed_options(arguments)]
    values = {name: value for group in parsed.values() for name, value in group.items()}
    options = {name: values[name] for name in typed if name in values}
    for number in stop_signals():
        signal.signal(number, raise_stopped)
    try:
        with CLOCK.watching():
            with quick_imports():
                from seq2seq.training.run import run_training
            tune_process()
            run_training(preset, options, STARTED)
    except Stopped as stop:
        # The terminal may be gone, and Python exits with 120 if it cannot flush what is left for it.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        sys.exit(128 + stop.number)
