"""The workers of a job, and all that they say to each other. A team of one needs no process group."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from kgdist.errors import KgdistError

T = TypeVar("T")

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


class PeerLost(KgdistError):
    """Another worker stopped. Its own error, if it has one, says more."""


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    local_rank: int = 0  # among the workers on this host
    local_size: int = 1

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def device(self, choice: str) -> torch.device:
        """This worker's device for the setting `device`."""
        gpus = 0 if choice == "cpu" else torch.cuda.device_count()
        if choice == "cuda" and gpus < self.local_size:
            raise KgdistError(f"device=cuda needs a GPU for each of {self.local_size} worker(s), and found {gpus}.")
        return torch.device("cuda", self.local_rank) if gpus >= self.local_size else torch.device("cpu")

    def threads(self) -> int:
        """This worker's share of the cores, within a container's quota."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        if CPU_QUOTA.exists() and (quota := CPU_QUOTA.read_text().split())[0] != "max":
            cores = min(cores, int(quota[0]) // int(quota[1]))
        return max(1, cores // self.local_size)

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum of all workers' tensors. It may overwrite the argument."""
        if self.size == 1:
            return tensor
        total = tensor.cpu()
        with self._talking():
            dist.all_reduce(total)
        return total.to(tensor.device)

    def decide(self, contribution: Any, function: Callable[[list[Any]], T]) -> T:
        """The leader calls `function` on all contributions, in rank order. All get its result or its error."""
        if self.size == 1:
            return function([contribution])
        contributions: list[Any] = [None] * self.size
        outcome: list[Any] = [None]
        with self._talking():
            dist.gather_object(contribution, contributions if self.is_leader else None)
        if self.is_leader:
            try:
                outcome = [function(contributions)]
            except KgdistError as error:
                outcome = [error]
        with self._talking():
            dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], KgdistError):
            raise outcome[0]
        return outcome[0]

    def lead(self, function: Callable[[], T]) -> T:
        """The leader calls `function`. All get its result or its error."""
        return self.decide(None, lambda _: function())

    def exchange(self, sends: list[tuple[Tensor, int]], receives: list[tuple[Tensor, int]]) -> None:
        """Send and receive (tensor, peer) pairs. Two peers must list what passes between them in one order."""
        operations = [dist.P2POp(dist.isend, *send) for send in sends]
        operations += [dist.P2POp(dist.irecv, *receive) for receive in receives]
        if operations:
            with self._talking():
                for request in dist.batch_isend_irecv(operations):
                    request.wait()

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise PeerLost(f"Worker {self.rank} lost touch with another worker: {error}") from error
