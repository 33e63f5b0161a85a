"""Measure some claims about decoding methods on a trained model.

python scripts/bench/search_checks.py checkpoints/news             # truncation and mirostat
python scripts/bench/search_checks.py checkpoints/en-ur valid.en   # beam against exact search
"""

import argparse
import math
import statistics

import seq2seq
from seq2seq.data.lines import read_lines
from seq2seq.errors import flag
from seq2seq.evaluation.metrics import mean_loss
from seq2seq.inference.language_model import LanguageModel
from seq2seq.inference.translator import Translator

SAMPLES, LENGTH = 32, 1000
SENTENCES, MOST_WORDS = 100, 12


def tails(model: LanguageModel) -> None:
    print("| Sampling | Tokens with p < 0.001 |\n|---|---|")
    for name, value in (
        ("temperature", 1.5),
        ("temperature", 1.0),
        ("top_p", 0.9),
        ("top_k", 40),
        ("min_p", 0.05),
    ):
        (outputs,) = model.outputs([""], model.method(**{name: value}, samples=256, seed=1))
        rare = [log_prob < math.log(0.001) for output in outputs for log_prob in output.log_probs]
        print(f"| `{flag(name)} {value}` | {statistics.fmean(rare):.1%} |")
    print()


def mirostat(model: LanguageModel) -> None:
    print("| Target, bits | Mean surprise | Farthest sample |\n|---|---|---|")
    for target in (3.0, 4.0, 5.0):
        config = model.method(mirostat=target, samples=SAMPLES, min_tokens=LENGTH, max_tokens=LENGTH, seed=1)
        bits = [mean_loss([output]) / math.log(2) for output in model.outputs([""], config)[0]]
        farthest = max(bits, key=lambda own: abs(own - target))
        print(f"| {target:g} | {statistics.fmean(bits):.3f} | {farthest:.3f} |")


def search_errors(model: Translator, lines: list[str]) -> None:
    """Without a length penalty, so that every search is after the most probable output."""
    lines = [line for line in lines if 0 < len(line.split()) <= MOST_WORDS][:SENTENCES]
    optima = [own[0] for own in model.outputs(lines, model.method(strategy="exact", length_penalty="none"))]
    proved = [(line, best) for line, best in zip(lines, optima, strict=True) if best.proved]
    print(f"The optimum is proved for {len(proved)} of {len(lines)} sentences.\n")
    print("| Search | Misses the optimum | Mean tokens |\n|---|---|---|")
    for beam in (1, 5, 20):
        config = model.method(beam=beam, length_penalty="none", no_repeat_ngram=0)
        found = [own[0] for own in model.outputs([line for line, _ in proved], config)]
        misses = sum(own.score < best.score - 1e-3 for own, (_, best) in zip(found, proved, strict=True))
        length = statistics.fmean(len(own.tokens) for own in found)
        print(f"| beam {beam} | {misses / len(proved):.0%} | {length:.1f} |")
    print(f"| exact | | {statistics.fmean(len(best.tokens) for _, best in proved):.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("sources", nargs="?")
    options = parser.parse_args()
    model = seq2seq.load(options.model, precision="float32")
    if isinstance(model, LanguageModel):
        tails(model)
        mirostat(model)
    elif options.sources:
        search_errors(model, list(read_lines(options.sources)))
    else:
        parser.error("a translator needs a file of sources")


if __name__ == "__main__":
    main()
