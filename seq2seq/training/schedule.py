"""How far a run has come, and the learning rate and dropout that follow from that."""

import math
from dataclasses import dataclass, field

from seq2seq.errors import require
from seq2seq.training.config import TrainingConfig

_WARM_UP_STEPS, _WARM_UP_SHARE = 100, 0.05
_DECAY_SHARE = 0.7
_DECAY_AFTER_PLATEAU, _DECAY_AFTER_PLATEAU_IN_A_BUDGET = 1, 3  # times the updates before it
_TIMING_SHARE = 0.4  # by here a budget in minutes validates once, to learn how long the last one will take
_LAST_SHARE = 0.95  # after this, the last validation is too near for another
_MOST_DROPOUT = 0.35
_REAL_ONLY_SHARE, _FULL_SOFTMAX_SHARE = 0.5, 0.15  # of the decay


@dataclass
class Progress:
    """With the weights, the optimiser and the carried state, all that a resumed run needs."""

    step: int = 0
    epoch: int = 0
    batch: int = 0
    """The next batch's place in its epoch."""
    real_only: bool = False
    """Whether this epoch leaves out the synthetic pairs."""
    tokens: int = 0
    seconds: float = 0.0
    """What the run's commands have taken so far."""
    budget: dict[str, float] = field(default_factory=dict)
    first_seconds: float = 0.0
    """The value of `seconds` at the first update."""
    deadline: float | None = None
    """The value of `seconds` at which a budget in minutes ends."""
    closing_seconds: float = 0.0
    """What the last validation took."""
    best: dict[str, float] = field(default_factory=dict)
    """The scores of the weights that are kept."""
    samples: list[str] = field(default_factory=list)
    """Some of their outputs."""
    parent_is_best: bool = False
    """Whether they are still the weights of the model that the run started from."""
    lowest_loss: float | None = None
    stale: int = 0
    """Validations since the last improvement."""
    plateau_step: int | None = None
    finished: bool = False

    def forget_plateau(self) -> None:
        self.finished, self.stale, self.plateau_step = False, 0, None


class Schedule:
    """Warm-up, a constant rate, then a straight decay to zero that the budget or a plateau starts."""

    def __init__(self, config: TrainingConfig, epoch_tokens: int) -> None:
        self.config, self.epoch_tokens = config, epoch_tokens

    def apply_budget(self, progress: Progress, timed: bool) -> None:
        """Take up a new budget. Steps and epochs count from the run's start, and minutes from now.

        The same budget again only finishes an unfinished run, unless it is minutes typed anew (`timed`).
        """
        budget, minutes = self.config.budget, self.config.minutes
        if budget != progress.budget or (progress.finished and timed):
            progress.budget, progress.deadline = budget, minutes and progress.seconds + 60 * minutes
            progress.forget_plateau()
            require(
                minutes or self.spent(progress) < 1,
                f"This run has had {progress.step:,} steps, or {progress.tokens / self.epoch_tokens:.1f} "
                "epochs. --steps and --epochs count from its start, so give a larger number.",
            )

    def spent(self, progress: Progress) -> float:
        """The share of the budget that is used up; 0 if there is none."""
        if self.config.steps:
            return progress.step / self.config.steps
        if self.config.epochs:
            return progress.tokens / (self.config.epochs * self.epoch_tokens)
        if progress.deadline:
            reserve = 1.25 * progress.closing_seconds + 1.5  # the last validation and checkpoint, and leaving
            allowed = progress.deadline - reserve - progress.first_seconds
            return (progress.seconds - progress.first_seconds) / allowed if allowed > 0 else 1.0
        return 0.0

    def decay(self, progress: Progress) -> float:
        """The share of the full learning rate that is left. It falls from 1 to 0, where the run ends."""
        left = min(1.0, (1 - self.spent(progress)) / _DECAY_SHARE)
        if progress.plateau_step:
            # Much of the gain comes while the rate falls, so a plateau at the full rate is not the end.
            times = _DECAY_AFTER_PLATEAU_IN_A_BUDGET if self.config.budget else _DECAY_AFTER_PLATEAU
            length = times * progress.plateau_step
            left = min(left, 1 - (progress.step - progress.plateau_step) / length)
        return max(0.0, left)

    def learning_rate(self, progress: Progress) -> float:
        full = self.config.learning_rate
        assert full, "the config must be resolved"
        if self.config.halve_after:
            return full * 0.5 ** max(0, progress.epoch + 1 - self.config.halve_after)
        warm = max((progress.step + 1) / _WARM_UP_STEPS, self.spent(progress) / _WARM_UP_SHARE)
        return full * min(warm, self.decay(progress))

    def dropout(self, progress: Progress) -> float:
        """The dropout rate. It grows with each epoch from 0, since text seen once cannot be memorised."""
        if self.config.dropout is not None:
            return self.config.dropout
        return min(_MOST_DROPOUT, (self.config.dropout_growth or 0.0) * progress.epoch)

    def samples_softmax(self, progress: Progress) -> bool:
        """Whether updates score a sample of the vocabulary. The last ones score all, to calibrate it."""
        return self.config.sampled_softmax and self.decay(progress) > _FULL_SOFTMAX_SHARE

    def is_past_synthetic(self, progress: Progress) -> bool:
        """Whether only real pairs are used now. Synthetic ones also teach a model to distrust the source."""
        return self.decay(progress) < _REAL_ONLY_SHARE

    def validation_is_due(self, progress: Progress) -> bool:
        spent = self.spent(progress)
        on_schedule = progress.step % (self.config.validate_every or 1) == 0
        untimed = bool(progress.deadline) and not progress.closing_seconds and spent > _TIMING_SHARE
        return self.decay(progress) == 0 or ((on_schedule or untimed) and spent < _LAST_SHARE)

    def record(self, progress: Progress, scores: dict[str, float], metric: str) -> bool:
        """Note a validation, and say whether it is the best by the score named `metric`."""
        if progress.step == 0:  # a pretrained model's loss must not use up patience, since a run may dip
            progress.best = scores
            return True
        sign = -1 if metric == "loss" else 1
        gain = sign * (scores[metric] - progress.best[metric]) if progress.best else math.inf
        lower_loss = progress.lowest_loss is None or scores["loss"] < progress.lowest_loss
        progress.stale = 0 if lower_loss or gain > 0 else progress.stale + 1
        is_best = gain > 0 or (gain == 0 and not progress.parent_is_best)
        if is_best:
            progress.best, progress.parent_is_best = scores, False
        if lower_loss:
            progress.lowest_loss = scores["loss"]
        if 0 < self.config.patience <= progress.stale and not progress.plateau_step:
            progress.plateau_step = progress.step
        return is_best
