"""What a user sees of a run: one progress bar, and TensorBoard."""

import sys
import time
from contextlib import suppress

from torch import Tensor
from tqdm import tqdm

from seq2seq.evaluation.metrics import perplexity
from seq2seq.training.schedule import Progress
from seq2seq.training.tensorboard import Board, Pages


class Monitor:
    """A write to a closed terminal or pipe fails, and that must not keep the run from saving."""

    def __init__(self, board: Board, progress: Progress, spent: float | None) -> None:
        """`spent` is the share of the budget that is used up, or None if there is no budget."""
        self.board = board
        self.bar = tqdm(
            total=None if spent is None else 1.0,
            initial=min(1.0, spent or 0.0),
            bar_format="{elapsed}{postfix}" if spent is None else "{l_bar}{bar}| {remaining} left{postfix}",
            mininterval=0.5 if sys.stderr.isatty() else 30,  # a log file needs few lines
            miniters=0,
            dynamic_ncols=True,
        )
        self.since = time.perf_counter(), progress.tokens

    def trained(self, progress: Progress, spent: float, loss: float, norms: Tensor, **scalars: float) -> None:
        now = time.perf_counter()
        speed = (progress.tokens - self.since[1]) / (now - self.since[0])
        self.since = now, progress.tokens
        scalars |= {"loss": loss, "perplexity": perplexity(loss), "tokens_per_second": speed}
        self.board.trained(progress.step, scalars, norms)
        self.bar.set_postfix_str(
            f"step {progress.step:,}, loss {loss:.2f}, {speed:,.0f} tokens/s", refresh=False
        )
        with suppress(OSError):
            self.bar.update(min(spent, 1.0) - self.bar.n)

    def validated(self, progress: Progress, scores: dict[str, float], pages: Pages) -> None:
        self.board.validated(progress.step, scores, progress.best, pages)
        where = f"epoch {progress.epoch + 1}" if progress.step else "before training"
        with suppress(OSError):
            self.bar.write(f"Step {progress.step:,}, {where}: {describe(scores)}", sys.stderr)
        self.since = time.perf_counter(), progress.tokens

    def close(self) -> None:
        with suppress(OSError):
            self.bar.close()
        self.board.close()


def describe(scores: dict[str, float]) -> str:
    text = ", ".join(f"{name.replace('_', ' ')} {value:.2f}" for name, value in scores.items())
    return text.replace("chrf", "chrF").replace("bleu", "BLEU")
