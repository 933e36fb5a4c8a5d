"""Sparse updates with no sort. Each slot of a gradient claims its row, and one claim survives. The other slots
add their gradients to the survivor's, which then updates the row."""

from math import inf

import torch
import triton
import triton.language as tl
from torch import Tensor

from kgdist.kernels import spec
from kgdist.kernels.gpu import tiles
from kgdist.optimizers import adagrad
from kgdist.tables import unit_norm

ADAGRAD_EPSILON = tl.constexpr(adagrad.EPSILON)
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
    """One of the three phases, CLAIM, MERGE and APPLY, for SLOTS slots."""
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
        values = table + row * WIDTH
        step, scale = tl.zeros((SLOTS,), tl.float32) + tl.load(rate), tl.zeros((SLOTS,), tl.float32) + 1
        if ADAGRAD:
            history = tl.load(accumulators + row, has_won, other=0.0)
            for first in range(0, WIDTH, DEPTH):
                part = tiles.load(own, has_won, first, WIDTH, DEPTH)
                history += tl.sum(part * part, 1) / WIDTH
            step /= tl.sqrt(history) + ADAGRAD_EPSILON
        if CLIPS:
            squares = tl.zeros((SLOTS,), tl.float32)
            for first in range(0, WIDTH, DEPTH):
                moved = _moved(values, own, has_won, step, first, WIDTH, DEPTH)
                squares += tl.sum(moved * moved, 1)
            norm = tl.maximum(tl.sqrt(squares), 1e-30)
            scale = tl.where(norm > max_norm, max_norm / norm, tl.where(norm < min_norm, min_norm / norm, 1.0))
        tl.debug_barrier()  # all threads have read what is about to be overwritten
        if ADAGRAD:
            tl.store(accumulators + row, history, has_won)
        for first in range(0, WIDTH, DEPTH):
            k = first + tl.arange(0, DEPTH)[None, :]
            moved = _moved(values, own, has_won, step, first, WIDTH, DEPTH)
            tl.store(values[:, None] + k, moved * scale[:, None], has_won[:, None] & (k < WIDTH))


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


def update(tables: spec.Tables, name: str, rows: Tensor, row_gradients: Tensor, rule: spec.UpdateRule) -> None:
    """See the reference. It overwrites the gradients. The rule's rate may be a tensor on the device."""
    table, count = rule.table.as_rows(tables[name]), rows.numel()
    accumulators, width = tables[rule.state.get("adagrad", name)], table[0].numel()  # SGD reads no state
    norms = (1.0, 1.0) if rule.constraint is unit_norm else (0.0, float(rule.max_norm))
    depth = min(triton.next_power_of_2(width), FLOATS_PER_PROGRAM)
    slots = min(FLOATS_PER_PROGRAM // depth, 128)
    claims = torch.empty(len(table), dtype=torch.int32, device=rows.device)
    rate = rule.rate if isinstance(rule.rate, Tensor) else table.new_full((), rule.rate)
    arguments = table, accumulators, claims, rows.contiguous(), row_gradients.contiguous(), count, rate, *norms
    for phase in range(3):
        update_kernel[(triton.cdiv(count, slots),)](
            *arguments, phase, bool(rule.state), norms[1] < inf, width, slots, depth
        )
