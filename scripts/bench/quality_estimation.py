"""How many of a model's worst translations its warnings catch, and what the warnings cost.

    python scripts/bench/quality_estimation.py MODEL A.en A.ur B.en B.ur

Each ranking flags a fifth of the lines, and is scored by its share of the worst tenth by sentence chrF.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
from real_text import lines
from sacrebleu import sentence_chrf

import seq2seq
from seq2seq.inference.warnings import Checked, Checker

Row = tuple[str, Checked, float]
"""A source, what it gave, and its chrF."""


def report(name: str, rows: list[Row]) -> None:
    sources, results, scores = zip(*rows, strict=True)
    chrf, count = np.array(scores), len(rows)
    worst = chrf.argsort(kind="stable")[: count // 10]
    lengths = np.array([len(source) for source in sources])
    written = np.array([len(result.outputs[0].text) for result in results])
    rankings = {
        "risk": -np.array([result.risk for result in results]),
        "shortest source": lengths,
        "longest source": -lengths,
        "shortest output": written,
        "longest output": -written,
    }
    print(f"{name}, {count:,} lines")
    for kind, keys in rankings.items():
        fifth = keys.argsort(kind="stable")[: count // 5]
        print(f"  {kind}: catches {np.isin(worst, fifth).mean():.1%}; mean chrF {chrf[fifth].mean():.1f}")
    flagged = np.array([bool(result.warnings) for result in results])
    print(
        f"  warnings: on {flagged.mean():.1%} of lines, catch {flagged[worst].mean():.1%}; "
        f"mean chrF {chrf[flagged].mean():.1f} with, {chrf[~flagged].mean():.1f} without"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("files", nargs="+", help="a source and its references, for each set")
    options = parser.parse_args()
    model: Any = seq2seq.load(options.model, threads=1)
    normal, config = model.tokenizer.normalise_target, model.method()

    together: list[Row] = []
    for source_file, target_file in zip(options.files[::2], options.files[1::2], strict=True):
        sources = lines(source_file)
        results = Checker(model)(sources, config)
        rows = [
            (source, result, sentence_chrf(normal(result.outputs[0].text), [normal(reference)]).score)
            for source, result, reference in zip(sources, results, lines(target_file), strict=True)
        ]
        report(Path(source_file).name, rows)
        together += rows
    if len(options.files) > 2:
        report("together", together)

    sample = [source for source, _, _ in together[:1000]]
    start = time.process_time()
    translated = model.sentences(sample, config)
    middle = time.process_time()
    model.sentences = lambda *_: translated  # so that the checks are timed alone
    Checker(model)(sample, config)
    seconds = f"{middle - start:.2f} to translate, {time.process_time() - middle:.2f} to check"
    print(f"CPU seconds for {len(sample):,} lines: {seconds}")


if __name__ == "__main__":
    main()
