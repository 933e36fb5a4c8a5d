"""A formula's scores. Leading dimensions are free: B of them index the chunks of a step."""

import torch
from torch import Tensor

from kgdist.kernels.spec import MIN_SQUARED_DISTANCE, Comparator, Formula, Queries, Tables


def compare(comparator: Comparator, queries: Tensor, candidates: Tensor) -> Tensor:
    """Every query against every candidate: [B, n, D], [B, m, D] -> [B, n, m]."""
    if comparator is Comparator.L1:
        return -torch.cdist(queries, candidates, p=1)
    dots = queries @ candidates.mT
    if comparator is Comparator.DOT:
        return dots
    squared = queries.square().sum(-1)[..., None] + candidates.square().sum(-1)[..., None, :] - 2 * dots
    return -squared if comparator is Comparator.SQUARED_L2 else -squared.clamp_min(MIN_SQUARED_DISTANCE).sqrt()


def join(scores: Tensor, weights: Tensor) -> Tensor:
    """The log of the mixture: [B, M, m], [B, M] -> [B, m]."""
    return (scores + weights.log()[..., None]).logsumexp(-2)


def score_shared(comparator: Comparator, queries: Tensor, weights: Tensor, candidates: Tensor) -> Tensor:
    """Queries [B, n, M, D] with weights [B, n, M] against common candidates [B, m, D] -> [B, n, m]."""
    scores = compare(comparator, queries.flatten(-3, -2), candidates)
    return join(scores.unflatten(-2, weights.shape[-2:]), weights)


def score_own(comparator: Comparator, queries: Tensor, weights: Tensor, candidates: Tensor) -> Tensor:
    """Queries [B, M, D] with weights [B, M] against one candidate each [B, D] -> [B]."""
    return join(compare(comparator, queries, candidates[..., None, :]), weights)[..., 0]


def project(formula: Formula, relations: Tables, relation: Tensor, entities: Tensor) -> Tensor:
    """Each entity [n, D] in the space of its relation [n], with one product for each run of a relation."""
    if not formula.projected:
        return entities
    distinct, counts = relation.unique_consecutive(return_counts=True)
    runs = zip(distinct, entities.split(counts.tolist()), strict=True)
    return torch.cat([run @ relations["matrix"][row].to(run.dtype) for row, run in runs])


def build_queries(formula: Formula, relations: Tables, known: Tensor, relation: Tensor, side: Tensor) -> Queries:
    """Queries from known entities [n, D], relation rows [n] and sides [n]."""
    # In float64, so that the rounded result does not depend on how many rows share a product.
    known = project(formula, relations, relation, known.double()).float()
    vectors = formula.operator(known[:, None], relations["vector"][relation], side[:, None, None])
    return Queries(vectors, relation)
