"""Data-parallel training under torchrun. In a single process, each function here costs nothing."""

import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from seq2seq.errors import UserError, require

T = TypeVar("T")


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def is_main() -> bool:
    """Whether this is the process that reads and writes the run's folder, and speaks to the user."""
    return rank() == 0


@contextmanager
def process_group() -> Iterator[None]:
    """Join torchrun's other processes for a block."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    # torch.optim imports this module, which would keep the group alive in its default arguments. The
    # group's threads would then outlive the block, and can abort the process as Python exits.
    importlib.import_module("torch.distributed.nn")
    dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def local_device(name: str) -> str:
    """The name of this process's device. Each of several has its own GPU, and touches no other."""
    if world_size() == 1 or name.split(":")[0] not in ("auto", "cuda") or not torch.cuda.is_available():
        return name
    index, cards = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
    require(index < cards, f"There are more processes than the {cards} GPU(s). Lower --nproc-per-node.")
    torch.cuda.set_device(index)
    return f"cuda:{index}"


def broadcast_weights(network: nn.Module) -> None:
    if world_size() > 1:
        for weight in network.parameters():
            dist.broadcast(weight.detach(), 0)


def all_reduce_gradients(network: nn.Module) -> None:
    """Give every process the sum of all their gradients, in one message."""
    if world_size() > 1:
        gradients = [p.grad for p in network.parameters() if p.grad is not None]
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        dist.all_reduce(flat)
        for gradient, summed in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
            gradient.copy_(summed.view_as(gradient))


def all_max(*values: float) -> list[float]:
    """Each value's maximum over the processes. It goes by the CPU, so a GPU's queue is not waited for."""
    if world_size() == 1:
        return list(values)
    tensor = torch.tensor(values, dtype=torch.float64)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor.tolist()


def all_gather(value: T) -> list[T]:
    """Each process's value, by rank."""
    values: list[Any] = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def on_main(work: Callable[..., T], *arguments: Any) -> T:
    """Call a function in the main process. All get its result, or its error, so that none is left waiting."""
    outcome: Any = None
    try:
        outcome = work(*arguments) if is_main() else None
    except UserError as error:
        outcome = error
    outcome = all_gather(outcome)[0]
    if isinstance(outcome, UserError):
        raise outcome
    return outcome
