"""Spoil a clean parallel corpus in the two ways that mined ones are spoiled, to measure what training loses.

python scripts/bench/noisy_corpora.py false train.en train.vi --out noisy
python scripts/bench/noisy_corpora.py drowned train.en train.ur --others course.en course.ur --out drowned
"""

import argparse
import random
from pathlib import Path

Pair = tuple[str, str]


def read(source: Path, target: Path) -> list[Pair]:
    sides = [path.read_text(encoding="utf-8").split("\n")[:-1] for path in (source, target)]
    return list(zip(*sides, strict=True))


def falsified(pairs: list[Pair], share: float, rng: random.Random) -> list[Pair]:
    """Of that share, a third get another target of like length, a third their source, and a third are cut."""
    chosen, spoiled = rng.sample(range(len(pairs)), round(share * len(pairs))), list(pairs)
    shuffled = sorted(chosen[::3], key=lambda row: len(pairs[row][1]))
    for row, other in zip(shuffled, shuffled[1:] + shuffled[:1], strict=True):
        spoiled[row] = pairs[row][0], pairs[other][1]
    for row in chosen[1::3]:
        spoiled[row] = pairs[row][0], pairs[row][0]
    for row in chosen[2::3]:
        words = pairs[row][1].split()
        spoiled[row] = pairs[row][0], " ".join(words[: max(1, int(len(words) * rng.uniform(0.2, 0.6)))])
    return spoiled


def drowned(pairs: list[Pair], others: list[Pair], repeats: int, rng: random.Random) -> list[Pair]:
    """The pairs, shuffled among repeats of 6,000 others in which a word or two of each side has changed."""
    others = rng.sample([pair for pair in others if len(pair[0].split()) >= 6], 6000)
    vocabularies = [[word for pair in others for word in pair[side].split()] for side in (0, 1)]

    def reworded(text: str, vocabulary: list[str]) -> str:
        words = text.split()
        for _ in range(rng.randint(0, 2)):
            words[rng.randrange(len(words))] = rng.choice(vocabulary)
        return " ".join(words)

    drawn = rng.choices(others, k=repeats)
    mixed = pairs + [(reworded(a, vocabularies[0]), reworded(b, vocabularies[1])) for a, b in drawn]
    rng.shuffle(mixed)
    return mixed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["false", "drowned"])
    parser.add_argument("corpus", type=Path, nargs=2)
    parser.add_argument("--others", type=Path, nargs=2, help="the pairs to repeat")
    parser.add_argument("--out", type=Path, required=True, help="gets the suffixes of the corpus's files")
    args, rng = parser.parse_args(), random.Random(1)
    pairs = read(*args.corpus)
    if args.kind == "false":
        pairs = falsified(pairs, 0.3, rng)
    else:
        pairs = drowned(pairs, read(*args.others), 700_000, rng)
    for path, lines in zip(args.corpus, zip(*pairs, strict=True), strict=True):
        args.out.with_suffix(path.suffix).write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
