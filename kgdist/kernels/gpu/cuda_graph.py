"""Runs training steps from a CUDA graph, so that a step's many launches cost one."""

from collections.abc import Callable

import torch
from torch import Tensor

from kgdist.kernels.spec import NONE, Chunks


class GraphedStep:
    """Calls a step on buffers of one shape. The first call is eager, which compiles, and is then recorded."""

    def __init__(self, step: Callable[[Chunks], Tensor], like: Chunks, chunks_per_step: int) -> None:
        self._step = step
        self._buffers = Chunks(*(part.new_zeros(chunks_per_step, part.shape[1]) for part in like))
        self._loss = like.weight.new_zeros((), dtype=torch.float64)
        self._graph: torch.cuda.CUDAGraph | None = None

    def run(self, chunks: Chunks) -> float:
        """Returns the summed loss, which is the only wait for the device."""
        self._loss.zero_()
        for step in chunks.batches(len(self._buffers.known)):
            for buffer, part in zip(self._buffers, step, strict=True):
                buffer[: len(part)] = part
            self._buffers.known[len(step.known) :] = NONE
            if self._graph is not None:
                self._graph.replay()
            elif self._loss.is_cuda:
                self._graph = self._record()
            else:  # in Triton's interpreter
                self._call()
        return self._loss.item()

    def _call(self) -> None:
        self._loss += self._step(self._buffers)

    def _record(self) -> torch.cuda.CUDAGraph:
        graph, side, main = torch.cuda.CUDAGraph(), torch.cuda.Stream(), torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            self._call()
        main.wait_stream(side)
        # Other threads go on moving triples and partitions meanwhile.
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            self._call()
        return graph
