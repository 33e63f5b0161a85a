"""One update: teacher forcing, cross-entropy, BPTT and a step of the optimiser."""

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from seq2seq.data.batching import Batches, BatchPlan
from seq2seq.kernels.device import autocast
from seq2seq.kernels.graphs import Graphed
from seq2seq.model.seq2seq import Carried, Seq2Seq
from seq2seq.training.config import TrainingConfig
from seq2seq.training.optimizer import Optimizer
from seq2seq.training.scheduled_sampling import with_own_tokens
from seq2seq.training.team import Team
from seq2seq.types import Batch

_SAMPLING_RAMP = 1000  # updates; an untrained model's own tokens are only noise


class Learner:
    """Each batch's rows are shared out among the team's processes and the accumulated parts."""

    def __init__(self, network: Seq2Seq, batches: Batches, config: TrainingConfig, team: Team) -> None:
        self.network, self.batches, self.config, self.team = network, batches, config, team
        self.device = network.embedding.weight.device
        if team.size > 1:
            for weight in network.parameters():
                dist.broadcast(weight.detach(), 0)
        self.optimizer = Optimizer(network, config)
        self.random = network.dropout.generator = torch.Generator(self.device)
        self.backpropagate = Graphed(self._backpropagate, self.device, self.random)
        self.carried: list[Carried] = [()] * config.accumulate
        """For each part, the decoder's state at the end of the last batch."""

    def update(self, plan: BatchPlan, step: int, learning_rate: float) -> tuple[Tensor, Tensor]:
        """Returns this process's summed loss and the gradient's norm, both still on the device."""
        config, team, rate = self.config, self.team, self.network.dropout.rate
        sampling = config.scheduled_sampling * min(1.0, step / _SAMPLING_RAMP)
        total = torch.zeros((), device=self.device)
        for index in range(config.accumulate):
            part = team.rank * config.accumulate + index
            batch = self.batches.build(plan.part(part, team.size * config.accumulate))
            batch = (batch.rounded() if self.backpropagate.enabled else batch).to(self.device)
            carried = self.carried[index] if batch.continues else ()
            self._seed(step, part)
            loss, self.carried[index] = self.backpropagate(
                batch, carried, 1 / plan.tokens, float(rate), sampling
            )
            total += loss
        self.network.dropout.rate = rate
        if team.size > 1:
            gradients = [p.grad for p in self.network.parameters() if p.grad is not None]
            flat = torch.cat([gradient.flatten() for gradient in gradients])
            dist.all_reduce(flat)
            for gradient, summed in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
                gradient.copy_(summed.view_as(gradient))
        return total, self.optimizer.step(step, learning_rate)

    def _backpropagate(
        self, batch: Batch, carried: Carried, share: float, dropout: float, sampling: float
    ) -> tuple[Tensor, Carried]:
        """Add a batch's gradient to the weights' own. `share` is what each token's loss counts for."""
        self.network.dropout.rate = dropout
        with autocast(self.device, self.config.precision):
            if self.config.scheduled_sampling:
                batch = with_own_tokens(self.network, batch, carried, sampling)
        with autocast(self.device, self.config.precision):
            smoothed, loss, state = self.network(batch, carried, self.config.label_smoothing)
        # A graph's branches run at once, so none may free what another still reads.
        (smoothed * (self.optimizer.loss_scale * share)).backward(retain_graph=self.backpropagate.enabled)
        if batch.source is not None:
            return loss, ()
        # Detaching is what truncates BPTT.
        return loss, tuple(tuple(vector.detach().nan_to_num() for vector in layer) for layer in state)

    def _seed(self, step: int, part: int) -> None:
        """Dropout depends on the step alone, so there is no random state to save."""
        seed = np.random.SeedSequence([self.config.seed, step, part]).generate_state(1)[0]
        self.random.manual_seed(int(seed))

    def state(self) -> dict[str, Tensor]:
        """Every process must call this."""
        stacked = [{str(i): torch.stack(layer).cpu() for i, layer in enumerate(own)} for own in self.carried]
        parts = [own for share in self.team.gathered(stacked) for own in share]
        groups = {"weights": self.network.state_dict(), "optimizer": self.optimizer.state()}
        groups |= {f"carried{part}": own for part, own in enumerate(parts)}
        return {f"{group}/{name}": t for group, tensors in groups.items() for name, t in tensors.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        def group(name: str) -> dict[str, Tensor]:
            return {key.split("/")[1]: tensor for key, tensor in state.items() if key.split("/")[0] == name}

        self.network.load_state_dict(group("weights"))
        self.optimizer.restore(group("optimizer"))
        for index in range(self.config.accumulate):
            own = group(f"carried{self.team.rank * self.config.accumulate + index}")
            self.carried[index] = tuple(own[str(i)].to(self.device).unbind() for i in range(len(own)))
