"""Time a language model: sampling beside a plain PyTorch loop, then each decoding method.

    python scripts/bench/generating.py checkpoints/news      # or an exported file

In the second table every output has the same length, so that all methods take the same number of steps.
"""

import argparse
from functools import partial
from typing import Any

import torch
from timing import best_seconds
from torch import nn

import seq2seq
from seq2seq.checkpoint import SavedModel
from seq2seq.errors import flag
from seq2seq.inference.config import METHODS
from seq2seq.inference.language_model import LanguageModel

LENGTH, CALLS = 50, 8


class PlainLoop(nn.Module):
    """float32 nn.LSTM, softmax and torch.multinomial, with matrices of the same sizes as the model's."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        network = SavedModel.untrained(model.info, model.tokenizer).network  # an exported file has none
        size, layers = network.config.embedding_size, network.config.decoder_layers
        self.embedding = nn.Embedding(model.tokenizer.size, size)
        self.lstm = nn.LSTM(size, network.state_size, layers)
        self.readout = nn.Sequential(
            nn.Linear(network.state_size, size), network.decoder.feedforward or nn.Identity()
        )
        self.output = nn.Linear(size, model.tokenizer.output_size)

    @torch.inference_mode()
    def forward(self, streams: int) -> None:
        tokens, state = torch.zeros(streams, 1, dtype=torch.long), None
        for _ in range(LENGTH):
            h, state = self.lstm(self.embedding(tokens.t()), state)
            tokens = torch.multinomial(self.output(self.readout(h[0])).softmax(-1), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--streams-only", action="store_true", help="leave out the second table")
    options = parser.parse_args()
    model = seq2seq.load(options.model, device="cpu")
    assert isinstance(model, LanguageModel)

    def job(inputs: int, method: dict[str, Any]) -> partial[Any]:
        return partial(model.generate, [""] * inputs, min_tokens=LENGTH, max_tokens=LENGTH, seed=1, **method)

    plain = PlainLoop(model)
    print(f"| Streams | Plain loop, tokens/s | Ours ({model.precision}) | Ratio |\n|---|---|---|---|")
    for streams in (1, 64):
        config = model.method(temperature=1.0, max_tokens=LENGTH, seed=1)
        sample = partial(model.outputs, ["The"] * streams, config)
        calls = [partial(sample, first_line=streams * i) for i in range(CALLS)]  # each draws other text
        tokens = sum(len(own[0].tokens) for call in calls for own in call())
        jobs = {"plain": partial(plain, streams)} | {str(i): call for i, call in enumerate(calls)}
        plain_seconds, *seconds_each = best_seconds(jobs, options.rounds).values()
        theirs, ours = streams * LENGTH / plain_seconds, tokens / sum(seconds_each)
        print(f"| {streams} | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.2f} |")
    if options.streams_only:
        return

    extras: list[dict[str, Any]] = [
        {"temperature": 1.0, "repetition_penalty": 1.2},
        {"strategy": "exact", "exact_cap": 500},
    ]
    methods = {
        " ".join(f"{flag(k)} {v}" for k, v in method.items()): method for method in (*METHODS, *extras)
    }
    quick = {n: m for n, m in methods.items() if model.method(**m).width == 1}
    columns = []
    for inputs in (1, 256):
        seconds = best_seconds({name: job(inputs, method) for name, method in quick.items()}, options.rounds)
        seconds |= best_seconds({name: job(inputs, m) for name, m in methods.items() if name not in quick}, 1)
        base = seconds["--temperature 1.0"]
        columns.append({name: f"{inputs * LENGTH / s:,.0f} | {s / base:.2f}" for name, s in seconds.items()})
    print("\n| Method | 1 input, tokens/s | Cost | 256 inputs, tokens/s | Cost |\n" + "|---" * 5 + "|")
    for name in methods:
        print(f"| `{name}` | {columns[0][name]} | {columns[1][name]} |")


if __name__ == "__main__":
    main()
