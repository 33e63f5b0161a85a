"""The one writer of a run's events, to which the other modules here contribute."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from seq2seq.checkpoint import SavedModel
from seq2seq.errors import UserError, say
from seq2seq.training.dashboard.hyperparameters import write_hyperparameters
from seq2seq.training.dashboard.norms import Norms
from seq2seq.training.dashboard.projector import Projector
from seq2seq.training.dashboard.samples import Pages
from seq2seq.training.folder import RunFolder
from seq2seq.training.learner import Learner
from seq2seq.training.schedule import Progress


class Board:
    """What cannot be written is left out: training never stops for its dashboard."""

    def __init__(self, folder: RunFolder, model: SavedModel, learner: Learner, progress: Progress) -> None:
        self.progress, self.has_failed = progress, False
        self.projector = Projector(folder.events, model)
        self.writer: SummaryWriter | None = None
        with self._if_possible():
            # Purging drops what a killed run logged after its checkpoint, so the curves do not overlap.
            self.writer = SummaryWriter(str(folder.events), purge_step=progress.step + 1, flush_secs=10)
            weights = sum(parameter.numel() for parameter in model.network.parameters())
            write_hyperparameters(folder, kind=model.info.kind, weights=weights)
        self.norms = Norms(learner, progress)

    def trained(self, scalars: dict[str, float]) -> None:
        self._add_scalars("train/", scalars)
        self._add_scalars("", self.norms.take(scalars["gradient_norm"]))

    def validated(self, scores: dict[str, float], pages: Pages) -> None:
        self._add_scalars("valid/", scores)
        # The table of runs shows a curve's last value, and these end on the scores of the saved model.
        self._add_scalars("best/", self.progress.best)
        if self.writer:
            with self._if_possible():
                for name, page in pages.items():
                    if isinstance(page, str):
                        self.writer.add_text(name, page, self.progress.step)
                    else:
                        self.writer.add_image(name, np.asarray(page), self.progress.step, dataformats="HWC")
                self.writer.flush()

    def saved_weights(self) -> None:
        with self._if_possible():
            self.projector.show(self.progress.step)

    def close(self) -> None:
        self.norms.close()
        if self.writer:
            with self._if_possible():
                self.writer.close()

    def _add_scalars(self, prefix: str, scalars: dict[str, float]) -> None:
        if self.writer:
            with self._if_possible():
                for name, value in scalars.items():
                    self.writer.add_scalar(prefix + name, value, self.progress.step)

    @contextmanager
    def _if_possible(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UserError) as error:
            if not self.has_failed:
                self.has_failed = True
                with suppress(OSError):
                    say(f"Training goes on, but TensorBoard will lack some of it. {error}")
