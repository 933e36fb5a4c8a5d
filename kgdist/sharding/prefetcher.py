"""Moves data beside the training: in a thread and, on a GPU, on a stream of its own."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from kgdist.devices import runtime
from kgdist.distributed.process_group import ProcessGroup

T = TypeVar("T")

PINNED_BYTES = 1 << 26


class Prefetcher:
    """Runs loads and copies in the background, one at a time."""

    def __init__(self, device: torch.device) -> None:
        self._tasks: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        # Python would wait for an executor's thread at its exit, and ours may be waiting for a lost worker.
        threading.Thread(target=self._work, daemon=True).start()
        self._stream = None if device.type == "cpu" else runtime(device).Stream(device)

    def submit(self, task: Callable[[], T]) -> Future[T]:
        """Tasks run in order, and see what the caller has done so far. A result is ready for the caller's stream."""
        if (side := self._stream) is None:
            return self._put(task)
        main = (gpu := runtime(side.device)).current_stream(side.device)
        submitted = main.record_event()

        def on_the_side() -> T:
            with gpu.device(side.device), gpu.stream(side):
                side.wait_event(submitted)
                result = task()
                side.synchronize()
            _hand_over(result, main)
            return result

        return self._put(on_the_side)

    def close(self) -> None:
        """Let the thread end after the tasks that it has, without waiting for it."""
        self._tasks.put(None)

    def _put(self, task: Callable[[], T]) -> Future[T]:
        self._tasks.put((task, future := Future[T]()))
        return future

    def _work(self) -> None:
        failure = None
        for task, future in iter(self._tasks.get, None):
            try:
                if failure:  # a later task may need what that one was to do
                    raise failure
                future.set_result(task())
            except Exception as error:
                future.set_exception(failure := error)
            del task, future  # or their tensors would stay until the next task


class Channel(NamedTuple):
    """A background thread with its own connections. All workers submit the same tasks to it, in the same order."""

    world: ProcessGroup
    submit: Callable[..., Future[Any]]  # see `Prefetcher.submit`


@contextmanager
def open_channel(world: ProcessGroup, device: torch.device) -> Iterator[Channel]:
    """A channel for tensors on the host or on that device. Leaving the block without an error waits for its tasks."""
    with closing(Prefetcher(device)) as prefetcher:
        yield Channel(world.fork(device), prefetcher.submit)
        prefetcher.submit(lambda: None).result()


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """To a GPU it goes in pieces through pinned buffers, which torch reuses."""
    if device.type == "cpu":
        return tensor
    copy, size = torch.empty(tensor.shape, dtype=tensor.dtype, device=device), PINNED_BYTES // tensor.element_size()
    for target, source in zip(copy.view(-1).split(size), tensor.reshape(-1).split(size), strict=True):
        target.copy_(source.pin_memory())
    return copy


def _hand_over(value: Any, stream: torch.cuda.Stream) -> None:
    """Keep the allocator from reusing the memory of a value's tensors while `stream` may still read it."""
    if isinstance(value, Tensor) and not value.is_cpu:
        value.record_stream(stream)
    elif isinstance(value, dict | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            _hand_over(part, stream)
