"""Sparse updates. Chunks write gradients into slots of their own; a row's slots are then summed in slot order,
which makes the result independent of the number of threads."""

from typing import NamedTuple

import numpy as np

from kgdist.kernels.cpu.jit import entry, inline, kernel
from kgdist.kernels.cpu.rows import AHEAD, add_scaled, dot, expect, scale
from kgdist.kernels.cpu.simd import aligned
from kgdist.kernels.spec import NONE
from kgdist.optimizers.adagrad import EPSILON


class Slots(NamedTuple):
    """One step's gradients for a table."""

    gradients: np.ndarray  # [slots, width]
    rows: np.ndarray  # [slots] the table row of each slot, or NONE
    following: np.ndarray  # [slots] the next slot of the same row, or NONE
    first: np.ndarray  # [table rows] a row's first slot; NONE between steps
    distinct: np.ndarray  # [slots + 1] the number of rows in use, then those rows

    @classmethod
    def allocate(cls, slots: int, table_rows: int, width: int) -> "Slots":
        """That many empty slots for a table [table_rows, width]."""
        sizes = (slots, slots, table_rows, slots + 1)
        return cls(aligned(slots, width), *(np.full(size, NONE, dtype=np.int32) for size in sizes))


class SparseTable(NamedTuple):
    """A table in training, with its `UpdateRule` as plain numbers."""

    values: np.ndarray  # [rows, width]
    accumulators: np.ndarray  # [rows] under Adagrad, and empty under SGD
    frozen: np.ndarray  # [entities or relations], or empty if none is
    rate: float
    min_norm: float
    max_norm: float
    slots: Slots


@kernel
def link(slots: Slots) -> None:
    """Chain the slots of each row, and leave `rows` empty for the next step."""
    count = 0
    for slot in range(len(slots.rows) - 1, -1, -1):
        row = slots.rows[slot]
        if row != NONE:
            if slots.first[row] == NONE:
                count += 1
                slots.distinct[count] = row
            slots.following[slot] = slots.first[row]
            slots.first[row] = slot
            slots.rows[slot] = NONE
    slots.distinct[0] = count


@kernel
def update(table: SparseTable, part: int, parts: int) -> None:
    """Apply the linked gradients to one of `parts` shares of the rows."""
    slots, width = table.slots, table.values.shape[1]
    count, components = slots.distinct[0], len(table.values) // max(1, len(table.frozen))
    for position in range(count * part // parts, count * (part + 1) // parts):
        row, later = slots.distinct[position + 1], slots.distinct[min(position + AHEAD, count)]
        expect(table.values[later])
        expect(table.accumulators[later : later + 1])
        slot = slots.first[row]
        slots.first[row] = NONE
        if len(table.frozen) and table.frozen[row // components]:
            continue
        gradient, values = slots.gradients[slot][:width], table.values[row]
        while slots.following[slot] != NONE:
            slot = slots.following[slot]
            add_scaled(gradient, 1, slots.gradients[slot])
        rate = table.rate
        if len(table.accumulators):
            table.accumulators[row] += dot(gradient, gradient) / width
            rate /= np.sqrt(table.accumulators[row]) + EPSILON
        add_scaled(values, -rate, gradient)
        if table.max_norm < np.inf:
            _clip(values, table.min_norm, table.max_norm)


@entry
def update_table(table: SparseTable) -> None:
    """Apply all of a table's slots, in one thread."""
    link(table.slots)
    update(table, np.int64(0), np.int64(1))  # type: ignore[arg-type]


@inline
def _clip(values: np.ndarray, min_norm: float, max_norm: float) -> None:
    norm = np.sqrt(dot(values, values))
    if norm > max_norm or 0 < norm < min_norm:
        scale(values, (max_norm if norm > max_norm else min_norm) / norm)


@inline
def is_settled(table: SparseTable, values: np.ndarray) -> bool:
    """Whether an update with no gradient would leave a row as it is, but for rounding."""
    return bool(dot(values, values) <= 1.00001 * table.max_norm * table.max_norm)
