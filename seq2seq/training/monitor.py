"""What a user sees of a run: one progress bar, and TensorBoard."""

import html
import sys
import time
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from seq2seq.evaluation.metrics import perplexity
from seq2seq.training.schedule import Progress


class Monitor:
    def __init__(self, events: Path, progress: Progress, spent: float | None) -> None:
        """`spent` is the share of the budget that is used up, or None if there is no budget."""
        # Purging drops what a killed run logged after its checkpoint, so the curves do not overlap.
        self.writer = SummaryWriter(str(events), purge_step=progress.step + 1, flush_secs=10)
        self.bar = tqdm(
            total=None if spent is None else 1.0,
            initial=min(1.0, spent or 0.0),
            bar_format="{elapsed}{postfix}" if spent is None else "{l_bar}{bar}| {remaining} left{postfix}",
            mininterval=0.5 if sys.stderr.isatty() else 30,  # a log file needs few lines
            miniters=0,
            dynamic_ncols=True,
        )
        self.since = time.perf_counter(), progress.tokens

    def trained(self, progress: Progress, spent: float, loss: float, **scalars: float) -> None:
        now = time.perf_counter()
        speed = (progress.tokens - self.since[1]) / (now - self.since[0])
        self.since = now, progress.tokens
        scalars |= {"loss": loss, "perplexity": perplexity(loss), "tokens_per_second": speed}
        self._add_scalars("train", scalars, progress.step)
        self.bar.set_postfix_str(
            f"step {progress.step:,}, loss {loss:.2f}, {speed:,.0f} tokens/s", refresh=False
        )
        self.bar.update(min(spent, 1.0) - self.bar.n)

    def validated(self, progress: Progress, scores: dict[str, float], samples: list[str]) -> None:
        self._add_scalars("valid", scores, progress.step)
        # TensorBoard reads Markdown, but leaves a block of HTML as it is.
        self.writer.add_text("samples", f"<pre>{html.escape(chr(10).join(samples))}</pre>", progress.step)
        self.writer.flush()
        self.bar.write(f"Step {progress.step:,}, epoch {progress.epoch + 1}: {describe(scores)}", sys.stderr)
        self.since = time.perf_counter(), progress.tokens

    def close(self) -> None:
        self.bar.close()
        self.writer.close()

    def _add_scalars(self, group: str, scalars: dict[str, float], step: int) -> None:
        for name, value in scalars.items():
            self.writer.add_scalar(f"{group}/{name}", value, step)


def describe(scores: dict[str, float]) -> str:
    names = {"chrf": "chrF", "bleu": "BLEU"}
    return ", ".join(
        f"{names.get(name, name.replace('_', ' '))} {value:.2f}" for name, value in scores.items()
    )
