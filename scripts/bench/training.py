"""Target text trained on per second, for each cell and for the peers' shape, beside a peer.

    python scripts/bench/training.py train.en train.ur --peer "COMMAND" --peer-pieces train.pieces.ur

The peer's command must log its speed as eole and OpenNMT-py do ("source/target tok/s"). Its speed is the mean
of the logged windows after the first. `--peer-pieces` is the target text that it trains on.
"""

import argparse
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from seq2seq.data.config import CorpusConfig, VocabularyConfig
from seq2seq.data.dataset import prepare
from seq2seq.kernels.device import tune_memory
from seq2seq.training.arguments import parse_arguments
from seq2seq.training.run import open_trainer, set_up
from seq2seq.training.trainer import Trainer

WARM_UP = 10
PEER_SHAPE = {
    "cell": "lstm",
    "hidden_size": 512,
    "encoder_size": 256,
    "heads": 1,
    "feedforward_size": 0,
    "tie_embeddings": False,
    "optimizer": "adam",
    "dropout": 0.1,
}


@contextmanager
def trainer_for(**options: Any) -> Iterator[Trainer]:
    """What the train command would set up, in a folder that is thrown away."""
    with tempfile.TemporaryDirectory() as folder:
        setup = set_up(parse_arguments(None, options | {"out": folder}))
        with open_trainer(setup, 0.0) as trainer:
            yield trainer


def tokens_per_second(trainer: Trainer, steps: int) -> float:
    """Making the batches and stepping the optimiser are timed too."""
    epochs = (trainer.epoch_batches(trainer.corpus.train, 1, epoch, 0) for epoch in count())
    tokens = 0
    for step, batch in enumerate(islice(chain.from_iterable(epochs), WARM_UP + steps)):
        _, norm = trainer.train_step(batch, step, 1e-3)
        tokens += batch.tokens
        if step + 1 == WARM_UP:
            norm.item()  # waits for the device
            start, tokens = time.perf_counter(), 0
    norm.item()
    return tokens / (time.perf_counter() - start)


def peer_tokens_per_second(command: str) -> float:
    log = subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return statistics.fmean(map(float, re.findall(rb"\d/ *(\d+) tok/s", log.stdout)[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--peer")
    parser.add_argument("--peer-pieces", type=Path)
    options = parser.parse_args()
    tune_memory()
    text = Path(options.target).read_bytes()
    bytes_per_line = len(text) / text.count(b"\n")

    print("| Trainer | Weights | Tokens/s | kB/s | Tokens ÷ peer's | Bytes ÷ peer's |\n" + "|---" * 6 + "|")
    peer = None
    if options.peer:
        pieces = options.peer_pieces.read_text(encoding="utf-8").replace(" ", "\n")
        speed = peer_tokens_per_second(options.peer)
        lines = options.peer_pieces.read_bytes().count(b"\n")
        spelled = len(pieces.replace("\n", "").replace("▁", " ").encode())
        peer = speed, speed * spelled / (pieces.count("\n") + lines)
        print(f"| peer | | {peer[0]:,.0f} | {peer[1] / 1e3:.1f} | 1 | 1 |", flush=True)

    with tempfile.TemporaryDirectory() as joint:
        corpus = CorpusConfig((options.source,), (options.target,))
        tokenizer = prepare(corpus, VocabularyConfig(vocabulary_size=8000)).tokenizer
        tokenizer.with_outputs(range(tokenizer.size))[0].save(joint)  # the peers score every piece
        shapes: dict[str, dict[str, Any]] = {
            "LSTM": {"cell": "lstm"},
            "GRU": {"cell": "gru"},
            "the peers' shape": PEER_SHAPE | {"tokenizer_from": joint},
        }
        for name, shape in shapes.items():
            with trainer_for(source=options.source, target=options.target, **shape) as trainer:
                speed, batches = tokens_per_second(trainer, options.steps), trainer.batches
                weights = sum(parameter.numel() for parameter in trainer.network.parameters())
            ours = speed, speed * bytes_per_line * (len(batches.target.bounds) - 1) / batches.tokens
            ratios = f"{ours[0] / peer[0]:.2f} | {ours[1] / peer[1]:.2f}" if peer else "|"
            print(
                f"| {name} | {weights / 1e6:.1f}M | {speed:,.0f} | {ours[1] / 1e3:.1f} | {ratios} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
