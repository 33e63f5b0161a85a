"""The rows being decoded, which move through the positions in lockstep."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from seq2seq.decoding.records import Job
from seq2seq.stepper import State, Stepper
from seq2seq.tokens import SOS


class Rows(NamedTuple):
    """Each job's rows, about to choose the token at `position`. A value, like the state in it."""

    stepper: Stepper
    jobs: list[Job]
    position: int
    features: Float[Tensor, "rows features"]
    state: State
    history: Int[Tensor, "rows position"] | None
    """The tokens so far, kept only when a scorer reads them."""

    @staticmethod
    def after_sos(stepper: Stepper, jobs: list[Job], device: torch.device | str, history: bool) -> "Rows":
        sos = torch.full((len(jobs),), SOS, device=device)
        step = stepper.step(sos, stepper.start())
        return Rows(stepper, jobs, 0, step.features, step.state, sos[:, None][:, :0] if history else None)

    @property
    def width(self) -> int:
        return self.features.shape[0] // len(self.jobs)

    def per_row(self, per_job: Sequence[float]) -> Shaped[Tensor, " rows"]:
        values = torch.from_numpy(np.repeat(per_job, self.width))
        return values.to(self.features.device, non_blocking=True)

    def prefix_tokens(self) -> Int[Tensor, " rows"]:
        """The token that each row's prefix dictates here, or -1 past its end."""
        at = self.position
        return self.per_row([job.request.prefix[at] if at < job.start else -1 for job in self.jobs])

    def advance(
        self,
        tokens: Int[Tensor, " new"],
        parents: Int[Tensor, " new"] | None,
        kept: Int[Tensor, " kept"] | None = None,
    ) -> "Rows":
        """Extend row `parents[i]` (row i, if None) by `tokens[i]`. If jobs are dropped, `kept` stay."""
        jobs, state, history = self.jobs, self.state, self.history
        if parents is not None:
            state = state.select(parents, kept)
            history = None if history is None else history.index_select(0, parents)
        if kept is not None:
            jobs = [jobs[place] for place in kept.tolist()]
        if history is not None:
            history = torch.cat([history, tokens[:, None]], dim=1)
        step = self.stepper.step(tokens, state)
        return Rows(self.stepper, jobs, self.position + 1, step.features, step.state, history)

    def only(self, place: int) -> "Rows":
        """One job's row, of rows that are one to a job."""
        row, one = torch.tensor([place], device=self.features.device), slice(place, place + 1)
        history = None if self.history is None else self.history[one]
        state = self.state.select(row, row)
        return Rows(self.stepper, self.jobs[one], self.position, self.features[one], state, history)
