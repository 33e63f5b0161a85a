"""Run the GPU tests, then time training and beam search beside plain PyTorch.

    python scripts/bench/gpu.py [train.en train.ur]

The baseline has cuDNN layers, autocast and fused Adam, and the same sizes and batches as our default model.
With `--device cpu` the tests are left out, which checks the benchmark itself where there is no GPU.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from timing import best_seconds
from torch import Tensor, nn
from torch.nn import functional as F
from training import WARM_UP, tokens_per_second, trainer_for

from seq2seq.decoding.config import DecodingConfig
from seq2seq.decoding.decode import decode
from seq2seq.decoding.search import Request
from seq2seq.kernels.device import autocast, tune_memory
from seq2seq.model.seq2seq import BoundNetwork, Seq2Seq
from seq2seq.tokens import PAD, SOS
from seq2seq.training.trainer import Trainer

ROOT = Path(__file__).resolve().parents[2]
BEAM, LENGTH, SENTENCES = 5, 20, 512
State = tuple[Tensor, Tensor] | None


class Baseline(nn.Module):
    def __init__(self, like: Seq2Seq) -> None:
        super().__init__()
        (rows, size), hidden, config = like.embedding.weight.shape, like.state_size, like.config
        self.embedding = nn.Embedding(rows, size)
        self.encoder = nn.LSTM(size, hidden // 2, bidirectional=True)
        self.decoder = nn.LSTM(size, hidden)
        self.attention = nn.MultiheadAttention(hidden, config.heads)
        self.readout = nn.Linear(2 * hidden, size)
        width = config.feedforward_size or size
        self.feedforward = nn.Sequential(nn.Linear(size, width), nn.ReLU(), nn.Linear(width, size))
        self.output = nn.Linear(size, len(like.output.bias))

    def encode(self, source: Tensor) -> tuple[Tensor, Tensor]:
        return self.encoder(self.embedding(source))[0], (source == PAD).t()

    def decode(self, tokens: Tensor, memory: Tensor, padding: Tensor, state: State) -> tuple[Tensor, State]:
        h, state = self.decoder(self.embedding(tokens), state)
        context, _ = self.attention(h, memory, memory, key_padding_mask=padding, need_weights=False)
        features = self.readout(torch.cat([h, context], -1))
        return self.output(features + self.feedforward(features)), state

    @torch.inference_mode()
    def beam_search(self, source: Tensor) -> list[list[int]]:
        memory, padding = self.encode(source)
        memory, padding = memory.repeat_interleave(BEAM, 1), padding.repeat_interleave(BEAM, 0)
        paths, state = source.new_full((len(padding), 1), SOS), None
        totals = torch.tensor([0.0] + [-torch.inf] * (BEAM - 1), device=source.device).repeat(
            source.shape[1], 1
        )
        first_rows = torch.arange(0, len(paths), BEAM, device=source.device)[:, None]
        for _ in range(LENGTH):
            logits, state = self.decode(paths[:, -1][None], memory, padding, state)
            totals, places = (logits[0].log_softmax(-1) + totals.view(-1, 1)).view(len(totals), -1).topk(BEAM)
            rows = (places // logits.shape[-1] + first_rows).flatten()
            paths = torch.cat([paths[rows], (places % logits.shape[-1]).view(-1, 1)], 1)
            state = state and (state[0][:, rows], state[1][:, rows])
        return paths[::BEAM].tolist()


def baseline_tokens_per_second(baseline: Baseline, trainer: Trainer, steps: int) -> float:
    device, precision = trainer.device, trainer.config.precision
    optimizer = torch.optim.Adam(baseline.parameters(), fused=True)
    scaler = torch.amp.GradScaler(device.type, enabled=precision == "float16")
    plans = (trainer.batches.plan() * (WARM_UP + steps))[: WARM_UP + steps]
    for step, plan in enumerate(plans):
        batch = trainer.batches.build(plan).to(device)
        assert batch.source is not None
        with autocast(device, precision):
            logits, _ = baseline.decode(batch.inputs, *baseline.encode(batch.source), None)
            loss = F.cross_entropy(logits.flatten(0, 1)[batch.positions], batch.targets, label_smoothing=0.1)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(baseline.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if step + 1 == WARM_UP:
            loss.item()  # waits for the device
            start = time.perf_counter()
    loss.item()
    return sum(plan.tokens for plan in plans[WARM_UP:]) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="?", default=ROOT / "data/starter/train.en")
    parser.add_argument("target", nargs="?", default=ROOT / "data/starter/train.ur")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    tune_memory()
    if options.device != "cpu":
        if not torch.cuda.is_available():
            sys.exit("There is no GPU here. --device cpu runs the benchmark without one.")
        subprocess.run([sys.executable, "-m", "pytest", "-q", "-k", "cuda"], cwd=ROOT, check=True)

    with trainer_for(source=options.source, target=options.target, device=options.device) as trainer:
        baseline, stream = Baseline(trainer.network).to(trainer.device), trainer.batches.source
        plain = baseline_tokens_per_second(baseline, trainer, options.steps)
        rows = {"training, tokens/s": (plain, tokens_per_second(trainer, options.steps))}
    assert stream is not None
    count = min(SENTENCES, len(stream.bounds) - 1)
    source = torch.from_numpy(stream.read(stream.bounds[:count], stream.bounds[1 : count + 1])).to(
        trainer.device
    )
    stepper, requests = (
        BoundNetwork(trainer.network.eval(), source, count),
        [Request(LENGTH, min_tokens=LENGTH)],
    )
    jobs: dict[str, Callable[[], object]] = {
        "plain": partial(baseline.eval().beam_search, source),
        "ours": partial(decode, stepper, requests * count, DecodingConfig(beam=BEAM), device=trainer.device),
    }
    with torch.inference_mode():
        seconds = best_seconds(jobs, 3)
    rows["beam 5, sentences/s"] = count / seconds["plain"], count / seconds["ours"]

    print(
        f"| {trainer.device}, {trainer.config.precision} | Plain PyTorch | Ours | Ratio |\n|---|---|---|---|"
    )
    for name, (theirs, ours) in rows.items():
        print(f"| {name} | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
