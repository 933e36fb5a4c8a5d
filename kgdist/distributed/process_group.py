"""The workers of a job, and all that they say to each other. A lone worker needs no torch.distributed.

Control and host tensors go over gloo, and tensors on GPUs over NCCL. Every worker joins every call, in one order.
"""

import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from kgdist import machine
from kgdist.distributed.rendezvous import find_silent_ranks
from kgdist.errors import Fault, KgdistError

T = TypeVar("T")

TIMEOUT = 600.0  # seconds, unless the setting `timeout` says otherwise
SMALLEST_MESSAGE = 1 << 16  # bytes that are worth one of their own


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
        self._gpus: Any = None  # the NCCL group

    @property
    def is_leader(self) -> bool:
        """Whether this is worker 0, which does what only one may do."""
        return self.rank == 0

    def device(self, choice: str) -> torch.device:
        """This worker's device for the setting `device`. All workers call this together."""
        gpus = 0 if choice == "cpu" else torch.cuda.device_count()
        if not self.reduce_on_leader(gpus >= self.local_size, all):
            if choice == "cuda":
                raise KgdistError(
                    f"device=cuda needs a GPU for each worker on every host. This one has {self.local_size} "
                    f"worker(s), and found {gpus}."
                )
            return torch.device("cpu")
        torch.cuda.set_device(device := torch.device("cuda", self.local_rank))
        if self.size > 1 and self._gpus is None:
            self._gpus = dist.new_group(backend="nccl", timeout=timedelta(seconds=self.timeout))
        return device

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
        """The leader calls `function` on all contributions, in rank order. All get its result or its error."""
        if self.size == 1:
            return function([contribution])
        outcome: list[Any] = [None]
        if self.is_leader:
            contributions = [contribution, *map(self._receive, range(1, self.size))]
            try:
                outcome = [function(contributions)]
            except KgdistError as error:
                outcome = [error]
        else:
            self._send_to_leader(contribution)
        with self._communicating():
            dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], KgdistError):
            raise outcome[0]
        return outcome[0]

    def run_on_leader(self, function: Callable[[], T]) -> T:
        """The leader calls `function`. All get its result or its error."""
        return self.reduce_on_leader(None, lambda _: function())

    def all_to_all(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """Send the first `sent[0]` rows to worker 0, and so on. Returns the rows received, in the same way."""
        arrived = rows.new_empty(sum(received), *rows.shape[1:])
        with self._communicating():
            dist.all_to_all_single(arrived, rows, received, sent, group=self._group(rows))
        return arrived

    def _send_to_leader(self, value: Any) -> None:
        """Arrays go from their own memory. `gather_object` would copy them several times."""
        buffers: list[pickle.PickleBuffer] = []

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < SMALLEST_MESSAGE or buffer.raw().readonly:
                return True
            buffers.append(buffer)
            return False

        outline = pickle.dumps(value, protocol=5, buffer_callback=stays_in_pickle)
        with self._communicating():
            dist.send_object_list([(outline, [buffer.raw().nbytes for buffer in buffers])], 0)
            for buffer in buffers:
                dist.send(torch.frombuffer(buffer.raw(), dtype=torch.uint8), 0)

    def _receive(self, sender: int) -> Any:
        message: list[Any] = [None]
        with self._communicating():
            dist.recv_object_list(message, sender)
            outline, sizes = message[0]
            buffers = [np.empty(size, dtype=np.uint8) for size in sizes]
            for buffer in buffers:
                dist.recv(torch.from_numpy(buffer), sender)
        return pickle.loads(outline, buffers=buffers)

    def _group(self, tensor: Tensor) -> Any:
        if not tensor.is_cuda:
            return None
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
