"""The loss and gradients of one chunk, worked out while it is in the cache.

A chunk of n queries gathers its entities as points, and has a row of scores for each live component:

    points   | known: n | answers: n | rivals: n, if any | negatives: N |
    scores   | negatives: N | rival | answer | padding |
"""

from typing import NamedTuple

import numpy as np

from kgdist.kernels.cpu import queries as operators
from kgdist.kernels.cpu.compare import (
    backpropagate_own,
    backpropagate_shared,
    column_squares,
    compare_own,
    compare_shared,
    join,
    slopes_to_pulls,
)
from kgdist.kernels.cpu.jit import inline, kernel
from kgdist.kernels.cpu.losses import query_loss
from kgdist.kernels.cpu.projection import backpropagate_projection, penalise_outside_ball, penalise_tilt, project
from kgdist.kernels.cpu.queries import Op, penalise
from kgdist.kernels.cpu.rows import AHEAD, add_scaled, copy, dot, expect, fill, scale
from kgdist.kernels.cpu.simd import aligned
from kgdist.kernels.cpu.tiles import transpose
from kgdist.kernels.cpu.update import Table
from kgdist.kernels.spec import MASKED, NONE, Chunks, Comparator, Projection, Recipe


class Parameters(NamedTuple):
    op: Op
    comparator: Comparator
    projection: Projection
    entities: Table  # [rows, D]
    vectors: Table  # [R M, D]
    spaces: Table  # [R, D D] matrices or [R, D] normals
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
    scores: np.ndarray  # [C M, N + 2], and later their pulls
    joined: np.ndarray  # [N + 2]
    slopes: np.ndarray
    log_weights: np.ndarray  # [C M]
    first_query: np.ndarray  # [C + 1] where each query's components start in `queries`

    @classmethod
    def allocate(cls, size: int, negatives: int, components: int, dim: int) -> "Scratch":
        points, queries = 3 * size + negatives, size * components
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
            slopes=aligned(negatives + 2),
            log_weights=aligned(queries),
            first_query=np.zeros(size + 1, dtype=np.int64),
        )


@kernel
def train_chunk(
    parameters: Parameters, recipe: Recipe, chunks: Chunks, chunk: int, place: int, scratch: Scratch
) -> float:
    """Write the gradients of a chunk into the slots of its `place` in the step, and return its loss."""
    _, _, projection, entities, vectors, spaces, _ = parameters
    relation, side, negatives = chunks.relation[chunk], chunks.side[chunk], chunks.negatives[chunk]
    entity_slot, vector_slot = place * len(scratch.gathered), place * len(scratch.queries)
    rows = entities.slots.rows[entity_slot:]
    n, own = _list_entities(chunks, chunk, rows)
    rows = rows[: own + len(negatives)]
    gathered, d_gathered = scratch.gathered[: len(rows)], entities.slots.gradients[entity_slot:]
    vector_rows, d_vectors = vectors.slots.rows[vector_slot:], vectors.slots.gradients[vector_slot:]
    for point in range(len(rows)):
        expect(entities.values[max(rows[min(point + AHEAD, len(rows) - 1)], 0)])
        copy(entities.values[max(rows[point], 0)], gathered[point])

    points, d_points = gathered, d_gathered[: len(rows)]
    if projection != Projection.NONE:
        points, d_points = scratch.projected[: len(rows)], scratch.d_projected[: len(rows)]
        project(projection, gathered, spaces.values[relation[0]], scratch.matrix, points)
    _build_queries(parameters, points[:n], relation, side, chunks.component[chunk], vector_rows, scratch)
    loss = _score(parameters.comparator, recipe, points, rows, chunks.weight[chunk, :n], own, scratch)
    _backpropagate(parameters, points, d_points, n, own, side, vector_rows, d_vectors, scratch)
    used = vector_rows[: scratch.first_query[n]]
    if projection != Projection.NONE:
        spaces.slots.rows[place], d_space, weight = relation[0], spaces.slots.gradients[place], recipe.projection_weight
        if weight > 0 and projection == Projection.MATRIX:
            loss += penalise_outside_ball(weight, points[: 2 * n], d_points)
        backpropagate_projection(
            projection, gathered, d_points, scratch.matrix, scratch.transposed, d_gathered, d_space
        )
        if weight > 0 and projection == Projection.PLANE:
            loss += penalise_outside_ball(weight, gathered[: 2 * n], d_gathered)
            loss += penalise_tilt(weight, spaces.values[relation[0]], vectors.values, used, d_space, d_vectors)

    if recipe.penalty_weight > 0:
        loss += _penalise(parameters.op, recipe, entities.values, rows[: 2 * n], d_gathered)
        if parameters.op != Op.ROTATE:
            loss += _penalise(parameters.op, recipe, vectors.values, used, d_vectors)
    if recipe.tie_weight > 0:
        loss += _tie(recipe.tie_weight, vectors.values, chunks.component[chunk, :n], vector_rows, d_vectors, scratch)
    return loss


@inline
def _list_entities(chunks: Chunks, chunk: int, rows: np.ndarray) -> tuple[int, int]:
    """Write the table row of each point. Returns the number of queries, and of points before the negatives."""
    n, has_rivals = 0, False
    while n < chunks.known.shape[1] and chunks.known[chunk, n] != NONE:
        has_rivals |= chunks.rival[chunk, n] != NONE
        n += 1
    for i in range(n):
        rows[i], rows[n + i] = chunks.known[chunk, i], chunks.answer[chunk, i]
        if has_rivals:
            rows[2 * n + i] = chunks.rival[chunk, i]
    own = 3 * n if has_rivals else 2 * n
    for j in range(chunks.negatives.shape[1]):
        rows[own + j] = chunks.negatives[chunk, j]
    return n, own


@kernel
def _build_queries(
    parameters: Parameters,
    known: np.ndarray,
    relation: np.ndarray,
    side: np.ndarray,
    chosen: np.ndarray,
    vector_rows: np.ndarray,
    scratch: Scratch,
) -> None:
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


@kernel
def _score(
    comparator: Comparator,
    recipe: Recipe,
    points: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    own: int,
    scratch: Scratch,
) -> float:
    """Return the loss, and leave its pulls in `scratch.scores`."""
    queries, scores, joined, slopes = scratch.queries, scratch.scores, scratch.joined, scratch.slopes
    negatives, n, dim = rows[own:], len(weights), len(scratch.columns)
    rival, answer = len(negatives), len(negatives) + 1
    transpose(scratch.columns, points[own:], dim)
    if comparator == Comparator.L2 or comparator == Comparator.SQUARED_L2:
        column_squares(scratch.columns, len(negatives), joined)
    compare_shared(comparator, queries[: scratch.first_query[n]], scratch.columns, joined, len(negatives), scores)

    total = 0.0
    for i in range(n):
        first, stop = scratch.first_query[i], scratch.first_query[i + 1]
        has_rival = own > 2 * n and rows[2 * n + i] != NONE
        for query in range(first, stop):
            scores[query, answer] = compare_own(comparator, queries[query], points[n + i], dim)
            scores[query, rival] = compare_own(comparator, queries[query], points[2 * n + i], dim) if has_rival else 0
        join(scores[first:stop], scratch.log_weights[first:], len(joined), joined)

        answer_row = rows[n + i]
        for j in range(len(negatives)):
            score = joined[j]
            slopes[j] = np.float32(MASKED) if negatives[j] == answer_row else score
        fill(slopes[rival:], MASKED)
        if has_rival:
            slopes[rival] = joined[rival]
        loss, slopes[answer] = query_loss(recipe, joined[answer], slopes)
        if weights[i] != 1:
            scale(slopes, weights[i])
        slopes_to_pulls(comparator, scores[first:stop], scratch.log_weights[first:], joined, slopes)
        total += float(loss * weights[i])
    return total


@kernel
def _backpropagate(
    parameters: Parameters,
    points: np.ndarray,
    d_points: np.ndarray,
    n: int,
    own: int,
    side: np.ndarray,
    vector_rows: np.ndarray,
    d_vectors: np.ndarray,
    scratch: Scratch,
) -> None:
    """From the pulls to the gradients of the points and of the relation vectors."""
    op, comparator, vectors = parameters.op, parameters.comparator, parameters.vectors.values
    count, rival, dim = scratch.first_query[n], len(points) - own, len(scratch.columns)
    queries, d_queries, pulls = scratch.queries[:count], scratch.d_queries, scratch.scores[:count]
    backpropagate_shared(comparator, pulls, queries, points[own:], d_queries, d_points[own:], scratch.joined, dim)
    for i in range(n):
        for point in range(i, own, n):
            fill(d_points[point], 0)
        for query in range(scratch.first_query[i], scratch.first_query[i + 1]):
            for point, column in ((n + i, rival + 1), (2 * n + i, rival)):
                if point < own and pulls[query, column] != 0:
                    backpropagate_own(
                        comparator,
                        pulls[query, column],
                        queries[query],
                        points[point],
                        d_queries[query],
                        d_points[point],
                        dim,
                    )
            fill(d_vectors[query], 0)
            vector = vectors[vector_rows[query]]
            operators.backpropagate(
                op,
                points[i],
                vector,
                np.float32(side[i]),
                queries[query],
                d_queries[query],
                d_points[i],
                d_vectors[query],
            )


@kernel
def _penalise(op: Op, recipe: Recipe, table: np.ndarray, rows: np.ndarray, gradients: np.ndarray) -> float:
    total, weight = 0.0, np.float32(recipe.penalty_weight)
    for slot in range(len(rows)):
        total += float(penalise(recipe.penalty, op, weight, table[rows[slot]], gradients[slot]))
    return total


@kernel
def _tie(
    weight: float, vectors: np.ndarray, chosen: np.ndarray, rows: np.ndarray, gradients: np.ndarray, scratch: Scratch
) -> float:
    """Pull each chosen component and component 0 together. The latter takes slots that the queries left free."""
    total, slot = 0.0, scratch.first_query[len(chosen)]
    for i in range(len(chosen)):
        if chosen[i] > 0:
            query = scratch.first_query[i]
            rows[slot] = rows[query] - chosen[i]
            gap = gradients[slot][: vectors.shape[1]]
            copy(vectors[rows[slot]], gap)
            add_scaled(gap, -1, vectors[rows[query]])
            total += weight * float(dot(gap, gap))
            add_scaled(gradients[query][: len(gap)], -2 * weight, gap)
            scale(gap, 2 * weight)
            slot += 1
    return total
