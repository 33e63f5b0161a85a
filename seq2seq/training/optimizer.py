"""From gradients to new weights: clipping, skipping what is not finite, and the update rules."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from seq2seq.model.network import Seq2Seq
from seq2seq.training.config import TrainingConfig

_MOMENTUM, _SQUARES_DECAY, _GRAM_DECAY = 0.8, 0.98, 0.9
_ADAM_RMS = 0.2  # the usual size of Adam's update, so that one learning rate serves both rules
_EARLY_STEPS, _REFRESH_EVERY, _MEASURE_EVERY = 8, 16, 2
_DAMPING = 1e-4
_NEWTON_STEPS = 20


class Whitened(torch.optim.Optimizer):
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
        measure, refresh = (
            group["step"] <= _EARLY_STEPS or group["step"] % every == 0
            for every in (_MEASURE_EVERY, _REFRESH_EVERY)
        )
        taken = 1 - self.found_inf  # 0 leaves everything as it was, without asking the device
        for weight in group["params"]:
            state, gradient = self.state[weight], weight.grad.nan_to_num_(0, 0, 0)
            if not state:
                state["momentum"] = torch.zeros_like(weight)
                state["gram"] = weight.new_zeros(weight.shape[1], weight.shape[1])
            if measure:
                rounded = gradient.to(self.dtype)
                state["gram"].lerp_((rounded.t() @ rounded).float(), (1 - _GRAM_DECAY) * taken)
            if refresh:
                state["root"] = _inverse_root(state["gram"])
            state["momentum"].lerp_(gradient, (1 - _MOMENTUM) * taken)
            ahead = gradient.lerp_(state["momentum"], _MOMENTUM)  # Nesterov's momentum
            update = (ahead.to(self.dtype) @ state["root"].to(self.dtype)).float()
            rate, rms = group["lr"] * taken, (update.flatten().dot(update.flatten()) / update.numel()).sqrt()
            weight.mul_(1 - rate * group["weight_decay"])
            weight.addcmul_(update, -rate * _ADAM_RMS / rms.clamp(min=1e-20))


def _inverse_root(gram: Float[Tensor, "size size"]) -> Float[Tensor, "size size"]:
    """Up to a constant factor. eigh is the quicker on a CPU, but would make a GPU wait."""
    identity = torch.eye(len(gram), device=gram.device)
    damped = gram / gram.diagonal().mean().clamp(min=1e-30) + _DAMPING * identity
    if not gram.is_cpu:
        return _newton_schulz(damped, identity)
    values, vectors = torch.linalg.eigh(damped)
    return (vectors * values.clamp(min=_DAMPING).rsqrt()) @ vectors.t()


def _newton_schulz(matrix: Tensor, identity: Tensor) -> Tensor:
    """The coupled iteration, in which `root` and `inverse` tend to the matrix's ½ and -½ powers."""
    root, inverse = matrix / matrix.norm(), identity
    for _ in range(_NEWTON_STEPS):
        correction = torch.addmm(identity, inverse, root, beta=1.5, alpha=-0.5)
        root, inverse = root @ correction, correction @ inverse
    return inverse


class Optimizer:
    """Only linear layers are whitened. Embeddings, the output layer, biases and gains then take AdamW."""

    def __init__(self, network: Seq2Seq, config: TrainingConfig) -> None:
        self.parameters, self.clip = list(network.parameters()), config.clip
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
            # Newton-Schulz diverges on the negative eigenvalues that rounding to bfloat16 leaves.
            in_bfloat16 = config.precision == "bfloat16" and matrices[0].is_cpu
            self.rules.append(Whitened(matrices, decay, in_bfloat16))
        self.scales_loss = config.precision == "float16"
        self.loss_scale = self.parameters[0].new_tensor(1024.0 if self.scales_loss else 1.0)
        """Keeps float16 gradients from underflowing."""
        self.skipped = self.parameters[0].new_zeros(())
        """How many updates in a row were not finite."""

    def step(self, step: int, learning_rate: float) -> Float[Tensor, ""]:
        """Update the weights, unless the gradient is not finite. Returns its norm before clipping."""
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        norm = nn.utils.get_total_norm(gradients) / self.loss_scale
        failed = norm.isfinite().logical_not().float()
        torch._foreach_div_(gradients, self.loss_scale * (norm / self.clip).clamp(min=1))
        for rule in self.rules:
            rule.found_inf = failed
            for group in rule.param_groups:
                group.update(lr=learning_rate, step=step)
            if not (failed.is_mps and failed.item()):  # there, AdamW may not heed found_inf
                rule.step()
            rule.zero_grad()
        self.skipped = (self.skipped + 1) * failed
        if self.scales_loss:
            self.loss_scale = self.loss_scale * torch.where(failed > 0, 0.5, 1.0005)
        return norm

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
