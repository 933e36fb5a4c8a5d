"""The loss and gradients of one chunk, worked out while it is in the cache.

A query has a row of scores for each live component:

    scores   | negatives: N | rival | answer | padding |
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
    slopes_to_pulls,
)
from kgdist.kernels.cpu.gathering import Parameters, Scratch, build_queries, gather
from kgdist.kernels.cpu.jit import kernel
from kgdist.kernels.cpu.losses import query_loss
from kgdist.kernels.cpu.projection import backpropagate_projection, penalise_outside_ball, penalise_tilt
from kgdist.kernels.cpu.queries import Op, penalise
from kgdist.kernels.cpu.rows import add_scaled, copy, dot, fill, scale
from kgdist.kernels.cpu.screening import is_worth_screening, screen
from kgdist.kernels.cpu.tiles import transpose
from kgdist.kernels.spec import MASKED, NONE, Chunks, Comparator, Projection, Recipe


@kernel
def train_chunk(
    parameters: Parameters, recipe: Recipe, chunks: Chunks, chunk: int, place: int, scratch: Scratch
) -> float:
    """Write the gradients of a chunk into the slots of its `place` in the step, and return its loss."""
    _, _, projection, entities, vectors, spaces, _ = parameters
    entity_slot, vector_slot = place * len(scratch.gathered), place * len(scratch.queries)
    vector_rows, d_vectors = vectors.slots.rows[vector_slot:], vectors.slots.gradients[vector_slot:]
    if is_worth_screening(recipe, chunks):
        if screen(parameters, recipe, chunks, chunk, scratch) == 0:
            return 0.0
        chunks, chunk = scratch.kept, 0
    relation, side = chunks.relation[chunk], chunks.side[chunk]
    n, own, points = gather(parameters, chunks, chunk, entities.slots.rows[entity_slot:], scratch)
    rows, gathered = entities.slots.rows[entity_slot:][: len(points)], scratch.gathered[: len(points)]
    d_gathered = entities.slots.gradients[entity_slot:]
    d_points = (d_gathered if projection == Projection.NONE else scratch.d_projected)[: len(points)]
    build_queries(parameters, points[:n], relation, side, chunks.component[chunk], vector_rows, scratch)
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
