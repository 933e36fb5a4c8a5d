"""Loops over one row of floats. They run over the length of their first argument.

The compiler's own vector loops end in scalar ones, which cost more than all the rest on rows this short.
"""

import numpy as np

from kgdist.kernels.cpu.jit import inline
from kgdist.kernels.cpu.simd import LANES, load, load_last, multiply_add, prefetch, store, store_last, sum_lanes, zeros

AHEAD = 8  # rows between `expect` and the use


@inline
def _whole_and_rest(row: np.ndarray) -> tuple[int, int]:
    return len(row) & -LANES, len(row) & (LANES - 1)


@inline
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """Copy a row into the start of another."""
    whole, rest = _whole_and_rest(source)
    for k in range(0, whole, LANES):
        store(target, k, load(source, k))
    if rest:
        store_last(target, whole, rest, load_last(source, whole, rest))


@inline
def fill(target: np.ndarray, value: float | np.float32) -> None:
    """Set every element."""
    whole, rest = _whole_and_rest(target)
    for k in range(0, whole, LANES):
        store(target, k, zeros() + value)
    if rest:
        store_last(target, whole, rest, zeros() + value)


@inline
def scale(target: np.ndarray, factor: float | np.float32) -> None:
    """Multiply a row in place."""
    whole, rest = _whole_and_rest(target)
    for k in range(0, whole, LANES):
        store(target, k, load(target, k) * factor)
    if rest:
        store_last(target, whole, rest, load_last(target, whole, rest) * factor)


@inline
def add_scaled(target: np.ndarray, factor: float | np.float32, source: np.ndarray) -> None:
    """target += factor * source, over the target's length."""
    whole, rest = _whole_and_rest(target)
    for k in range(0, whole, LANES):
        store(target, k, multiply_add(factor, load(source, k), load(target, k)))
    if rest:
        last = multiply_add(factor, load_last(source, whole, rest), load_last(target, whole, rest))
        store_last(target, whole, rest, last)


@inline
def add_product(target: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    """target += a * b, over the target's length."""
    whole, rest = _whole_and_rest(target)
    for k in range(0, whole, LANES):
        store(target, k, multiply_add(load(a, k), load(b, k), load(target, k)))
    if rest:
        last = multiply_add(load_last(a, whole, rest), load_last(b, whole, rest), load_last(target, whole, rest))
        store_last(target, whole, rest, last)


@inline
def dot(a: np.ndarray, b: np.ndarray) -> np.float32:
    """The dot product over the length of `a`."""
    (whole, rest), total = _whole_and_rest(a), zeros()
    for k in range(0, whole, LANES):
        total = multiply_add(load(a, k), load(b, k), total)
    if rest:
        total = multiply_add(load_last(a, whole, rest), load_last(b, whole, rest), total)
    return sum_lanes(total)


@inline
def row_sum(row: np.ndarray) -> np.float32:
    """The sum of a row's elements."""
    (whole, rest), total = _whole_and_rest(row), zeros()
    for k in range(0, whole, LANES):
        total += load(row, k)
    return sum_lanes(total + load_last(row, whole, rest) if rest else total)


@inline
def expect(row: np.ndarray) -> None:
    """Start on fetching a row. Those of a large table are in no cache."""
    for k in range(0, len(row) + LANES - 1, LANES):
        prefetch(row, min(k, len(row) - 1))
