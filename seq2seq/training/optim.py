"""The optimisers: Shampoo for linear layers, AdamW or SGD, and skipping an update that is not finite."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from seq2seq.model.seq2seq import Seq2Seq
from seq2seq.training.config import TrainingConfig

_MOMENTUM, _SQUARES_DECAY, _GRAM_DECAY = 0.8, 0.98, 0.9
_ADAM_RMS = 0.2  # the usual size of Adam's update, so that one learning rate serves both rules
_EARLY_STEPS, _REFRESH_EVERY, _MEASURE_EVERY = 8, 16, 2
_DAMPING = 1e-4


class Shampoo(torch.optim.Optimizer):
    """ΔW ∝ -M (Σ GᵀG)^-½, for gradients G with momentum M: one-sided Shampoo (Gupta et al. 2018).

    A layer's inputs are strongly correlated, so a plain gradient moves it along a few directions only.
    This evens the directions out, as Muon does. But the inverse root changes slowly and is reused, so a
    step costs under two matrix products in place of Muon's fifteen.
    """

    found_inf: Tensor
    """1 if the step is to be skipped, as torch.amp.GradScaler tells a fused optimiser."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float, in_bfloat16: bool) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay, "step": 0})
        self.dtype = torch.bfloat16 if in_bfloat16 else torch.float32

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        weights = group["params"]
        taken = 1 - self.found_inf  # 0 leaves everything as it was, without asking the device
        step = group["step"]
        for weight in weights:
            self._observe(weight, taken, measure=step <= _EARLY_STEPS or step % _MEASURE_EVERY == 0)
        if step <= _EARLY_STEPS or step % _REFRESH_EVERY == 0:
            for size in {weight.shape[1] for weight in weights}:  # a GPU takes a stack in the time of one
                states = [self.state[weight] for weight in weights if weight.shape[1] == size]
                roots = inverse_roots(torch.stack([state["gram"] for state in states]))
                for state, root in zip(states, roots, strict=True):
                    state["root"].copy_(root)
        for weight in weights:
            self._update(weight, group["lr"] * taken, group["weight_decay"])

    def _observe(self, weight: Any, taken: Tensor, measure: bool) -> None:
        state, gradient = self.state[weight], weight.grad.nan_to_num_(0, 0, 0)
        if not state:
            state["momentum"] = torch.zeros_like(weight)
            state["gram"], state["root"] = (
                weight.new_zeros(weight.shape[1], weight.shape[1]) for _ in range(2)
            )
        if measure:
            rounded = gradient.to(self.dtype)
            state["gram"].lerp_((rounded.t() @ rounded).float(), (1 - _GRAM_DECAY) * taken)
        state["momentum"].lerp_(gradient, (1 - _MOMENTUM) * taken)

    def _update(self, weight: Any, rate: Tensor, decay: float) -> None:
        state = self.state[weight]
        ahead = weight.grad.lerp_(state["momentum"], _MOMENTUM)  # Nesterov's momentum
        update = (ahead.to(self.dtype) @ state["root"].to(self.dtype)).float()
        rms = (update.flatten().dot(update.flatten()) / update.numel()).sqrt()
        weight.mul_(1 - rate * decay)
        weight.addcmul_(update, -rate * _ADAM_RMS / rms.clamp(min=1e-20))


def inverse_roots(grams: Float[Tensor, "count size size"]) -> Float[Tensor, "count size size"]:
    """Each up to a constant factor.

    Rounding to bfloat16 or TF32 leaves negative eigenvalues. They are clamped here, where an iteration such
    as Newton-Schulz would diverge on them.
    """
    means = grams.diagonal(dim1=1, dim2=2).mean(1)[:, None, None]
    damped = grams / means.clamp(min=1e-30) + _DAMPING * torch.eye(grams.shape[1], device=grams.device)
    values, vectors = torch.linalg.eigh(damped.cpu() if grams.is_mps else damped)
    return (vectors * values.clamp(min=_DAMPING).rsqrt()[:, None]) @ vectors.mT


class Optimizer:
    """Shampoo takes only linear layers. Embeddings, the output layer, biases and gains then take AdamW."""

    def __init__(self, network: Seq2Seq, config: TrainingConfig) -> None:
        self.parameters = list(network.parameters())
        layers = [m for m in network.modules() if isinstance(m, nn.Linear) and m is not network.output]
        matrices = [layer.weight for layer in layers if config.optimizer == "whitened"]
        rest = [p for p in self.parameters if not any(p is matrix for matrix in matrices)]
        decay = config.weight_decay or 0.0
        groups: list[dict[str, Any]] = [
            {"params": [p for p in rest if p.ndim > 1], "weight_decay": decay},
            {"params": [p for p in rest if p.ndim == 1], "weight_decay": 0.0},
        ]
        self.rules: list[Any] = [
            torch.optim.SGD(groups, fused=True)
            if config.optimizer == "sgd"
            else torch.optim.AdamW(groups, betas=(_MOMENTUM, _SQUARES_DECAY), fused=True)
        ]
        if matrices:
            self.rules.append(Shampoo(matrices, decay, in_bfloat16=config.precision == "bfloat16"))
        self.scales_loss = config.precision == "float16"
        self.loss_scale = self.parameters[0].new_tensor(1024.0 if self.scales_loss else 1.0)
        """Keeps float16 gradients from underflowing."""
        self.skipped = self.parameters[0].new_zeros(())
        """How many updates in a row were not finite."""
        self.gradient_norms = self.parameters[0].new_zeros(len(self.parameters))
        """Each parameter's, at the last update and before clipping."""

    def gradients(self) -> tuple[list[Tensor], Float[Tensor, ""]]:
        """The gradients, which carry the loss scale, and their joint norm without it."""
        for parameter in self.parameters:
            if parameter.grad is None:  # the loss does not depend on it
                parameter.grad = torch.zeros_like(parameter)
        gradients: list[Any] = [parameter.grad for parameter in self.parameters]
        norms = torch.stack(torch._foreach_norm(gradients))
        torch.div(norms, self.loss_scale, out=self.gradient_norms)
        return gradients, norms.norm() / self.loss_scale

    def step(self, step: int, learning_rate: float, is_finite: Tensor) -> None:
        """Update the weights if the gradient is finite, and clear it."""
        failed = is_finite.logical_not().float()
        for rule in self.rules:
            rule.found_inf = failed
            for group in rule.param_groups:
                group.update(lr=learning_rate, step=step)
            if not (failed.is_mps and failed.item()):  # there, AdamW may not heed found_inf
                rule.step()
            rule.zero_grad()
        self.skipped.add_(1).mul_(failed)
        if self.scales_loss:
            self.loss_scale.mul_(torch.where(failed > 0, 0.5, 1.0005))

    def state(self) -> dict[str, Tensor]:
        state = {"loss_scale": self.loss_scale, "skipped": self.skipped}
        for number, rule in enumerate(self.rules):
            for index, own in rule.state_dict()["state"].items():
                state |= {f"{number}.{index}.{name}": tensor for name, tensor in own.items()}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        self.skipped.copy_(state.pop("skipped"))
        self.loss_scale.copy_(state.pop("loss_scale"))
        nested: list[dict[int, dict[str, Tensor]]] = [defaultdict(dict) for _ in self.rules]
        for key, tensor in state.items():
            number, index, name = key.split(".")
            nested[int(number)][int(index)][name] = tensor
        for rule, own in zip(self.rules, nested, strict=True):
            rule.load_state_dict(rule.state_dict() | {"state": dict(own)})
