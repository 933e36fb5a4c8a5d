"""Loops over one row. They run over the length of their first argument."""

import numpy as np

from kgdist.kernels.cpu.jit import inline, reduction


@inline
def copy(source: np.ndarray, target: np.ndarray) -> None:
    for k in range(len(source)):
        target[k] = source[k]


@inline
def fill(target: np.ndarray, value: float | np.float32) -> None:
    for k in range(len(target)):
        target[k] = value


@inline
def add_scaled(target: np.ndarray, scale: float | np.float32, source: np.ndarray) -> None:
    factor = np.float32(scale)
    for k in range(len(target)):
        target[k] += factor * source[k]


@reduction
def dot(a: np.ndarray, b: np.ndarray) -> np.float32:
    total = np.float32(0)
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@reduction
def row_sum(row: np.ndarray) -> np.float32:
    total = np.float32(0)
    for k in range(len(row)):
        total += row[k]
    return total
