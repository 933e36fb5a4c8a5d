"""The workers of a job, and all that they say to each other. A lone worker needs no torch.distributed.

Control and host tensors go over gloo, and tensors on GPUs over NCCL. Every worker joins every call, in one order.
"""

import copy
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
import torch
import torch.distributed as dist
from torch import Tensor

from kgdist import devices, machine
from kgdist.distributed.rendezvous import find_silent_ranks
from kgdist.errors import Fault, KgdistError

T = TypeVar("T")

TIMEOUT = 600.0  # seconds, unless the setting `timeout` says otherwise

logger = logging.getLogger(__name__)


class PeerLost(Fault):
    """Another worker stopped. Its own error, if it has one, says more."""


def raise_first_cause(outcomes: Iterable[Any]) -> None:
    """If any workers ended in errors, raise the one that the others followed from."""
    if failures := [outcome for outcome in outcomes if isinstance(outcome, Exception)]:
        raise min(failures, key=lambda failure: isinstance(failure, PeerLost))


class ProcessGroup:
    """One worker's place among all, and the collective calls between them. By default, a lone worker."""

    def __init__(
        self,
        rank: int = 0,
        size: int = 1,
        local_rank: int = 0,
        local_size: int = 1,
        timeout: float = TIMEOUT,
        cores: int | None = None,
    ) -> None:
        self.rank, self.size, self.timeout = rank, size, timeout
        self.local_rank, self.local_size = local_rank, local_size  # among the workers on this host
        self.seconds: dict[str, float] = defaultdict(float)  # spent in each phase, less the phases within it
        self._cores = cores  # if a scheduler has given it a number
        self._phases: list[str] = []
        self._host: Any = None  # the gloo group, if it is not the default one
        self._gpus: Any = None  # the NCCL group

    @property
    def is_leader(self) -> bool:
        """Whether this is worker 0, which does what only one may do."""
        return self.rank == 0

    def device(self, choice: str) -> torch.device:
        """This worker's device for the setting `device`. All workers call this together."""
        device, problem = torch.device("cpu"), ""
        if (gpus := 0 if choice == "cpu" else torch.cuda.device_count()) >= self.local_size:
            try:
                device = devices.open_gpu(self.local_rank)
            except (RuntimeError, AssertionError) as error:
                problem = f"torch cannot use the GPU of worker {self.rank}: {devices.first_line(error)}"
        if not self.reduce_on_leader(device.type != "cpu", all):
            problem = self.reduce_on_leader(problem, max)
            if choice == "cuda":
                raise KgdistError(
                    problem
                    or f"device=cuda needs a GPU for each worker on every host. This one has {self.local_size} "
                    f"worker(s), and found {gpus}."
                )
            if problem and self.is_leader:
                logger.warning("Using the CPU, since %s", problem)
            return torch.device("cpu")
        if self.size > 1 and self._gpus is None:
            self._gpus = dist.new_group(backend="nccl", timeout=timedelta(seconds=self.timeout), device_id=device)
        return device

    def fork(self, device: torch.device) -> "ProcessGroup":
        """The same workers with connections of their own, for another thread. All workers call this together."""
        forked, timeout = copy.copy(self), timedelta(seconds=self.timeout)
        if self.size > 1:
            with self._communicating():
                forked._host = dist.new_group(backend="gloo", timeout=timeout)
                forked._gpus = None
                if device.type != "cpu":
                    forked._gpus = dist.new_group(backend="nccl", timeout=timeout, device_id=device)
        return forked

    def threads(self) -> int:
        """This worker's share of the cores."""
        return self._cores or max(1, machine.cores() // self.local_size)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Name what the worker does, for its clock and its errors."""
        began = time.perf_counter()
        self._phases.append(name)
        try:
            yield
        finally:
            self.seconds[self._phases.pop()] += (spent := time.perf_counter() - began)
            if self._phases:
                self.seconds[self._phases[-1]] -= spent

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """The sum of all workers' tensors. It overwrites the argument."""
        if self.size > 1:
            with self._communicating():
                dist.all_reduce(tensor, group=self._group(tensor))
        return tensor

    def reduce_on_leader(self, contribution: Any, function: Callable[[list[Any]], T]) -> T:
        """The leader calls `function` on all contributions, in rank order. All get its result or its error.

        Both are pickled, so this is for decisions, and not for parameters.
        """
        if self.size == 1:
            return function([contribution])
        outcome: list[Any] = [None]
        contributions: list[Any] = [None] * self.size
        with self._communicating():
            dist.gather_object(contribution, contributions if self.is_leader else None, group=self._host)
        if self.is_leader:
            try:
                outcome = [function(contributions)]
            except KgdistError as error:
                outcome = [error]
        with self._communicating():
            dist.broadcast_object_list(outcome, group=self._host)
        if isinstance(outcome[0], KgdistError):
            raise outcome[0]
        return outcome[0]

    def run_on_leader(self, function: Callable[[], T]) -> T:
        """The leader calls `function`. All get its result or its error."""
        return self.reduce_on_leader(None, lambda _: function())

    def all_to_all(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """Send the first `sent[0]` rows to worker 0, and so on. Returns the rows received, in the same way."""
        if self.size == 1:
            return rows
        arrived = rows.new_empty(sum(received), *rows.shape[1:])
        with self._communicating():
            if rows.is_cuda:
                dist.all_to_all_single(arrived, rows, received, sent, group=self._group(rows))
            else:
                self._swap(rows.contiguous().split(sent), arrived.split(received))
        return arrived

    def _swap(self, leaving: Sequence[Tensor], arriving: Sequence[Tensor]) -> None:
        """Receives are posted first. gloo's own all-to-all posts sends first, so that a worker's word that it is ready
        to receive queues behind its rows, and the two directions of a link take turns."""
        peers = [(self.rank + step) % self.size for step in range(1, self.size)]
        calls = [dist.irecv(arriving[peer], peer, self._host) for peer in peers if arriving[peer].numel()]
        calls += [dist.isend(leaving[peer], peer, self._host) for peer in peers if leaving[peer].numel()]
        arriving[self.rank].copy_(leaving[self.rank])
        for call in filter(None, calls):
            call.wait()

    def scatter_rows(self, rows: np.ndarray, sent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`all_to_all` where the receivers do not know the sizes. `sent` [workers, ...] counts each worker's rows,
        in any number of parts. Returns the rows received, and each sender's counts for this worker."""
        ones = [1] * self.size
        received = self.all_to_all(torch.from_numpy(sent), ones, ones).numpy()
        totals = (counts.reshape(self.size, -1).sum(axis=1).tolist() for counts in (sent, received))
        return self.all_to_all(torch.from_numpy(rows), *totals).numpy(), received

    def scatter_arrays(self, parts: list[dict[str, np.ndarray]]) -> list[dict[str, np.ndarray]]:
        """Send each worker its part, of any named arrays. Returns each worker's part for this one."""
        if self.size == 1:
            return parts
        packed = [safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in part.items()}) for part in parts]
        content, sizes = self.scatter_rows(
            np.frombuffer(bytearray().join(packed), np.uint8), np.array([*map(len, packed)])
        )
        return [safetensors.numpy.load(own.tobytes()) for own in np.split(content, sizes.cumsum()[:-1])]

    def _group(self, tensor: Tensor) -> Any:
        if not tensor.is_cuda:
            return self._host
        if self._host is None:  # a fork's calls are too frequent for this
            dist.barrier()  # gloo can name a lost worker, where NCCL's watchdog would only abort this one
        return self._gpus

    @contextmanager
    def _communicating(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except RuntimeError as error:
            waited, silent = time.monotonic() - began, find_silent_ranks(self.rank, self.size)
            who = f"worker {', '.join(map(str, silent))}" if silent else "the other workers"
            what = f"got no answer in {waited:.0f} s from" if waited >= self.timeout else "lost touch with"
            raise PeerLost(f"Worker {self.rank} {what} {who} ({', '.join(self._phases) or 'starting'}).") from error
