"""A model's view of given triples, wherever their entities are."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from kgdist.data.dataset import HEAD, RELATION, TAIL, Triples, reverse
from kgdist.errors import KgdistError
from kgdist.kernels.autograd.rows import for_each_triple
from kgdist.kernels.spec import NONE, Rows, Side, Tables
from kgdist.models.base import Model
from kgdist.scoring.queries import Queries
from kgdist.sharding.entity_shards import EntityShards

TRIPLES_AT_ONCE = 1 << 16
NOT_FINITE = "Some scores are not finite: the model has diverged. Train with a lower optimizer.learning_rate."


def apply(
    function: Callable[[Rows, Rows, Rows], Tensor], shards: EntityShards, relations: Tables, triples: Triples
) -> np.ndarray:
    """A model's function of (h, r, t) for one or more triples. All workers call this together."""
    results = []
    for part in np.array_split(triples, len(triples) // TRIPLES_AT_ONCE + 1):
        ids, rows = np.unique(part[:, [HEAD, TAIL]].T, return_inverse=True)
        heads, tails = rows.reshape(2, -1)
        results.append(
            for_each_triple(function, shards.gather(ids), relations, np.stack([heads, part[:, RELATION], tails], 1))
        )
    return np.concatenate(results)


def score_candidates(
    model: Model, shards: EntityShards, relations: Tables, asked: Queries, ids: np.ndarray
) -> np.ndarray:
    """The scores of some candidates [n, K] of each query, and -inf for NONE."""
    scores = np.full(ids.shape, -np.inf, np.float32)
    for rows in np.array_split(asked.relation.numpy().argsort(), 1 + ids.size // TRIPLES_AT_ONCE):
        row, column = np.nonzero(ids[rows] != NONE)
        if len(row := rows[row]):
            known, relation, side, _ = (part.numpy()[row] for part in asked)
            triples = np.stack([known, relation, ids[row, column]], axis=1)
            triples = np.where(side[:, None] == Side.TAIL, triples, triples[:, ::-1])
            scores[row, column] = apply(model.score, shards, relations, triples)
    return scores


def score_triples(model: Model, shards: EntityShards, relations: Tables, triples: Triples) -> np.ndarray:
    """[n]. A reciprocal model gives the mean of its two scores."""
    scores = apply(model.score, shards, relations, triples)
    if model.config.reciprocal:
        scores = (scores + apply(model.score, shards, relations, reverse(triples, len(relations["weight"]) // 2))) / 2
    if not np.isfinite(scores).all():
        raise KgdistError(NOT_FINITE)
    return scores
