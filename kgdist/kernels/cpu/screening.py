"""Under a margin loss with one negative, most queries soon have no loss and no gradient. This leaves them out."""

import numpy as np

from kgdist.kernels.cpu.compare import compare_own
from kgdist.kernels.cpu.gathering import Parameters, Scratch, build_queries, gather
from kgdist.kernels.cpu.jit import inline, kernel
from kgdist.kernels.cpu.objective import Objective
from kgdist.kernels.cpu.update import is_settled
from kgdist.kernels.spec import NONE, Chunks
from kgdist.losses.base import FusedLoss


@inline
def is_worth_screening(objective: Objective, chunks: Chunks) -> bool:
    """Whether a query within the margin has no gradient at all, and costs little to check."""
    has_penalty = (
        max(objective.entity_penalty, objective.relation_penalty, objective.projection_weight, objective.tie_weight) > 0
    )
    return objective.loss == FusedLoss.MARGIN and chunks.negatives.shape[1] == 0 and not has_penalty


@kernel
def screen(parameters: Parameters, objective: Objective, chunks: Chunks, chunk: int, scratch: Scratch) -> int:
    """Copy the queries that may change a table to `scratch.kept`, and return their number."""
    comparator, dim, kept, count = parameters.comparator, len(scratch.columns), scratch.kept, 0
    n, own, points = gather(parameters, chunks, chunk, scratch.entity_rows, scratch)
    relation, side, component = chunks.relation[chunk], chunks.side[chunk], chunks.component[chunk]
    build_queries(parameters, points[:n], relation, side, component, scratch.vector_rows, scratch)
    for i in range(n):
        query = scratch.first_query[i]
        is_idle = scratch.first_query[i + 1] == query + 1 and chunks.own_negative[chunk, i] != NONE  # mixtures all stay
        if is_idle:
            answer = compare_own(comparator, scratch.queries[query], points[n + i], dim)
            own_negative = compare_own(comparator, scratch.queries[query], points[2 * n + i], dim)
            is_idle = own_negative + np.float32(objective.margin) <= answer
            is_idle &= is_settled(parameters.vectors, parameters.vectors.values[scratch.vector_rows[query]])
            for point in range(i, own, n):
                is_idle &= is_settled(parameters.entities, scratch.gathered[point])
        if not is_idle:
            kept.known[0, count], kept.answer[0, count] = chunks.known[chunk, i], chunks.answer[chunk, i]
            kept.own_negative[0, count], kept.weight[0, count] = chunks.own_negative[chunk, i], chunks.weight[chunk, i]
            kept.relation[0, count], kept.side[0, count], kept.component[0, count] = relation[i], side[i], component[i]
            count += 1
    if count < kept.known.shape[1]:
        kept.known[0, count] = NONE
    return count
