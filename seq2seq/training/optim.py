"""The optimisers: Shampoo for linear layers, AdamW or SGD, and skipping an update that is not finite."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from seq2seq.model.seq2seq import Seq2Seq
from seq2seq.training.config import TrainingConfig

_MOMENTUM, _SQUARES_DECAY, _GRAM_DECAY, _ROWS_DECAY = 0.8, 0.98, 0.9, 0.95
_ADAM_RMS = 0.2  # the usual size of Adam's update, so that one learning rate serves both rules
_EARLY_STEPS, _REFRESH_EVERY, _MEASURE_EVERY = 8, 16, 2
_DAMPING, _ROWS_DAMPING, _TINY = 1e-4, 1e-3, 1e-30


class Shampoo(torch.optim.Optimizer):
    """ΔW ∝ -M (Σ GᵀG)^-½, for gradients G with momentum M: one-sided Shampoo (Gupta et al. 2018).

    A layer's inputs are strongly correlated, so a plain gradient moves it along a few directions only.
    This evens the directions out, as Muon does. But the inverse root changes slowly and is reused, so a
    step costs under two matrix products in place of Muon's fifteen. Each output's row of the update is then
    divided by its usual length, as in NorMuon (Li et al. 2025), so that no unit lags behind.
    """

    found_inf: Tensor
    """1 if the step is to be skipped, as torch.amp.GradScaler tells a fused optimiser."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float, in_bfloat16: bool) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})
        self.dtype = torch.bfloat16 if in_bfloat16 else torch.float32
        self.weights: list[Any] = self.param_groups[0]["params"]
        self.measures = True
        """Whether the next step adds to Σ GᵀG."""
        for weight in self.weights:
            eye = torch.eye(weight.shape[1], device=weight.device)
            self.state[weight] = {"momentum": torch.zeros_like(weight), "gram": 0 * eye, "root": eye}
            self.state[weight]["rows"] = weight.new_zeros(len(weight), 1)

    def refresh(self) -> None:
        """Compute the inverse roots anew."""
        for size in {weight.shape[1] for weight in self.weights}:  # a GPU takes a stack in the time of one
            states = [self.state[weight] for weight in self.weights if weight.shape[1] == size]
            roots = inverse_roots(torch.stack([state["gram"] for state in states]))
            torch._foreach_copy_([state["root"] for state in states], roots.unbind())

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        taken = 1 - self.found_inf  # 0 leaves everything as it was, without asking the device
        rate = group["lr"] * taken
        to_gram, to_momentum, to_rows = ((1 - d) * taken for d in (_GRAM_DECAY, _MOMENTUM, _ROWS_DECAY))
        torch._foreach_mul_(self.weights, 1 - rate * group["weight_decay"])
        for weight in self.weights:
            state, gradient = self.state[weight], weight.grad.nan_to_num_(0, 0, 0)
            if self.measures:
                rounded = gradient.to(self.dtype)
                state["gram"].lerp_((rounded.t() @ rounded).float(), to_gram)
            state["momentum"].lerp_(gradient, to_momentum)
            ahead = gradient.lerp_(state["momentum"], _MOMENTUM)  # Nesterov's momentum
            update = (ahead.to(self.dtype) @ state["root"].to(self.dtype)).float()

            squares = torch.linalg.vector_norm(update, dim=1, keepdim=True).square() / update.shape[1]
            usual = state["rows"].lerp_(squares / (squares.mean() + _TINY), to_rows)
            usual = usual + (_ROWS_DAMPING * usual.mean() + _TINY)
            mean_square = (squares / usual).mean()
            weight.addcmul_(update, -rate * _ADAM_RMS * (usual * mean_square + _TINY).rsqrt())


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
        self.clip = config.clip
        self.rules: list[Any] = [
            torch.optim.SGD(groups, fused=True)
            if config.optimizer == "sgd"
            else torch.optim.AdamW(groups, betas=(_MOMENTUM, _SQUARES_DECAY), fused=True)
        ]
        self.shampoo = Shampoo(matrices, decay, config.precision == "bfloat16") if matrices else None
        self.rules += [self.shampoo] if self.shampoo else []
        for parameter in self.parameters:  # E's sparse gradients are added to this, and the loss may miss one
            parameter.grad = torch.zeros_like(parameter)
        self.scales_loss = config.precision == "float16"
        self.loss_scale = self.parameters[0].new_tensor(1024.0 if self.scales_loss else 1.0)
        """Keeps float16 gradients from underflowing."""
        self.skipped = self.parameters[0].new_zeros(())
        """How many updates in a row were not finite."""
        self.gradient_norms = self.parameters[0].new_zeros(len(self.parameters))
        """Each parameter's, at the last update and before clipping."""

    def step(self, step: int, learning_rate: float) -> Float[Tensor, ""]:
        """Update the weights if the gradient is finite, and clear it. Returns its norm."""
        gradients: list[Any] = [parameter.grad for parameter in self.parameters]
        torch.div(torch.stack(torch._foreach_norm(gradients)), self.loss_scale, out=self.gradient_norms)
        norm = self.gradient_norms.norm()

        # Clip the gradient to a length of at most `clip` (Pascanu et al. 2013), and move the weights.
        torch._foreach_div_(gradients, self.loss_scale * (norm / self.clip).clamp(min=1))
        failed = norm.isfinite().logical_not().float()
        is_early = step < _EARLY_STEPS
        for rule in self.rules:
            rule.found_inf, rule.measures = failed, is_early or step % _MEASURE_EVERY == 0
            for group in rule.param_groups:
                group["lr"] = learning_rate
            if not (failed.is_mps and failed.item()):  # there, AdamW may not heed found_inf
                rule.step()
        torch._foreach_zero_(gradients)
        if self.shampoo and (is_early or step % _REFRESH_EVERY == 0):
            self.shampoo.refresh()
        self.skipped.add_(1).mul_(failed)
        if self.scales_loss:
            self.loss_scale.mul_(torch.where(failed > 0, 0.5, 1.0005))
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
            fresh = rule.state_dict()  # what an older checkpoint lacks starts afresh
            merged = {i: fresh["state"].get(i, {}) | own[i] for i in {*fresh["state"], *own}}
            rule.load_state_dict(fresh | {"state": merged})
