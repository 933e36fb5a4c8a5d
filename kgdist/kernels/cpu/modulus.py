"""The comparator of complex vectors: `half` real parts, and then as many imaginary ones."""

import numpy as np

from kgdist.kernels.cpu.jit import kernel, reduction
from kgdist.kernels.cpu.simd import LANES, load, multiply_add, sqrt, store, where_greater, zeros
from kgdist.kernels.spec import MIN_SQUARED_DISTANCE

_SMOOTHING = np.float32(MIN_SQUARED_DISTANCE)
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


@kernel
def modulus_scores(scores: np.ndarray, queries: np.ndarray, columns: np.ndarray, count: int) -> None:
    """scores[i, j] for queries [n, D] and the first `count` candidates of `columns` [D, m]."""
    half = len(columns) // 2
    for i in range(len(queries)):
        for j in range(0, count, LANES):
            total = zeros()
            for k in range(half):
                real, imaginary = load(columns[k], j) - queries[i, k], load(columns[half + k], j) - queries[i, half + k]
                total -= sqrt(multiply_add(real, real, multiply_add(imaginary, imaginary, _SMOOTHING)))
            store(scores[i], j, total)


@reduction
def modulus_score(query: np.ndarray, candidate: np.ndarray, half: int) -> np.float32:
    """Minus the summed moduli of the differences of `half` complex numbers."""
    total, query_im, candidate_im = np.float32(0), query[half:], candidate[half:]
    for k in range(half):
        real, imaginary = candidate[k] - query[k], candidate_im[k] - query_im[k]
        total -= np.sqrt(real * real + imaginary * imaginary + _SMOOTHING)
    return total


@kernel
def backpropagate_modulus(
    coefficient: np.float32,
    query: np.ndarray,
    candidate: np.ndarray,
    d_query: np.ndarray,
    d_candidate: np.ndarray,
    half: int,
) -> None:
    """Add to the gradients of a query and one candidate. The last vector overlaps the one before it."""
    for k in range(half if half < LANES else 0):
        real, imaginary = candidate[k] - query[k], candidate[half + k] - query[half + k]
        scale = coefficient / np.sqrt(real * real + imaginary * imaginary + _SMOOTHING)
        for place, gap in ((k, real), (half + k, imaginary)):
            d_query[place] += scale * gap
            d_candidate[place] -= scale * gap
    for start in range(0, 0 if half < LANES else half, LANES):
        k = min(start, half - LANES)
        reals, imaginaries = load(candidate, k) - load(query, k), load(candidate, half + k) - load(query, half + k)
        moduli = sqrt(multiply_add(reals, reals, multiply_add(imaginaries, imaginaries, _SMOOTHING)))
        scales = where_greater(load(_LANE_NUMBERS, 0), np.float32(start - k - 1), coefficient, 0.0) / moduli
        for place, gaps in ((k, reals), (half + k, imaginaries)):
            store(d_query, place, multiply_add(scales, gaps, load(d_query, place)))
            store(d_candidate, place, multiply_add(-scales, gaps, load(d_candidate, place)))
