"""Data-parallel training under torchrun. In a single process, each function here costs nothing."""

import importlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from seq2seq.errors import UserError, flag, require, say

_BEAT, _LONGEST_SILENCE = 0.2, 60  # seconds
_LOST = "Another process has stopped or cannot be reached. Start them all again, with --resume."
_main_rank = 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def is_main() -> bool:
    """Whether this is the process that reads and writes the run's folder, and speaks to the user."""
    return rank() == _main_rank


def elect_main(claim: float) -> None:
    """Make the first process with the highest claim the main one. Ranks can change at a restart."""
    global _main_rank
    claims = all_gather(claim)
    _main_rank = claims.index(max(claims))


@contextmanager
def process_group() -> Iterator[None]:
    """Join torchrun's other processes for a block."""
    global _main_rank
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    # torch.optim imports this module, which would keep the group alive in its default arguments. The
    # group's threads would then outlive the block, and can abort the process as Python exits.
    importlib.import_module("torch.distributed.nn")
    store, own, size = next(dist.rendezvous("env://"))
    # torchrun's store outlives a restart, with the dead processes' addresses. So each start has its own keys.
    fresh = dist.PrefixStore(f"start-{store.add('starts', 0)}", store)
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    with _communicating():
        dist.init_process_group(backend, store=fresh, rank=own, world_size=size)
        store.add("starts", int(own == 0))
    try:
        yield
    finally:
        _main_rank = 0
        dist.destroy_process_group()


@contextmanager
def _communicating() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # gloo has no class of its own
        raise UserError(f"{_LOST}\n{error}") from None


@contextmanager
def heartbeat() -> Iterator[None]:
    """End this process if another falls silent during a block, so that the job can be restarted.

    A machine that loses power closes no connection, and a collective would wait half an hour for it. That
    limit cannot be shortened, since the others also wait while the main process validates.
    """
    if world_size() == 1:
        yield
        return
    all_max(0)  # a process that is only late must not run into the short limit
    with _communicating():
        group: Any = dist.new_group(backend="gloo", timeout=timedelta(seconds=_LONGEST_SILENCE))
    done = threading.Event()

    def beat() -> None:
        any_done = torch.zeros(1)
        try:
            while not any_done:
                dist.all_reduce(any_done.fill_(done.wait(_BEAT)), group=group)
        except RuntimeError:
            if not done.wait(_BEAT):  # a collective cannot be interrupted, and the files are always whole
                with suppress(OSError):
                    say(f"error: {_LOST}")
                os._exit(2)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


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
        with _communicating():
            for weight in network.parameters():
                dist.broadcast(weight.detach(), _main_rank)


def all_reduce_gradients(network: nn.Module) -> None:
    """Give every process the sum of all their gradients, in one message."""
    if world_size() > 1:
        gradients = [p.grad for p in network.parameters() if p.grad is not None]
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        with _communicating():
            dist.all_reduce(flat)
        for gradient, summed in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
            gradient.copy_(summed.view_as(gradient))


def all_max(*values: float) -> list[float]:
    """Each value's maximum over the processes. It goes by the CPU, so a GPU's queue is not waited for."""
    if world_size() == 1:
        return list(values)
    tensor = torch.tensor(values, dtype=torch.float64)
    with _communicating():
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor.tolist()


def all_gather[T](value: T) -> list[T]:
    """Each process's value, by rank."""
    values: list[Any] = [value] * world_size()
    if len(values) > 1:
        with _communicating():
            dist.all_gather_object(values, value)
    return values


def require_same(options: dict[str, Any]) -> None:
    """Refuse to go on if the processes would train differently. Some defaults follow the machine."""
    everyone = all_gather(options)
    for name in options:
        values = dict.fromkeys(str(own[name]) for own in everyone)
        require(
            len(values) == 1, f"The machines differ in {flag(name)}: {', '.join(values)}. Give all the same."
        )


def on_main[T](work: Callable[..., T], *arguments: Any) -> T:
    """Call a function in the main process. All get its result, or its error, so that none is left waiting."""
    outcome: Any = None
    try:
        outcome = work(*arguments) if is_main() else None
    except UserError as error:
        outcome = error
    outcome = all_gather(outcome)[_main_rank]
    if isinstance(outcome, UserError):
        raise outcome
    return outcome
