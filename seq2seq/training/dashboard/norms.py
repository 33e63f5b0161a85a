"""The length of each module's weights and of its gradient."""

from collections import defaultdict

import torch

from seq2seq.training.learner import Learner
from seq2seq.training.schedule import Progress

_FIRST, _EVERY = 10, 50  # steps; measuring reads every weight and gradient once more


class Norms:
    def __init__(self, learner: Learner, progress: Progress) -> None:
        self.optimizer, self.progress = learner.optimizer, progress
        self.modules: dict[str, list[int]] = defaultdict(list)
        for index, (name, _) in enumerate(learner.network.named_parameters()):
            top, inner, *_ = name.split(".")
            self.modules[f"{top}.{inner}" if top == "decoder" else top].append(index)

    @torch.no_grad()
    def take(self, gradient_norm: float) -> dict[str, float]:
        if self.progress.step != _FIRST and self.progress.step % _EVERY:
            return {}
        weights = torch.stack([weight.norm() for weight in self.optimizer.parameters])
        groups = {"weight_norm": weights.cpu(), "weight_gradient_norm": self.optimizer.gradient_norms.cpu()}
        return {
            f"{group}/{module}": norms[own].norm().item()
            for group, norms in groups.items()
            for module, own in self.modules.items()
        }

    def close(self) -> None:
        pass
