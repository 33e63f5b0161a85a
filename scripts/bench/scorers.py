"""Time each logits processor beside Transformers' own, in CPU time on one thread."""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import transformers as hf
from torch import Tensor

from seq2seq.decoding import logits, truncation
from seq2seq.tokens import EOS

HISTORY = 50
# The spread of normal logits. Over 8,000 tokens these give about 1.5 and 4.5 nats of entropy.
SPREADS = {"peaked": 7.0, "flat": 3.3}


def scorers(history: np.ndarray) -> dict[str, tuple[Callable[..., np.ndarray], Callable[..., Tensor]]]:
    """Ours take NumPy's arrays, as they do in a search on a CPU."""
    eos = np.full((len(history), 1), EOS)
    return {
        "temperature 0.7": (lambda s: s / 0.7, hf.TemperatureLogitsWarper(0.7)),
        "top-k 40": (lambda s: truncation.top_k(s, 40), hf.TopKLogitsWarper(40)),
        "top-p 0.9": (truncation.top_p(0.9), hf.TopPLogitsWarper(0.9)),
        "min-p 0.05": (lambda s: truncation.min_p(s, 0.05), hf.MinPLogitsWarper(0.05)),
        "typical 0.9": (truncation.typical(0.9), hf.TypicalLogitsWarper(0.9)),
        "epsilon 3e-4": (lambda s: truncation.epsilon(s, 3e-4), hf.EpsilonLogitsWarper(3e-4)),
        "eta 1e-3": (lambda s: truncation.eta(s, 1e-3), hf.EtaLogitsWarper(1e-3)),
        "repetition 1.2": (
            lambda s: logits.penalise_repeats(s, history, 1.2),
            hf.RepetitionPenaltyLogitsProcessor(1.2),
        ),
        "no-repeat 3-gram": (
            lambda s: logits.ban_(s, logits.repeating_tokens(history, 3)),
            hf.NoRepeatNGramLogitsProcessor(3),
        ),
        "minimum length": (lambda s: logits.ban_(s, eos), hf.MinLengthLogitsProcessor(HISTORY + 1, EOS)),
    }


def microseconds(call: Callable[[], object]) -> float:
    """The best of three rounds of at least 20 ms."""
    rounds = []
    for _ in range(3):
        start, calls = time.process_time(), 0
        while (elapsed := time.process_time() - start) < 0.02:
            call()
            calls += 1
        rounds.append(elapsed / calls)
    return min(rounds) * 1e6


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vocabulary", type=int, default=8000)
    vocabulary = parser.parse_args().vocabulary
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("| Processor | Distribution | Rows | Ours, µs | Transformers, µs | Speed-up |")
    print("|---|---|---|---|---|---|")
    for rows in (1, 256):
        history = torch.randint(EOS + 1, vocabulary, (rows, HISTORY))
        for name, (ours, theirs) in scorers(history.numpy()).items():
            for shape, spread in SPREADS.items():
                scores = (torch.randn(rows, vocabulary) * spread).log_softmax(-1)
                own, other = (
                    microseconds(partial(ours, scores.numpy())),
                    microseconds(partial(theirs, history, scores)),
                )
                print(f"| {name} | {shape} | {rows} | {own:,.1f} | {other:,.1f} | {other / own:.1f} |")


if __name__ == "__main__":
    main()
