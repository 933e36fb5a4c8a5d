"""Many training steps in one call, shared among threads.

A step has three phases: its chunks, linking each table's slots, and the update. All tasks of all steps stand
in one queue. A thread takes the next ticket, and waits until the phases before that task are finished.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from kgdist.kernels.cpu.chunk import train_chunk
from kgdist.kernels.cpu.gathering import Parameters, Scratch
from kgdist.kernels.cpu.jit import entry
from kgdist.kernels.cpu.objective import Objective
from kgdist.kernels.cpu.update import link, update
from kgdist.kernels.spec import Chunks

_TAKEN, _FINISHED = 0, 1
_sched_yield = types.ExternalFunction("sched_yield", types.int32())


@intrinsic
def _fetch_add(_: Any, counters: Any, index: Any, amount: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        first = context.make_array(counters)(context, builder, args[0]).data
        return builder.atomic_rmw("add", builder.gep(first, [args[1]]), args[2], "seq_cst")

    return types.int64(counters, types.intp, types.int64), emit


def new_queue() -> np.ndarray:
    """The counters of tasks taken and finished, which the threads share."""
    return np.zeros(2, dtype=np.int64)


@entry
def run_steps(
    parameters: Parameters,
    objective: Objective,
    chunks: Chunks,
    chunks_per_step: int,
    update_parts: int,
    queue: np.ndarray,
    losses: np.ndarray,
    scratch: Scratch,
) -> None:
    """Work on the queue until it is empty. Fills `losses` [chunks]."""
    tables = (parameters.entities, parameters.vectors, parameters.spaces)
    first_link = chunks_per_step
    first_update = first_link + len(tables)
    tasks = first_update + len(tables) * update_parts
    while True:
        ticket = _fetch_add(queue, _TAKEN, 1)
        step, task = ticket // tasks, ticket % tasks
        chunk = step * chunks_per_step + task
        if step * chunks_per_step >= len(losses):
            return
        phase = first_update if task >= first_update else first_link if task >= first_link else 0
        while _fetch_add(queue, _FINISHED, 0) < step * tasks + phase:
            _sched_yield()
        if task >= first_update:
            table, part = divmod(task - first_update, update_parts)
            update(tables[len(tables) - 1 - table], part, update_parts)
        elif task >= first_link:
            link(tables[task - first_link].slots)
        elif chunk < len(losses):
            losses[chunk] = train_chunk(parameters, objective, chunks, chunk, task, scratch)
        _fetch_add(queue, _FINISHED, 1)
