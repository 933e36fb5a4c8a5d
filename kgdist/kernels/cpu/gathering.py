"""Brings a chunk from the tables into one thread's working memory.

Its n queries have their entities as points:

    points   | known: n | answers: n | own negatives: n, if any | negatives: N |
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from kgdist.kernels.cpu import queries as operators
from kgdist.kernels.cpu.jit import inline, kernel
from kgdist.kernels.cpu.projection import project
from kgdist.kernels.cpu.queries import Op
from kgdist.kernels.cpu.rows import AHEAD, copy, expect, fill
from kgdist.kernels.cpu.simd import aligned
from kgdist.kernels.cpu.update import SparseTable
from kgdist.kernels.spec import NONE, Chunks, Comparator, Projection


class Parameters(NamedTuple):
    """A `Formula` as numbers, and the tables that it trains."""

    op: Op
    comparator: Comparator
    projection: Projection
    entities: SparseTable  # [rows, D]
    vectors: SparseTable  # [R M, D]
    spaces: SparseTable  # [R, D D] matrices or [R, D] normals
    log_weights: np.ndarray  # [R, M]


class Scratch(NamedTuple):
    """One thread's working memory."""

    gathered: np.ndarray  # [3C + N, D]
    projected: np.ndarray
    d_projected: np.ndarray
    matrix: np.ndarray  # [D, D]
    transposed: np.ndarray
    columns: np.ndarray  # [D, N] the negatives, transposed
    queries: np.ndarray  # [C M, D]
    d_queries: np.ndarray
    scores: np.ndarray  # [C M, N + 2], and later their coefficients
    joined: np.ndarray  # [N + 2]
    d_scores: np.ndarray
    log_weights: np.ndarray  # [C M]
    first_query: np.ndarray  # [C + 1] where each query's components start in `queries`
    entity_rows: np.ndarray  # [3C] for screening, which takes no slots
    vector_rows: np.ndarray  # [C M] likewise
    kept: Chunks  # [1, C] what screening leaves of a chunk

    @classmethod
    def allocate(cls, size: int, negatives: int, components: int, dim: int) -> "Scratch":
        """The arrays for chunks of these sizes."""
        points, queries = 3 * size + negatives, size * components
        integers = partial(np.zeros, dtype=np.int32)
        return cls(
            gathered=aligned(points, dim),
            projected=aligned(points, dim),
            d_projected=aligned(points, dim),
            matrix=aligned(dim, dim),
            transposed=aligned(dim, dim),
            columns=aligned(dim, negatives),
            queries=aligned(queries, dim),
            d_queries=aligned(queries, dim),
            scores=aligned(queries, negatives + 2),
            joined=aligned(negatives + 2),
            d_scores=aligned(negatives + 2),
            log_weights=aligned(queries),
            first_query=np.zeros(size + 1, dtype=np.int64),
            entity_rows=integers(points),
            vector_rows=integers(queries),
            kept=Chunks._make([*integers((6, 1, size)), np.zeros((1, size), np.float32), *integers((2, 1, 0))]),
        )


@kernel
def gather(
    parameters: Parameters, chunks: Chunks, chunk: int, rows: np.ndarray, scratch: Scratch
) -> tuple[int, int, np.ndarray]:
    """Write each point's table row into `rows`. Returns n, the number of points before the negatives, and the
    points in the relation's space. `scratch.gathered` has them as they are in the table."""
    (n, own, count), table = _list_entities(chunks, chunk, rows), parameters.entities.values
    gathered, projected = scratch.gathered[:count], scratch.projected[:count]
    for point in range(count):
        expect(table[max(rows[min(point + AHEAD, count - 1)], 0)])
        copy(table[max(rows[point], 0)], gathered[point])
    if parameters.projection == Projection.NONE:
        return n, own, gathered
    space = parameters.spaces.values[chunks.relation[chunk, 0]]
    project(parameters.projection, gathered, space, scratch.matrix, projected)
    return n, own, projected


@inline
def _list_entities(chunks: Chunks, chunk: int, rows: np.ndarray) -> tuple[int, int, int]:
    n, has_own_negatives = 0, False
    while n < chunks.known.shape[1] and chunks.known[chunk, n] != NONE:
        has_own_negatives |= chunks.own_negative[chunk, n] != NONE
        n += 1
    for i in range(n):
        rows[i], rows[n + i] = chunks.known[chunk, i], chunks.answer[chunk, i]
        if has_own_negatives:
            rows[2 * n + i] = chunks.own_negative[chunk, i]
    own = 3 * n if has_own_negatives else 2 * n
    j = 0
    while j < chunks.negatives.shape[1] and chunks.negatives[chunk, j] != NONE:
        rows[own + j] = chunks.negatives[chunk, j]
        j += 1
    return n, own, own + j


@kernel
def build_queries(
    parameters: Parameters,
    known: np.ndarray,
    relation: np.ndarray,
    side: np.ndarray,
    chosen: np.ndarray,
    vector_rows: np.ndarray,
    scratch: Scratch,
) -> None:
    """Fill `scratch.queries` with a vector for each query's chosen component, or for each live one."""
    op, vectors, log_weights = parameters.op, parameters.vectors.values, parameters.log_weights
    query, components = 0, log_weights.shape[1]
    for i in range(len(known)):
        for m in range(components):
            if chosen[i] == m or (chosen[i] == NONE and log_weights[relation[i], m] > -np.inf):
                vector_rows[query] = row = relation[i] * components + m
                scratch.log_weights[query] = log_weights[relation[i], m] if chosen[i] == NONE else 0
                fill(scratch.queries[query], 0)
                operators.apply(op, known[i], vectors[row], np.float32(side[i]), scratch.queries[query])
                query += 1
        scratch.first_query[i + 1] = query
