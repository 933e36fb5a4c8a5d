"""The loss and gradients of one chunk, worked out while it is in the cache.

A query has a row of scores for each live component:

    scores   | negatives: N | the query's own negative | answer | padding |
"""

import numpy as np

from kgdist.kernels.cpu import queries as operators
from kgdist.kernels.cpu.compare import (
    backpropagate_own,
    backpropagate_shared,
    column_squares,
    compare_own,
    compare_shared,
    join,
    to_coefficients,
)
from kgdist.kernels.cpu.gathering import Parameters, Scratch, build_queries, gather
from kgdist.kernels.cpu.jit import kernel
from kgdist.kernels.cpu.losses import query_loss
from kgdist.kernels.cpu.objective import Objective
from kgdist.kernels.cpu.projection import backpropagate_projection, penalise_outside_ball, penalise_tilt
from kgdist.kernels.cpu.queries import Op, penalise
from kgdist.kernels.cpu.rows import add_scaled, copy, dot, fill, scale
from kgdist.kernels.cpu.screening import is_worth_screening, screen
from kgdist.kernels.cpu.simd import LANES
from kgdist.kernels.cpu.tiles import transpose
from kgdist.kernels.spec import MASKED, NONE, Chunks, Comparator, Penalty, Projection


@kernel
def train_chunk(
    parameters: Parameters, objective: Objective, chunks: Chunks, chunk: int, place: int, scratch: Scratch
) -> float:
    """Write the gradients of a chunk into the slots of its `place` in the step, and return its loss."""
    _, _, projection, entities, vectors, spaces, _ = parameters
    entity_slot, vector_slot = place * len(scratch.gathered), place * len(scratch.queries)
    vector_rows, d_vectors = vectors.slots.rows[vector_slot:], vectors.slots.gradients[vector_slot:]
    if is_worth_screening(objective, chunks):
        if screen(parameters, objective, chunks, chunk, scratch) == 0:
            return 0.0
        chunks, chunk = scratch.kept, 0
    relation, side = chunks.relation[chunk], chunks.side[chunk]
    n, own, points = gather(parameters, chunks, chunk, entities.slots.rows[entity_slot:], scratch)
    rows, gathered = entities.slots.rows[entity_slot:][: len(points)], scratch.gathered[: len(points)]
    d_gathered = entities.slots.gradients[entity_slot:]
    d_points = (d_gathered if projection == Projection.NONE else scratch.d_projected)[: len(points)]
    build_queries(parameters, points[:n], relation, side, chunks.component[chunk], vector_rows, scratch)
    loss = _score(parameters.comparator, objective, points, rows, chunks.weight[chunk, :n], own, scratch)
    _backpropagate(parameters, points, d_points, n, own, side, vector_rows, d_vectors, scratch)
    used = vector_rows[: scratch.first_query[n]]
    if projection != Projection.NONE:
        spaces.slots.rows[place], d_space, weight = (
            relation[0],
            spaces.slots.gradients[place],
            objective.projection_weight,
        )
        if weight > 0 and projection == Projection.MATRIX:
            loss += penalise_outside_ball(weight, points[: 2 * n], d_points)
        backpropagate_projection(
            projection, gathered, d_points, scratch.matrix, scratch.transposed, d_gathered, d_space
        )
        if weight > 0 and projection == Projection.PLANE:
            loss += penalise_outside_ball(weight, gathered[: 2 * n], d_gathered)
            loss += penalise_tilt(weight, spaces.values[relation[0]], vectors.values, used, d_space, d_vectors)

    if objective.entity_penalty > 0:
        loss += _penalise(
            parameters.op, objective.penalty, objective.entity_penalty, entities.values, rows[: 2 * n], d_gathered
        )
    if objective.relation_penalty > 0:
        loss += _penalise(parameters.op, objective.penalty, objective.relation_penalty, vectors.values, used, d_vectors)
    if objective.tie_weight > 0:
        loss += _tie(objective.tie_weight, vectors.values, chunks.component[chunk, :n], vector_rows, d_vectors, scratch)
    return loss


@kernel
def _score(
    comparator: Comparator,
    objective: Objective,
    points: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    own: int,
    scratch: Scratch,
) -> float:
    """Return the loss, and leave its coefficients in `scratch.scores`."""
    negatives, n, dim = rows[own:], len(weights), len(scratch.columns)
    own_negative, answer, width = len(negatives), len(negatives) + 1, (len(negatives) + LANES + 1) & -LANES
    queries, scores, joined, d_scores = (
        scratch.queries,
        scratch.scores,
        scratch.joined[:width],
        scratch.d_scores[:width],
    )
    transpose(scratch.columns, points[own:], dim)
    if comparator == Comparator.L2 or comparator == Comparator.SQUARED_L2:
        column_squares(scratch.columns, len(negatives), joined)
    compare_shared(comparator, queries[: scratch.first_query[n]], scratch.columns, joined, len(negatives), scores)

    total = 0.0
    for i in range(n):
        first, stop = scratch.first_query[i], scratch.first_query[i + 1]
        has_own_negative = own > 2 * n and rows[2 * n + i] != NONE
        for query in range(first, stop):
            scores[query, answer] = compare_own(comparator, queries[query], points[n + i], dim)
            scores[query, own_negative] = (
                compare_own(comparator, queries[query], points[2 * n + i], dim) if has_own_negative else 0
            )
        join(scores[first:stop], scratch.log_weights[first:], len(joined), joined)

        answer_row = rows[n + i]
        for j in range(len(negatives)):
            score = joined[j]
            d_scores[j] = np.float32(MASKED) if negatives[j] == answer_row else score
        fill(d_scores[own_negative:], MASKED)
        if has_own_negative:
            d_scores[own_negative] = joined[own_negative]
        loss, d_scores[answer] = query_loss(objective, joined[answer], d_scores)
        if weights[i] != 1:
            scale(d_scores, weights[i])
        to_coefficients(comparator, scores[first:stop], scratch.log_weights[first:], joined, d_scores)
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
    """From the coefficients to the gradients of the points and of the relation vectors."""
    op, comparator, vectors = parameters.op, parameters.comparator, parameters.vectors.values
    count, own_negative, dim = scratch.first_query[n], len(points) - own, len(scratch.columns)
    queries, d_queries, coefficients = scratch.queries[:count], scratch.d_queries, scratch.scores[:count]
    backpropagate_shared(
        comparator, coefficients, queries, points[own:], d_queries, d_points[own:], scratch.joined, dim
    )
    for i in range(n):
        for point in range(i, own, n):
            fill(d_points[point], 0)
        for query in range(scratch.first_query[i], scratch.first_query[i + 1]):
            for point, column in ((n + i, own_negative + 1), (2 * n + i, own_negative)):
                if point < own and coefficients[query, column] != 0:
                    backpropagate_own(
                        comparator,
                        coefficients[query, column],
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
def _penalise(
    op: Op, penalty: Penalty, weight: float, table: np.ndarray, rows: np.ndarray, gradients: np.ndarray
) -> float:
    total = 0.0
    for slot in range(len(rows)):
        total += float(penalise(penalty, op, np.float32(weight), table[rows[slot]], gradients[slot]))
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
