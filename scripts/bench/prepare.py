"""Time the start of training on a large corpus, with a cold cache and then a warm one.

    python scripts/bench/prepare.py train.en train.ur --pairs 500000

The corpus is made by joining the first half of one given pair to the second half of another. Needs Unix.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

TRAIN = Path(__file__).resolve().parents[1] / "train.py"


def halves(line: str) -> tuple[str, str]:
    words = line.split()
    return " ".join(words[: len(words) // 2]), " ".join(words[len(words) // 2 :])


def recombine(source: Path, target: Path) -> Iterator[tuple[str, str]]:
    """Distinct pairs: every distinct beginning meets every distinct ending, one shift at a time."""
    sides = (map(halves, path.read_bytes().decode().split("\n")) for path in (source, target))
    cut = [(left, right) for left, right in zip(*sides, strict=True) if left[0] and right[0]]
    beginnings = list(dict.fromkeys((left[0], right[0]) for left, right in cut))
    endings = list(dict.fromkeys((left[1], right[1]) for left, right in cut))
    for shift in range(len(endings)):
        for index, beginning in enumerate(beginnings):
            ending = endings[(index + shift) % len(endings)]
            yield f"{beginning[0]} {ending[0]}", f"{beginning[1]} {ending[1]}"


def write_corpus(pairs: Iterator[tuple[str, str]], source: Path, target: Path) -> int:
    written = 0
    with source.open("w", encoding="utf-8") as sources, target.open("w", encoding="utf-8") as targets:
        for left, right in pairs:
            sources.write(left + "\n")
            targets.write(right + "\n")
            written += 1
    return written


def measure(command: list[str], cache: Path) -> tuple[float, float]:
    """A command's seconds, and its own peak resident memory in MB."""
    start = time.perf_counter()
    child = subprocess.Popen(command, env=os.environ | {"SEQ2SEQ_CACHE": str(cache)}, stdout=sys.stderr)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--pairs", type=int, default=500_000)
    parser.add_argument("--sample-megabytes", default="0", help="80 is what ten minutes on a CPU read")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        source, target = (
            Path(folder, "source" + options.source.suffix),
            Path(folder, "target" + options.target.suffix),
        )
        count = write_corpus(islice(recombine(options.source, options.target), options.pairs), source, target)
        train = [sys.executable, str(TRAIN), "--source", str(source), "--target", str(target), "--steps", "1"]
        train += ["--sample-megabytes", options.sample_megabytes]
        for cache in ("cold", "warm"):
            seconds, megabytes = measure([*train, "--out", str(Path(folder, cache))], Path(folder, "cache"))
            print(f"{count:,} pairs, {cache} cache: {seconds:.1f} s, {megabytes:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
