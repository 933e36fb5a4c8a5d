"""Runs training steps from a CUDA graph, so that a step's many launches cost one."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from kgdist.devices import runtime
from kgdist.kernels.spec import NONE, Chunks


class GraphedStep:
    """Calls a step on buffers of one shape. The first call is eager, which compiles, and is then recorded."""

    def __init__(self, step: Callable[[Chunks], Tensor], like: Chunks, chunks_per_step: int) -> None:
        self._step, self._widths = step, [part.shape[1] for part in like]
        self._buffer = like.known.new_zeros(chunks_per_step, sum(self._widths))  # one copy fills all of a step's parts
        self._loss = like.weight.new_zeros((), dtype=torch.float64)
        self._graph: Any = None

    def run(self, chunks: Chunks) -> float:
        """Returns the summed loss, which is the only wait for the device."""
        self._loss.zero_()
        joined = torch.cat(chunks._replace(weight=chunks.weight.view(torch.int32)), dim=1)
        for step in joined.split(len(self._buffer)):
            self._buffer[: len(step)] = step
            if len(step) < len(self._buffer):
                self._buffer[len(step) :, : self._widths[0]].fill_(NONE)
            if self._graph is not None:
                self._graph.replay()
            elif self._loss.is_cpu:  # in Triton's interpreter
                self._call()
            else:
                self._graph = self._record()
        return self._loss.item()

    def _call(self) -> None:
        chunks = Chunks(*self._buffer.split(self._widths, dim=1))
        self._loss += self._step(chunks._replace(weight=chunks.weight.view(torch.float32)))

    def _record(self) -> Any:
        gpu, side = runtime(self._loss.device), _recording_stream(self._loss.device)
        graph, main = gpu.CUDAGraph(), gpu.current_stream()
        side.wait_stream(main)
        with gpu.stream(side):
            self._call()
        main.wait_stream(side)
        # Other threads go on moving triples and partitions meanwhile.
        with gpu.graph(graph, stream=side, capture_error_mode="thread_local"):
            self._call()
        return graph


@cache
def _recording_stream(device: torch.device) -> Any:
    """torch hands out streams in turn from one pool for each priority. No other thread takes from this pool."""
    return runtime(device).Stream(device, priority=-1)
