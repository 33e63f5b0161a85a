"""The training step and the training loop. They are the same for a translator and a language model."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from seq2seq.checkpoint import HISTORY_FILE, SavedModel, damaged, read_history
from seq2seq.data.batching import Batches, Examples
from seq2seq.data.dataset import PreparedCorpus
from seq2seq.errors import require, say
from seq2seq.evaluation.metrics import perplexity
from seq2seq.files import write_json
from seq2seq.kernels.device import autocast
from seq2seq.model.seq2seq import Carried, Seq2Seq
from seq2seq.tokens import EOS
from seq2seq.training import distributed
from seq2seq.training.augment import SHARD, Augmenter
from seq2seq.training.config import TrainingConfig
from seq2seq.training.distributed import is_main, on_main
from seq2seq.training.interruptions import CLOCK, deferred_signals
from seq2seq.training.optim import Optimizer
from seq2seq.training.run_dir import RunFolder
from seq2seq.training.sampled_softmax import CandidateSampler
from seq2seq.training.schedule import Progress, Schedule
from seq2seq.training.tensorboard import Board
from seq2seq.training.validate import Validation, Validator, describe
from seq2seq.types import Batch

_LOG_EVERY = 10  # steps; reading the loss makes a GPU wait
_QUICK_LOSS_EVERY = 50  # steps
_CHECKPOINT_EVERY = 300  # seconds, where validations are further apart than that
_MOST_SKIPPED = 20  # updates in a row
_SAMPLING_RAMP = 1000  # updates; an untrained model's own tokens are only noise


class StepBatch(NamedTuple):
    """One update's rows are shared out among the processes, and in each among `accumulate` parts."""

    parts: list[Batch]
    """This process's."""
    tokens: int
    """The targets of all the processes together."""


class Trainer:
    def __init__(
        self,
        model: SavedModel,
        corpus: PreparedCorpus,
        config: TrainingConfig,
        folder: RunFolder,
        augmenter: Augmenter | None,
    ) -> None:
        self.model, self.network, self.corpus = model, model.network, corpus
        self.config, self.folder, self.progress = config, folder, Progress()
        self.device = self.network.embedding.weight.device
        self.batches = self._batches_of(corpus.train)
        self.augmenter, epoch_tokens = augmenter, self.batches.tokens
        if augmenter and config.epochs:  # what it adds belongs to an epoch too
            shard = next(augmenter.shards(corpus.train, config.seed, 0))
            epoch_tokens = self._batches_of(shard).tokens * math.ceil(len(corpus.train) / SHARD)
        self.schedule = Schedule(config, epoch_tokens)
        self.validator = Validator(model, corpus, config.precision, self.batches.batch_tokens)
        distributed.broadcast_weights(self.network)
        self.optimizer = Optimizer(self.network, config)
        self.sampler = CandidateSampler(corpus.train.target, len(self.network.output.bias))
        self.random = self.network.dropout.generator = torch.Generator(self.device)
        self.carried: list[Carried] = [()] * config.accumulate
        """For each part, the decoder's state at the end of the last batch."""
        self.monitor: Monitor | None = None
        self.signals: list[int] = []
        self.origin = self.saved_at = 0.0

    def train_step(self, batch: StepBatch, step: int, learning_rate: float) -> tuple[Tensor, Tensor]:
        """One update. Returns this process's summed loss and the gradient's norm, both on the device."""
        network, config, optimizer = self.network, self.config, self.optimizer
        network.dropout.rate = self.schedule.dropout(self.progress)
        total = torch.zeros((), device=self.device)
        for index, part in enumerate(batch.parts):
            part, carried = self._prepared(part, step, index), self.carried[index] if part.continues else ()
            if rate := config.scheduled_sampling:
                with autocast(self.device, config.precision):
                    part = with_own_tokens(network, part, carried, rate * min(1.0, step / _SAMPLING_RAMP))

            # The forward pass under teacher forcing, and the cross-entropy.
            with autocast(self.device, config.precision):
                smoothed, loss, state = network(part, carried, config.label_smoothing)
            total += loss

            # BPTT. A language model's state goes on to the next batch, and detaching it truncates BPTT there.
            (smoothed * (optimizer.loss_scale * (1 / batch.tokens))).backward()
            if part.source is None:
                self.carried[index] = tuple(tuple(v.detach().nan_to_num() for v in layer) for layer in state)
        distributed.all_reduce_gradients(network)
        return total, optimizer.step(step, learning_rate)

    def _prepared(self, part: Batch, step: int, index: int) -> Batch:
        """A part on the device. Its place sets its masks and candidates, so no random state is saved."""
        place = [self.config.seed, step, distributed.rank() * self.config.accumulate + index]
        seed = int(np.random.SeedSequence(place).generate_state(1)[0])
        self.random.manual_seed(seed)
        if self.device.type == "cpu" and self.schedule.samples_softmax(self.progress):
            part = self.sampler.draw(part, seed)
        return part.to(self.device)

    def epoch_batches(self, examples: Examples, seed: int, epoch: int, start: int) -> Iterator[StepBatch]:
        """An epoch's batches from number `start` on. They depend on nothing else, so a run can resume."""
        shards = self.augmenter.shards(examples, seed, epoch) if self.augmenter else [examples]
        plans = ((own, plan) for own in map(self._batches_of, shards) for plan in own.plan((seed, epoch)))
        own = self.config.accumulate
        first, count = distributed.rank() * own, distributed.world_size() * own
        for batches, plan in islice(plans, start, None):
            yield StepBatch([batches.build(plan.part(first + i, count)) for i in range(own)], plan.tokens)

    def _batches_of(self, examples: Examples) -> Batches:
        tokens = (self.config.batch_tokens or 1) * self.config.accumulate * distributed.world_size()
        return Batches(examples, tokens, self.network.config.window, self.network.config.carry_state)

    def endless_batches(self) -> Iterator[StepBatch]:
        """Epoch after epoch. One ends early when the synthetic pairs are to be left out, or taken again."""
        progress, has_synthetic = self.progress, bool(self.corpus.report.synthetic.used)
        while True:
            examples = self.corpus.real if progress.real_only else self.corpus.train
            for batch in self.epoch_batches(examples, self.config.seed, progress.epoch, progress.batch):
                if has_synthetic and progress.real_only != self.schedule.is_past_synthetic(progress):
                    break
                yield batch
            progress.epoch, progress.batch = progress.epoch + 1, 0
            progress.real_only = has_synthetic and self.schedule.is_past_synthetic(progress)

    def run(self) -> int:
        """Train to the end, or until a signal asks to stop, and save. Returns that signal's number, or 0."""
        progress, schedule = self.progress, self.schedule
        with deferred_signals() as self.signals, ExitStack() as stack:
            self._tick()
            if progress.step == 0:
                progress.first_seconds = progress.seconds
            if is_main():
                if progress.deadline and schedule.spent(progress) >= 1:
                    say("Starting up has left no time to train. Go on with --resume and more --minutes.")
                self.monitor = stack.enter_context(closing(Monitor(self)))
            if progress.parent_is_best and not progress.best:  # the pretrained model is the one to beat
                self.validate()
                progress.first_seconds = progress.seconds
            losses, tokens = [], 0  # since the last log
            for batch in self.endless_batches():
                rate = schedule.learning_rate(progress)
                loss, norm = self.train_step(batch, progress.step, rate)
                progress.step, progress.batch = progress.step + 1, progress.batch + 1
                progress.tokens, tokens = progress.tokens + batch.tokens, tokens + batch.tokens
                losses.append(loss)
                stop = self._tick()
                validating = schedule.validation_is_due(progress)
                if validating or progress.step % _LOG_EVERY == 0:
                    self._log(losses, tokens, learning_rate=rate, gradient_norm=norm.item())
                    losses, tokens = [], 0
                if validating:
                    self.validate()
                elif stop or progress.seconds > self.saved_at + _CHECKPOINT_EVERY:
                    self.save_checkpoint()
                    if not progress.best:  # even before the first validation, there is then a model to try
                        self._save_weights()
                if progress.finished or stop:
                    break
            stack.close()  # first, so that a signal that comes meanwhile is not lost
            return self._tick()

    def _tick(self) -> int:
        """Read the clock and any signal. The processes agree on both, so that all take the same turns."""
        self.progress.seconds, stop = distributed.all_max(
            CLOCK.now() - self.origin, max(self.signals, default=0)
        )
        return int(stop)

    def _log(self, losses: list[Tensor], tokens: int, **scalars: float) -> None:
        require(
            self.optimizer.skipped.item() < _MOST_SKIPPED,
            f"The last {_MOST_SKIPPED} gradients were not finite, so none was applied. "
            "Go on with --resume and a lower --learning-rate, or --precision float32.",
        )
        loss = sum(distributed.all_gather(torch.stack(losses).sum().item())) / tokens
        if self.monitor:
            self.monitor.trained(loss, scalars, self.optimizer.gradient_norms)
            if self.progress.step % _QUICK_LOSS_EVERY == 0:  # only for the curve: it decides nothing
                self.network.eval()
                self.monitor.sampled(self.validator.quick_loss())
                self.network.train()

    def validate(self) -> None:
        """Score the weights, keep them if they are the best so far, and save a checkpoint."""
        progress, began = self.progress, self.progress.seconds
        is_last = self.schedule.decay(progress) == 0  # a quick validation must not reopen a spent budget
        self.network.eval()
        result = on_main(self.validator)
        self.network.train()
        if self.schedule.record(progress, result.scores, self.validator.metric):
            progress.samples, self.model.scores = result.samples.lines, result.scores
            self._save_weights()
        if self.monitor:
            self.monitor.validated(result)
        self._tick()
        progress.closing_seconds = progress.seconds - began
        progress.finished = progress.step > 0 and (is_last or self.schedule.decay(progress) == 0)
        self.save_checkpoint()

    def _save_weights(self) -> None:
        on_main(self.model.save_weights, self.folder.path)
        if self.monitor:
            self.monitor.board.saved_weights(self.progress.step)

    def save_checkpoint(self) -> None:
        stacked = [{str(i): torch.stack(layer).cpu() for i, layer in enumerate(own)} for own in self.carried]
        parts = [own for share in distributed.all_gather(stacked) for own in share]
        groups = {"weights": self.network.state_dict(), "optimizer": self.optimizer.state()}
        groups |= {f"carried{part}": own for part, own in enumerate(parts)}
        tensors = {f"{group}/{name}": t for group, own in groups.items() for name, t in own.items()}
        on_main(write_json, self.folder.path / HISTORY_FILE, self.model.history)
        on_main(self.folder.save_checkpoint, self.progress.step, (tensors, asdict(self.progress)))
        self.saved_at = self.progress.seconds

    def load_checkpoint(self) -> None:
        tensors, metadata = on_main(self.folder.load_checkpoint)

        def group(name: str) -> dict[str, Tensor]:
            return {key.split("/")[1]: t for key, t in tensors.items() if key.split("/")[0] == name}

        try:
            self.progress = Progress(**metadata)
            self.network.load_state_dict(group("weights"))
            self.optimizer.restore(group("optimizer"))
            for index in range(self.config.accumulate):
                own = group(f"carried{distributed.rank() * self.config.accumulate + index}")
                self.carried[index] = tuple(own[str(i)].to(self.device).unbind() for i in range(len(own)))
        except (RuntimeError, LookupError, TypeError, ValueError):
            raise damaged(self.folder.path) from None
        history = on_main(read_history, self.folder.path)
        self.model.history = [row for row in history if row["step"] <= self.progress.step]


@torch.no_grad()
def with_own_tokens(network: Seq2Seq, batch: Batch, carried: Carried, rate: float) -> Batch:
    """Scheduled sampling (Bengio et al. 2015): a coin decides whether each input is the decoder's own token.

    No gradient flows through a choice of token. So this pass only settles the inputs, step by step, and
    the update then unrolls over them as fast as it does under teacher forcing.
    """
    inputs = batch.inputs.clone()
    coins = torch.rand(inputs.shape, device=inputs.device, generator=network.dropout.generator) < rate
    coins &= inputs > EOS  # sos and padding stay
    network.eval()
    state = network.state_before(batch, carried)
    for t in range(1, len(inputs)):
        features, state, _ = network.decoder.step(network.fed(inputs[t - 1]), state)
        own = network.output(features).argmax(-1)
        inputs[t] = torch.where(coins[t] & (own > EOS), own, inputs[t])  # eos is never fed
    network.train()
    return batch._replace(inputs=inputs)


class Monitor:
    """The progress bar, TensorBoard and the history. A write to a closed terminal must not stop the run."""

    def __init__(self, trainer: Trainer) -> None:
        self.progress, self.schedule, has_budget = trainer.progress, trainer.schedule, trainer.config.budget
        self.history = trainer.model.history
        options, data = trainer.folder.load_record()
        valid = trainer.validator.sources, trainer.validator.targets
        self.board = Board(trainer.folder.events, trainer.model, self.progress.step, options | data, valid)
        is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self.bar = tqdm(
            total=1.0 if has_budget else None,
            initial=min(1.0, self.schedule.spent(self.progress)),
            bar_format="{l_bar}{bar}| {remaining} left{postfix}" if has_budget else "{elapsed}{postfix}",
            mininterval=0.5 if is_watched else 30,  # a log file needs few lines
            miniters=0,
            dynamic_ncols=True,
        )
        self.since = time.perf_counter(), self.progress.tokens

    def trained(self, loss: float, scalars: dict[str, float], gradient_norms: Tensor) -> None:
        progress, now = self.progress, time.perf_counter()
        speed = (progress.tokens - self.since[1]) / (now - self.since[0])
        self.since = now, progress.tokens
        scalars |= {"loss": loss, "perplexity": perplexity(loss), "tokens_per_second": speed}
        self._record(scalars)
        self.board.trained(progress.step, scalars, gradient_norms)
        self.bar.set_postfix_str(
            f"step {progress.step:,}, loss {loss:.2f}, {speed:,.0f} tokens/s", refresh=False
        )
        with suppress(OSError):
            self.bar.update(min(self.schedule.spent(progress), 1.0) - self.bar.n)

    def sampled(self, loss: float | None) -> None:
        if loss is not None:
            self._record({"valid_quick_loss": loss})
            self.board.sampled(self.progress.step, loss)

    def validated(self, result: Validation) -> None:
        progress = self.progress
        self._record({f"valid_{name}": score for name, score in result.scores.items()})
        self.board.validated(progress.step, result.scores, progress.best, result.samples.pages)
        where = f"epoch {progress.epoch + 1}" if progress.step else "before training"
        with suppress(OSError):
            self.bar.write(f"Step {progress.step:,}, {where}: {describe(result.scores)}", sys.stderr)
        self.since = time.perf_counter(), progress.tokens

    def _record(self, values: dict[str, float]) -> None:
        progress = self.progress
        if not self.history or self.history[-1]["step"] != progress.step:
            self.history.append(
                {"step": progress.step, "epoch": progress.epoch + 1, "seconds": progress.seconds}
            )
        self.history[-1] |= values

    def close(self) -> None:
        if self.progress.finished:  # a notebook shows a bar that is not full as a failure
            self.bar.n = 1.0
        with suppress(OSError):
            self.bar.close()
        self.board.close()
