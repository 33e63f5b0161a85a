"""The processes that train one run together under torchrun. Alone, each call here costs nothing."""

import gc
import importlib
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import nn

from seq2seq.errors import UserError, require

T = TypeVar("T")


class Team:
    def __init__(self) -> None:
        together = dist.is_available() and dist.is_initialized()
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if together else (0, 1)
        self.leads = self.rank == 0
        """Whether this process writes the run's folder and speaks to the user."""
        self._wrapped: nn.Module | None = None

    @staticmethod
    @contextmanager
    def assembled() -> Iterator["Team"]:
        """The process group's threads end only with the last reference to it, so none may outlive this block.

        A thread that frees its last tensor while Python is exiting aborts the process.
        """
        if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
            yield Team()
            return
        # Imported later, as DDP would, this module keeps the group in its default arguments.
        importlib.import_module("torch.distributed.nn")
        dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
        team = Team()
        try:
            yield team
        finally:
            team._wrapped = None
            gc.collect()
            dist.destroy_process_group()

    def own_device(self, name: str) -> str:
        """The name of this process's device. Each of several has its own GPU, and touches no other."""
        if self.size == 1 or name.split(":")[0] not in ("auto", "cuda") or not torch.cuda.is_available():
            return name
        rank, cards = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
        require(rank < cards, f"There are more processes than the {cards} GPU(s). Lower --nproc-per-node.")
        torch.cuda.set_device(rank)
        return f"cuda:{rank}"

    def in_parallel(self, network: nn.Module) -> nn.Module:
        if self.size == 1:
            return network
        self._wrapped = nn.parallel.DistributedDataParallel(network)
        # The wrapper refers to the process group, and a trainer outlives its team.
        return cast(nn.Module, weakref.proxy(self._wrapped))

    def largest(self, *values: float) -> list[float]:
        """Each value's maximum over the team. It goes by the CPU, so a GPU's queue is not waited for."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def gathered(self, value: T) -> list[T]:
        """Each process's value, by rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def by_leader(self, work: Callable[[], T]) -> T:
        """The leader does the work. All get its result, or its error, so that none is left waiting."""
        outcome: Any = None
        try:
            outcome = work() if self.leads else None
        except UserError as error:
            outcome = error
        outcome = self.gathered(outcome)[0]
        if isinstance(outcome, UserError):
            raise outcome
        return outcome
