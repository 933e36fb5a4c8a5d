"""Sparse updates with no sort. Each slot of a gradient claims its row, and one claim survives. The other slots
add their gradients to the survivor's, which then updates the row."""

from math import inf

import torch
import triton
import triton.language as tl
from torch import Tensor

from kgdist.kernels import spec
from kgdist.kernels.gpu import tiles
from kgdist.kernels.reference.update import Descent

ADAGRAD_EPSILON = tl.constexpr(spec.ADAGRAD_EPSILON)
CLAIM, MERGE, APPLY = (tl.constexpr(phase) for phase in range(3))
FLOATS_PER_PROGRAM = 2048


@triton.jit
def update_kernel(
    table: tl.tensor,
    accumulators: tl.tensor,
    claims: tl.tensor,
    rows: tl.tensor,
    gradients: tl.tensor,
    count: tl.tensor,
    rate: tl.tensor,
    min_norm: tl.tensor,
    max_norm: tl.tensor,
    PHASE: tl.constexpr,
    ADAGRAD: tl.constexpr,
    CLIPS: tl.constexpr,
    WIDTH: tl.constexpr,
    SLOTS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    slot = tl.program_id(0) * SLOTS + tl.arange(0, SLOTS)
    row = tl.load(rows + slot, slot < count, other=-1).to(tl.int64)
    own = gradients + slot.to(tl.int64) * WIDTH
    if PHASE == CLAIM:
        tl.store(claims + row, slot, row >= 0)
    elif PHASE == MERGE:
        winner = tl.load(claims + row, row >= 0, other=0)
        has_lost = (row >= 0) & (winner != slot)
        for first in range(0, WIDTH, DEPTH):
            part = tiles.load(own, has_lost, first, WIDTH, DEPTH)
            tiles.add(gradients + winner.to(tl.int64) * WIDTH, has_lost, first, part, WIDTH)
    else:
        has_won = (row >= 0) & (tl.load(claims + row, row >= 0, other=0) == slot)
        history = tl.load(accumulators + row, has_won, other=0.0)
        moves, values = has_won & ~(history < 0), table + row * WIDTH
        step, scale = tl.zeros((SLOTS,), tl.float32) + rate, tl.zeros((SLOTS,), tl.float32) + 1
        if ADAGRAD:
            for first in range(0, WIDTH, DEPTH):
                part = tiles.load(own, moves, first, WIDTH, DEPTH)
                history += tl.sum(part * part, 1) / WIDTH
            step /= tl.sqrt(history) + ADAGRAD_EPSILON
        if CLIPS:
            squares = tl.zeros((SLOTS,), tl.float32)
            for first in range(0, WIDTH, DEPTH):
                moved = _moved(values, own, moves, step, first, WIDTH, DEPTH)
                squares += tl.sum(moved * moved, 1)
            norm = tl.maximum(tl.sqrt(squares), 1e-30)
            scale = tl.where(norm > max_norm, max_norm / norm, tl.where(norm < min_norm, min_norm / norm, 1.0))
        tl.debug_barrier()  # all threads have read what is about to be overwritten
        tl.store(accumulators + row, history, moves)
        for first in range(0, WIDTH, DEPTH):
            k = first + tl.arange(0, DEPTH)[None, :]
            moved = _moved(values, own, moves, step, first, WIDTH, DEPTH)
            tl.store(values[:, None] + k, moved * scale[:, None], moves[:, None] & (k < WIDTH))


@triton.jit
def _moved(
    values: tl.tensor,
    gradients: tl.tensor,
    exists: tl.tensor,
    step: tl.tensor,
    first: tl.tensor,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    gradient = tiles.load(gradients, exists, first, WIDTH, DEPTH)
    return tiles.load(values, exists, first, WIDTH, DEPTH) - step[:, None] * gradient


def update(tables: spec.Tables, name: str, rows: Tensor, row_gradients: Tensor, descent: Descent) -> None:
    """See the reference."""
    accumulators, count = tables[f"{name}_adagrad"], rows.numel()
    width = tables[name].numel() // accumulators.numel()
    depth = min(triton.next_power_of_2(width), FLOATS_PER_PROGRAM)
    slots = min(FLOATS_PER_PROGRAM // depth, 128)
    claims = torch.empty(accumulators.numel(), dtype=torch.int32, device=rows.device)
    # A copy, because autograd may give two tables one gradient.
    gradients = row_gradients.clone(memory_format=torch.contiguous_format)
    arguments = tables[name], accumulators, claims, rows.contiguous(), gradients, count, *map(float, descent[1:])
    for phase in range(3):
        update_kernel[(triton.cdiv(count, slots),)](
            *arguments, phase, descent.adagrad, descent.max_norm < inf, width, slots, depth
        )
