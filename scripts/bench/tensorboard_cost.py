"""The share of a training command's time that goes into TensorBoard.

    python scripts/bench/tensorboard_cost.py --source train.en --target train.ur --minutes 1

The arguments are the train command's, without --out. Counted are the imports, the samples and attention maps,
the norms, and all writing. The writer's thread is counted in full, as if it never ran beside the training.
The validation scores are not, since they choose the weights.
"""

import functools
import importlib
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from seq2seq.cli.arguments import quick_imports
from seq2seq.cli.main import STARTED, run

NEEDED_ANYWAY = "checkpoint", "evaluation.metrics", "inference.loading"
spent: dict[str, float] = defaultdict(float)


def count(part: str, owner: type, *methods: str, clock: Callable[[], float] = time.perf_counter) -> None:
    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*arguments: Any, **options: Any) -> Any:
            start = clock()
            result = method(*arguments, **options)
            spent[part] += clock() - start
            return result

        return call

    for name in methods:
        setattr(owner, name, timed(getattr(owner, name)))


def main() -> None:
    if len(sys.argv) == 1 or "--help" in sys.argv:
        sys.exit(__doc__)
    with quick_imports():
        for module in NEEDED_ANYWAY:
            importlib.import_module(f"seq2seq.{module}")
        before = time.perf_counter()
        from tensorboard.summary.writer.record_writer import RecordWriter

        from seq2seq.training.tensorboard import Board, Samples

        spent["Imports"] = time.perf_counter() - before

    count("Opening and closing", Board, "__init__", "close")
    count("Curves and norms", Board, "trained")
    count("Making samples and maps", Samples, "add_writing", "add_translations")
    count("Gradients by distance, and writing a validation", Board, "validated")
    count("Writing E", Board, "saved_weights")
    count("The writer's thread", RecordWriter, "write", clock=time.thread_time)
    with tempfile.TemporaryDirectory() as folder:
        run("train", [*sys.argv[1:], "--out", folder])
        whole = time.monotonic() - STARTED

    print(f"\n| Part | Seconds | Share of {whole:.1f} s |\n|---|---|---|")
    for part, seconds in (*spent.items(), ("All", sum(spent.values()))):
        print(f"| {part} | {seconds:.3f} | {seconds / whole:.2%} |")


if __name__ == "__main__":
    main()
