"""Matrix products and their L1 relatives, all from one loop that keeps a tile of the result in registers.

Each element sums over k in order, so unlike BLAS its bits do not depend on the shapes around it.
"""

from collections.abc import Callable

import numpy as np
from llvmlite.binding import get_host_cpu_features
from numba import config

from kgdist.kernels.cpu.jit import inline, kernel
from kgdist.kernels.cpu.simd import LANES, Vector, load_like, multiply_add, store, where_greater, zeros_of

_FEATURES = get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Four rows of this many floats fill half of the machine's registers.
_WIDEST = 4 * LANES if "+avx512f" in _FEATURES else LANES
# With narrow vectors four rows are only eight sums, too few to hide the latency of a multiply-add.
_HAS_SIX_ROWS = _WIDEST == LANES


def _panels(fold: Callable[..., Vector], lanes: int, six_rows: bool) -> Callable[..., int]:
    zeros = zeros_of(lanes)

    @kernel
    def panels(out: np.ndarray, a: np.ndarray, b: np.ndarray, own: np.ndarray, first: int, stop: int) -> int:
        """Fill as many columns of `out` from `first` as make whole panels, and return where they end."""
        last = len(a) - 1
        while first + lanes <= stop:
            for i0 in range(0, len(a), 6 if six_rows else 4):
                i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
                i4, i5 = min(i0 + 4, last), min(i0 + 5, last)  # the compiler drops these unless they are stored
                a0, a1, a2, a3, a4, a5 = a[i0], a[i1], a[i2], a[i3], a[i4], a[i5]
                sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = zeros()
                own0, own1 = load_like(sum0, own[i0], first), load_like(sum0, own[i1], first)
                own2, own3 = load_like(sum0, own[i2], first), load_like(sum0, own[i3], first)
                own4, own5 = load_like(sum0, own[i4], first), load_like(sum0, own[i5], first)
                for k in range(a.shape[1]):
                    row = load_like(sum0, b[k], first)
                    sum0, sum1 = fold(sum0, a0[k], row, own0), fold(sum1, a1[k], row, own1)
                    sum2, sum3 = fold(sum2, a2[k], row, own2), fold(sum3, a3[k], row, own3)
                    sum4, sum5 = fold(sum4, a4[k], row, own4), fold(sum5, a5[k], row, own5)
                store(out[i0], first, sum0)
                store(out[i1], first, sum1)
                store(out[i2], first, sum2)
                store(out[i3], first, sum3)
                if six_rows:
                    store(out[i4], first, sum4)
                    store(out[i5], first, sum5)
            first += lanes
        return first

    return panels


def _tiled(fold: Callable[..., Vector], widest: int, six_rows: bool = False) -> Callable[..., None]:
    """out[i, j] = fold over k of (a[i, k], b[k, j], own[i, j]), for j below `columns` and up to a whole vector.

    `a` may have any strides; the others have contiguous rows, widened to whole vectors.
    """
    by_width = {lanes: _panels(fold, lanes, six_rows) for lanes in (widest, max(widest // 2, LANES), LANES)}
    wide, middle, narrow = by_width[widest], by_width[max(widest // 2, LANES)], by_width[LANES]

    def tiled(out: np.ndarray, a: np.ndarray, b: np.ndarray, own: np.ndarray, columns: int) -> None:
        stop = (columns + LANES - 1) // LANES * LANES
        narrow(out, a, b, own, middle(out, a, b, own, wide(out, a, b, own, 0, stop), stop), stop)

    return kernel(tiled)


@inline
def _add_product(total: Vector, a: float, b: Vector, own: Vector) -> Vector:
    return multiply_add(a, b, total)


@inline
def _subtract_gap(total: Vector, a: float, b: Vector, own: Vector) -> Vector:
    return total - abs(a - b)


@inline
def _add_signed(total: Vector, a: float, b: Vector, own: Vector) -> Vector:
    return total + where_greater(b, own, a, -a)


_product = _tiled(_add_product, _WIDEST, _HAS_SIX_ROWS)
_l1_scores = _tiled(_subtract_gap, _WIDEST)
_l1_gradients = _tiled(_add_signed, max(_WIDEST // 2, LANES))  # `own` takes registers too


@inline
def product(out: np.ndarray, a: np.ndarray, b: np.ndarray, columns: int) -> None:
    """out = a @ b"""
    _product(out, a, b, out, columns)


@inline
def l1_scores(out: np.ndarray, a: np.ndarray, b: np.ndarray, columns: int) -> None:
    """out[i, j] = -sum_k |a[i, k] - b[k, j]|"""
    _l1_scores(out, a, b, out, columns)


@inline
def l1_gradients(out: np.ndarray, d_scores: np.ndarray, others: np.ndarray, own: np.ndarray, columns: int) -> None:
    """out[i] = sum_k d_scores[i, k] sign(others[k] - own[i])"""
    _l1_gradients(out, d_scores, others, own, columns)


@kernel
def transpose(out: np.ndarray, rows: np.ndarray, width: int) -> None:
    """out[k, j] = rows[j, k] for k below `width`."""
    for first in range(0, len(rows), LANES):
        block = rows[first : first + LANES]
        for k in range(width):
            target = out[k][first:]
            for j in range(len(block)):
                target[j] = block[j, k]
