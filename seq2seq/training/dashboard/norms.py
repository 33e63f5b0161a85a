"""The length of each module's weights and of its gradient."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from seq2seq.training.learner import Learner
from seq2seq.training.schedule import Progress

_FIRST, _EVERY = 10, 50  # steps; measuring reads every weight and gradient once more


class Norms:
    """Gradients are gone when an update returns, so they are measured by a hook inside it."""

    def __init__(self, learner: Learner, progress: Progress) -> None:
        self.progress = progress
        self.modules: dict[str, list[Tensor]] = defaultdict(list)
        for name, parameter in learner.network.named_parameters():
            top, inner, *_ = name.split(".")
            self.modules[f"{top}.{inner}" if top == "decoder" else top].append(parameter)
        self.measured: Tensor | None = None
        """The weights' norms and the gradients'. They stay on the device, so that it is not waited for."""
        self.hook = learner.optimizer.rules[0].register_step_pre_hook(self._measure)

    def take(self, gradient_norm: float) -> dict[str, float]:
        """What was measured since the last call. `gradient_norm` is the whole gradient's, unclipped."""
        if self.measured is None:
            return {}
        (weights, gradients), self.measured = self.measured.cpu(), None
        # The hook sees gradients that are clipped, which scales them all alike.
        gradients = gradients * gradient_norm / gradients.norm()
        return {
            f"{group}/{module}": value
            for group, values in (("weight_norm", weights), ("weight_gradient_norm", gradients))
            for module, value in zip(self.modules, values.tolist(), strict=True)
        }

    def close(self) -> None:
        self.hook.remove()

    @torch.no_grad()
    def _measure(self, *_: object) -> None:
        step = self.progress.step + 1
        if step == _FIRST or step % _EVERY == 0:
            self.measured = torch.stack([_norms(own) for own in self.modules.values()], 1)


def _norms(weights: list[Tensor]) -> Tensor:
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    return torch.stack([nn.utils.get_total_norm(own).to(weights[0]) for own in (weights, gradients)])
