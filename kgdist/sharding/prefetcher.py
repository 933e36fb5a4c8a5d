"""Moves data beside the training: in a thread and, on a GPU, on a stream of its own."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

PINNED_BYTES = 1 << 26


class Prefetcher:
    """Runs loads and copies in the background, one at a time."""

    def __init__(self, device: torch.device) -> None:
        self._pool = ThreadPoolExecutor(1)
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def submit(self, task: Callable[[], T]) -> Future[T]:
        """Tasks run in order, and see what the caller has done so far. A result is ready for the caller's stream."""
        if (side := self._stream) is None:
            return self._pool.submit(task)
        main = torch.cuda.current_stream(side.device)
        submitted = main.record_event()

        def on_the_side() -> T:
            with torch.cuda.device(side.device), torch.cuda.stream(side):
                side.wait_event(submitted)
                result = task()
                side.synchronize()
            _hand_over(result, main)
            return result

        return self._pool.submit(on_the_side)

    def close(self) -> None:
        """Drop the tasks that have not begun."""
        self._pool.shutdown(wait=False, cancel_futures=True)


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
    if isinstance(value, Tensor) and value.is_cuda:
        value.record_stream(stream)
    elif isinstance(value, dict | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            _hand_over(part, stream)
