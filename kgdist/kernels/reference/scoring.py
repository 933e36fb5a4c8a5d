"""A formula's scores. Leading dimensions are free: B of them index the chunks of a step."""

import torch
from torch import Tensor

from kgdist.kernels.spec import MIN_SQUARED_DISTANCE, Comparator, Formula, Projection, QueryVectors, Tables

ROWS_IN_CACHE = 512


def compare_pairs(comparator: Comparator, a: Tensor, b: Tensor) -> Tensor:
    """The dot product, or minus a distance, of vectors [..., D] that broadcast."""
    if comparator is Comparator.DOT:
        return (a * b).sum(-1)
    if comparator is Comparator.L1:
        return -(a - b).abs().sum(-1)
    if comparator is Comparator.MODULUS:
        return -((a - b).square().unflatten(-1, (2, -1)).sum(-2) + MIN_SQUARED_DISTANCE).sqrt().sum(-1)
    return euclidean_score(comparator, (a - b).square().sum(-1))


def euclidean_score(comparator: Comparator, squared_distance: Tensor) -> Tensor:
    """Minus the L2 distance, or minus its square."""
    squared_distance = squared_distance.clamp_min(MIN_SQUARED_DISTANCE)
    return -squared_distance if comparator is Comparator.SQUARED_L2 else -squared_distance.sqrt()


def compare(comparator: Comparator, queries: Tensor, candidates: Tensor) -> Tensor:
    """Every query against every candidate: [B, n, D], [B, m, D] -> [B, n, m]."""
    if comparator is Comparator.L1:
        return -torch.cdist(queries, candidates, p=1)
    if comparator is Comparator.MODULUS:
        return compare_pairs(comparator, queries[..., None, :], candidates[..., None, :, :])
    dots = queries @ candidates.mT
    if comparator is Comparator.DOT:
        return dots
    squared = queries.square().sum(-1)[..., None] + candidates.square().sum(-1)[..., None, :] - 2 * dots
    return euclidean_score(comparator, squared)


def join(scores: Tensor, weights: Tensor) -> Tensor:
    """The log of the mixture: [B, M, m], [B, M] -> [B, m]."""
    terms = scores + weights.log()[..., None]
    return terms.squeeze(-2) if terms.shape[-2] == 1 else terms.logsumexp(-2)


def score_shared(comparator: Comparator, queries: Tensor, weights: Tensor, candidates: Tensor) -> Tensor:
    """Queries [B, n, M, D] with weights [B, n, M] against common candidates [B, m, D] -> [B, n, m]."""
    scores = compare(comparator, queries.flatten(-3, -2), candidates)
    return join(scores.unflatten(-2, weights.shape[-2:]), weights)


def score_own(comparator: Comparator, queries: Tensor, weights: Tensor, candidates: Tensor) -> Tensor:
    """Queries [B, M, D] with weights [B, M] against one candidate each [B, D] -> [B]."""
    return join(compare_pairs(comparator, queries, candidates[..., None, :])[..., None], weights)[..., 0]


def into_space(projection: Projection, parameters: Tensor, entities: Tensor) -> Tensor:
    """Entities [B, n, D] through matrices [B, D, D], or onto the planes with normals [B, D]."""
    if projection is Projection.MATRIX:
        return entities @ parameters
    return entities - (entities @ parameters[..., None]) * parameters[..., None, :]


def project(formula: Formula, relations: Tables, relation: Tensor, entities: Tensor) -> Tensor:
    """Each entity [n, D] in the space of its relation [n], with one product for each run of a relation."""
    if not formula.is_projected:
        return entities
    distinct, counts = relation.unique_consecutive(return_counts=True)
    runs = zip(distinct.tolist(), entities.split(counts.tolist()), strict=True)
    table = relations[formula.projection.table]
    return torch.cat([into_space(formula.projection, table[row].to(run.dtype), run) for row, run in runs])


def build_queries(formula: Formula, relations: Tables, known: Tensor, relation: Tensor, side: Tensor) -> QueryVectors:
    """Queries from known entities [n, D], relation rows [n] and sides [n]."""
    if formula.is_projected:  # in float64, so that the rounded result does not depend on how many rows share a product
        known = project(formula, relations, relation, known.double()).float()
    table = formula.vectors(relations)
    vectors = known.new_empty(len(known), table.shape[1], known.shape[1])
    size = ROWS_IN_CACHE if known.is_cpu else len(known)
    for out, own, rows, sides in zip(*(part.split(size) for part in (vectors, known, relation, side)), strict=True):
        out[:] = formula.operator(own[:, None], table[rows], sides[:, None, None])
    return QueryVectors(vectors, relation)
