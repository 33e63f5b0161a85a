"""Time translation as a whole command and once loaded, beside any peers' commands.

python scripts/bench/translating.py checkpoints/mine test.en --peer "name=COMMAND" ...
python scripts/bench/translating.py mine.zip test.en
"""

import argparse
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from timing import best_seconds

import seq2seq
from seq2seq.data.lines import read_lines
from seq2seq.inference.translator import Translator

TRANSLATE = str(Path(__file__).resolve().parents[1] / "translate.py")


def command(words: list[str] | str) -> Callable[[], object]:
    return partial(subprocess.run, words, shell=isinstance(words, str), check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("input")
    parser.add_argument("--peer", action="append", default=[])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    lines, ours = list(read_lines(options.input)), [sys.executable, TRANSLATE, "--model", options.model]
    commands = {
        "import torch": command([sys.executable, "-c", "import torch"]),
        "--help": command([*ours, "--help"]),
        "one sentence": command([*ours, "--", lines[0]]),
        "the file, beam 5": command([*ours, "--input", options.input]),
        "the file, greedy": command([*ours, "--input", options.input, "--beam", "1"]),
    }
    commands |= {name: command(words) for name, words in (peer.split("=", 1) for peer in options.peer)}
    print("| Whole command | Seconds |\n|---|---|")
    for name, seconds in best_seconds(commands, options.rounds).items():
        print(f"| {name} | {seconds:.2f} |")

    print("\n| Once loaded | Sentences/s | Pieces written | One sentence, median ms |\n|---|---|---|---|")
    for precision in ["auto"] if Path(options.model).is_file() else ["auto", "float32"]:
        model = seq2seq.load(options.model, precision=precision)
        assert isinstance(model, Translator)
        for beam in (5, 1):
            translate = partial(model.outputs, config=model.method(beam=beam))
            pieces = sum(len(outputs[0].tokens) - 1 for outputs in translate(lines))
            seconds = best_seconds({"": partial(translate, lines)}, options.rounds)[""]
            each = best_seconds({line: partial(translate, [line]) for line in lines[:100]}, 1).values()
            figures = f"{len(lines) / seconds:,.0f} | {pieces:,} | {1000 * statistics.median(each):.1f}"
            print(f"| {model.precision}, beam {beam} | {figures} |")


if __name__ == "__main__":
    main()
