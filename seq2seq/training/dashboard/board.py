"""The one writer of a run's events, to which the other modules here contribute."""

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from seq2seq.inference.saved import SavedModel
from seq2seq.training.dashboard.hyperparameters import write_hyperparameters
from seq2seq.training.dashboard.norms import Norms
from seq2seq.training.dashboard.projector import Projector
from seq2seq.training.dashboard.samples import Pages
from seq2seq.training.folder import RunFolder
from seq2seq.training.learner import Learner
from seq2seq.training.schedule import Progress


class Board:
    def __init__(self, folder: RunFolder, model: SavedModel, learner: Learner, progress: Progress) -> None:
        self.progress = progress
        self.projector = Projector(folder.events, model, fresh=progress.step == 0)
        # Purging drops what a killed run logged after its checkpoint, so the curves do not overlap.
        self.writer = SummaryWriter(str(folder.events), purge_step=progress.step + 1, flush_secs=10)
        weights = sum(parameter.numel() for parameter in model.network.parameters())
        write_hyperparameters(folder, kind=model.card.kind, weights=weights)
        self.norms = Norms(learner, progress)

    def trained(self, scalars: dict[str, float]) -> None:
        self._add_scalars("train/", scalars)
        self._add_scalars("", self.norms.take(scalars["gradient_norm"]))

    def validated(self, scores: dict[str, float], pages: Pages) -> None:
        self._add_scalars("valid/", scores)
        # The table of runs shows a curve's last value, and these end on the scores of the saved model.
        self._add_scalars("best/", self.progress.best)
        for name, page in pages.items():
            if isinstance(page, str):
                self.writer.add_text(name, page, self.progress.step)
            else:
                self.writer.add_image(name, np.asarray(page), self.progress.step, dataformats="HWC")
        self.writer.flush()

    def saved_weights(self) -> None:
        self.projector.show(self.progress.step)

    def close(self) -> None:
        self.norms.close()
        self.writer.close()

    def _add_scalars(self, prefix: str, scalars: dict[str, float]) -> None:
        for name, value in scalars.items():
            self.writer.add_scalar(prefix + name, value, self.progress.step)
