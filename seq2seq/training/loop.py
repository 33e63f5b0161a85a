"""The training loop. It is the same for a translator and a language model."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict

import torch

from seq2seq.data.batching import Batches, BatchPlan
from seq2seq.errors import require, say
from seq2seq.training.folder import RunFolder
from seq2seq.training.interruptions import CLOCK, deferred_signals
from seq2seq.training.learner import Learner
from seq2seq.training.monitor import Monitor
from seq2seq.training.schedule import Progress, Schedule
from seq2seq.training.tensorboard import Board
from seq2seq.training.validation import Validator

_REPORT_EVERY = 10  # steps; reading the loss makes a GPU wait
_CHECKPOINT_EVERY = 300  # seconds, where validations are further apart than that
_LONGEST_STREAK = 20


class Trainer:
    def __init__(
        self,
        learner: Learner,
        validator: Validator,
        folder: RunFolder,
        progress: Progress,
        started: float,
        real: Batches | None,
    ) -> None:
        """`started` is when the command began, by `CLOCK`. `real` leaves out any synthetic pairs."""
        self.real = real
        self.learner, self.validator, self.folder, self.progress = learner, validator, folder, progress
        self.config, self.team = learner.config, learner.team
        self.schedule = Schedule(self.config, learner.batches.tokens)
        self.origin = started - progress.seconds
        self.saved_at = progress.seconds
        self.monitor: Monitor | None = None
        self.unreported: list[tuple[torch.Tensor, int]] = []

    def run(self) -> int:
        """Train to the end, or until a signal asks to stop, and save. Returns that signal's number, or 0."""
        progress, schedule = self.progress, self.schedule
        with deferred_signals() as signals, ExitStack() as stack:
            self._tick(signals)
            if progress.step == 0:
                progress.first_seconds = progress.seconds
            if self.team.leads:
                if progress.deadline and schedule.spent(progress) >= 1:
                    say("Starting up has left no time to train. Go on with --resume and more --minutes.")
                spent = schedule.spent(progress) if self.config.budget else None
                options, data = self.folder.load_record()
                valid = self.validator.sources, self.validator.targets
                board = Board(self.folder.events, self.validator.model, progress.step, options | data, valid)
                self.monitor = stack.enter_context(closing(Monitor(board, progress, spent)))
            if progress.parent_is_best and not progress.best:
                self._validate_and_save(signals)
                progress.first_seconds = progress.seconds
            for plan in self._plans():
                rate = schedule.learning_rate(progress)
                self.learner.network.dropout.rate = schedule.dropout(progress)
                loss, norm = self.learner.update(plan, progress.step, rate)
                progress.step, progress.batch = progress.step + 1, progress.batch + 1
                progress.tokens += plan.tokens
                self.unreported.append((loss, plan.tokens))
                stop = self._tick(signals)
                validating = schedule.validation_is_due(progress)
                if validating or progress.step % _REPORT_EVERY == 0:
                    self._report(learning_rate=rate, gradient_norm=norm.item())
                if validating:
                    self._validate_and_save(signals)
                elif stop or progress.seconds > self.saved_at + _CHECKPOINT_EVERY:
                    self.save_checkpoint()
                    if not progress.best:  # even before the first validation, there is then a model to try
                        self._save_weights()
                if progress.finished or stop:
                    break
            stack.close()  # first, so that a signal that comes meanwhile is not lost
            return self._tick(signals)

    def save_checkpoint(self) -> None:
        checkpoint, self.saved_at = (self.learner.state(), asdict(self.progress)), self.progress.seconds
        self.team.by_leader(lambda: self.folder.save_checkpoint(self.progress.step, checkpoint))

    def replace_lost_weights(self) -> None:
        if self.team.leads:
            say(
                f"The best weights in {self.folder.path} are lost, so the last checkpoint's take their place."
            )
        self.progress.best = {}
        self._validate_and_save([])

    def _plans(self) -> Iterator[BatchPlan]:
        progress = self.progress
        while True:
            batches = self.real if self.real and progress.real_only else self.learner.batches
            for plan in batches.plan((self.config.seed, progress.epoch))[progress.batch :]:
                if progress.real_only != self._wants_real_only():
                    break
                yield plan
            progress.epoch, progress.batch = progress.epoch + 1, 0
            progress.real_only = self._wants_real_only()

    def _wants_real_only(self) -> bool:
        return self.real is not None and self.schedule.is_past_synthetic(self.progress)

    def _tick(self, signals: list[int]) -> int:
        """Agree on the time and on any signal, so that all of the team take the same turns."""
        self.progress.seconds, stop = self.team.largest(CLOCK.now() - self.origin, max(signals, default=0))
        return int(stop)

    def _report(self, **scalars: float) -> None:
        require(
            self.learner.optimizer.skipped.item() < _LONGEST_STREAK,
            f"The last {_LONGEST_STREAK} gradients were not finite, so none was applied. "
            "Go on with --resume and a lower --learning-rate, or --precision float32.",
        )
        losses, counts = zip(*self.unreported, strict=True)
        self.unreported = []
        loss = sum(self.team.gathered(torch.stack(losses).sum().item())) / sum(counts)
        if self.monitor:
            norms = self.learner.optimizer.gradient_norms
            self.monitor.trained(self.progress, self.schedule.spent(self.progress), loss, norms, **scalars)

    def _validate_and_save(self, signals: list[int]) -> None:
        progress, began = self.progress, self.progress.seconds
        scores, samples = self.team.by_leader(self.validator)
        if self.schedule.record(progress, scores, self.validator.merit):
            progress.samples, self.validator.model.scores = samples.lines, scores
            self._save_weights()
        if self.monitor:
            self.monitor.validated(progress, scores, samples.pages)
        self._tick(signals)
        progress.closing_seconds = progress.seconds - began
        progress.finished = progress.step > 0 and self.schedule.decay(progress) == 0
        self.save_checkpoint()

    def _save_weights(self) -> None:
        self.team.by_leader(lambda: self.validator.model.save_weights(self.folder.path))
        if self.monitor:
            self.monitor.board.saved_weights(self.progress.step)
