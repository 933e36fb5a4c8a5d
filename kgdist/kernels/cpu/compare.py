"""The comparators and the join of components, with their gradients. Rows are widened with zeros.

Gradients start from coefficients: the loss's gradient with respect to a score, divided by the distance under L2
and doubled under squared L2. A query's gradient is then coefficient * (candidate - query), or coefficient * candidate
for the dot product.
"""

import numpy as np

from kgdist.kernels.cpu.jit import inline, kernel
from kgdist.kernels.cpu.modulus import backpropagate_modulus, modulus_score, modulus_scores
from kgdist.kernels.cpu.rows import add_scaled, dot, fill, row_sum
from kgdist.kernels.cpu.simd import (
    LANES,
    Vector,
    exp,
    load,
    log,
    max_lanes,
    maximum,
    multiply_add,
    sqrt,
    store,
    sum_lanes,
    where_greater,
    zeros,
)
from kgdist.kernels.cpu.tiles import l1_gradients, l1_scores, product
from kgdist.kernels.spec import MIN_SQUARED_DISTANCE, Comparator


@inline
def _euclidean_score(comparator: Comparator, squared: Vector) -> Vector:
    return -sqrt(maximum(squared, MIN_SQUARED_DISTANCE)) if comparator == Comparator.L2 else -squared


@kernel
def column_squares(columns: np.ndarray, count: int, squares: np.ndarray) -> None:
    """The squared norms of the first `count` columns of [D, m]."""
    for j in range(0, count, LANES):
        total = zeros()
        for k in range(len(columns)):
            total = multiply_add(load(columns[k], j), load(columns[k], j), total)
        store(squares, j, total)


@kernel
def compare_shared(
    comparator: Comparator,
    queries: np.ndarray,
    columns: np.ndarray,
    squares: np.ndarray,
    count: int,
    scores: np.ndarray,
) -> None:
    """scores[i, j] for queries [n, D] and the first `count` candidates of `columns` [D, m]."""
    if comparator == Comparator.L1:
        l1_scores(scores, queries[:, : len(columns)], columns, count)
        return
    if comparator == Comparator.MODULUS:
        modulus_scores(scores, queries, columns, count)
        return
    product(scores, queries[:, : len(columns)], columns, count)
    if comparator != Comparator.DOT:
        for i in range(len(queries)):
            own = dot(queries[i], queries[i])
            for j in range(0, count, LANES):
                squared = multiply_add(load(scores[i], j), -2.0, load(squares, j) + own)
                store(scores[i], j, _euclidean_score(comparator, squared))


@inline
def compare_own(comparator: Comparator, query: np.ndarray, candidate: np.ndarray, dim: int) -> np.float32:
    """The score of one query vector with one candidate."""
    if comparator == Comparator.MODULUS:
        return modulus_score(query, candidate, dim // 2)
    if comparator == Comparator.DOT:
        return dot(query, candidate)
    total = zeros()
    for k in range(0, len(query), LANES):
        gap = load(query, k) - load(candidate, k)
        total += abs(gap) if comparator == Comparator.L1 else gap * gap
    if comparator == Comparator.L1:
        return -sum_lanes(total)
    return max_lanes(_euclidean_score(comparator, zeros() + sum_lanes(total)))


@inline
def join(scores: np.ndarray, log_weights: np.ndarray, count: int, joined: np.ndarray) -> None:
    """joined[j] = log sum_m exp(scores[m, j] + log_weights[m]), for j below `count`."""
    for j in range(0, count, LANES):
        top = load(scores[0], j) + log_weights[0]
        if len(scores) > 1:
            for m in range(1, len(scores)):
                top = maximum(top, load(scores[m], j) + log_weights[m])
            total = zeros()
            for m in range(len(scores)):
                total += exp(load(scores[m], j) + log_weights[m] - top)
            top += log(total)
        store(joined, j, top)


@inline
def to_coefficients(
    comparator: Comparator, scores: np.ndarray, log_weights: np.ndarray, joined: np.ndarray, d_scores: np.ndarray
) -> None:
    """Share the joined scores' gradients among the components, and replace `scores` by their coefficients."""
    for m in range(len(scores)):
        for j in range(0, len(d_scores), LANES):
            score, coefficient = load(scores[m], j), load(d_scores, j)
            if len(scores) > 1:
                coefficient *= exp(score + log_weights[m] - load(joined, j))
            if comparator == Comparator.L2:
                coefficient = where_greater(score * score, 1.001 * MIN_SQUARED_DISTANCE, coefficient / -score, 0.0)
            elif comparator == Comparator.SQUARED_L2:
                coefficient *= 2.0
            store(scores[m], j, coefficient)


@kernel
def backpropagate_shared(
    comparator: Comparator,
    coefficients: np.ndarray,
    queries: np.ndarray,
    candidates: np.ndarray,
    d_queries: np.ndarray,
    d_candidates: np.ndarray,
    totals: np.ndarray,
    dim: int,
) -> None:
    """Set the gradients of queries [n, D] and candidates [m, D] from coefficients [n, m]. `totals` is scratch."""
    used, width = coefficients[:, : len(candidates)], queries.shape[1]
    if comparator == Comparator.L1:
        l1_gradients(d_queries, used, candidates, queries, width)
        l1_gradients(d_candidates, used.T, queries, candidates, width)
        return
    if comparator == Comparator.MODULUS:
        for j in range(len(candidates)):
            fill(d_candidates[j], 0)
        for i in range(len(queries)):
            fill(d_queries[i], 0)
            for j in range(len(candidates)):
                backpropagate_modulus(
                    coefficients[i, j], queries[i], candidates[j], d_queries[i], d_candidates[j], dim // 2
                )
        return
    product(d_queries, used, candidates, width)
    product(d_candidates, used.T, queries, width)
    if comparator != Comparator.DOT:
        fill(totals, 0)
        for i in range(len(queries)):
            row = coefficients[i][: len(candidates)]
            add_scaled(d_queries[i], -row_sum(row), queries[i])
            add_scaled(totals[: len(row)], 1, row)
        for j in range(len(candidates)):
            add_scaled(d_candidates[j], -totals[j], candidates[j])


@inline
def backpropagate_own(
    comparator: Comparator,
    coefficient: np.float32,
    query: np.ndarray,
    candidate: np.ndarray,
    d_query: np.ndarray,
    d_candidate: np.ndarray,
    dim: int,
) -> None:
    """Add to the gradients of a query and one candidate."""
    if comparator == Comparator.MODULUS:
        backpropagate_modulus(coefficient, query, candidate, d_query, d_candidate, dim // 2)
        return
    for k in range(0, len(query), LANES):
        q, c = load(query, k), load(candidate, k)
        if comparator == Comparator.DOT:
            towards, back = c * coefficient, q * coefficient
        else:
            towards = (
                where_greater(c, q, coefficient, -coefficient) if comparator == Comparator.L1 else (c - q) * coefficient
            )
            back = -towards
        store(d_query, k, load(d_query, k) + towards)
        store(d_candidate, k, load(d_candidate, k) + back)
