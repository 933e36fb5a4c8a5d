"""Sparse updates of a table."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from torch import Tensor

from kgdist.kernels.spec import ADAGRAD_EPSILON, NONE, Formula, Projection, Recipe, Tables


class Descent(NamedTuple):
    """How a table follows its gradients."""

    adagrad: bool
    rate: float
    min_norm: float = 0.0  # of a row, after its update
    max_norm: float = inf


def descents(formula: Formula, recipe: Recipe) -> tuple[Descent, Descent, Descent]:
    """For the entities, the operator's table and the projection's table."""
    entities = Descent(recipe.adagrad, recipe.entity_rate, 0.0, recipe.max_norm)
    vectors = Descent(recipe.adagrad, recipe.relation_rate, 0.0, recipe.max_norm if formula.table == "vector" else inf)
    if formula.projection is Projection.PLANE:
        return entities, vectors, Descent(recipe.adagrad, recipe.relation_rate, 1.0, 1.0)
    return entities, vectors, Descent(recipe.adagrad, recipe.matrix_rate)


def update(
    tables: Tables,
    name: str,
    rows: Tensor,
    row_gradients: Tensor,
    descent: Descent,
    constrain: Callable[[Tensor], Tensor] = lambda moved: moved,
) -> None:
    """Sum the gradients of repeated rows, then take one SGD or row-wise Adagrad step for each row."""
    accumulators = tables[f"{name}_adagrad"].view(-1)
    table, rows = tables[name].view(len(accumulators), -1), rows.flatten()
    used = (rows != NONE) & ~(accumulators[rows] < 0)
    distinct, position = rows[used].unique(return_inverse=True)
    gradients = table.new_zeros(len(distinct), table.shape[1])
    gradients.index_add_(0, position, row_gradients.reshape(len(rows), -1)[used])
    if descent.adagrad:
        accumulators[distinct] += gradients.square().mean(-1)
        gradients /= accumulators[distinct, None].sqrt() + ADAGRAD_EPSILON
    moved = table[distinct] - descent.rate * gradients
    norms = moved.norm(dim=-1, keepdim=True).clamp_min(1e-30)
    table[distinct] = constrain(moved * (norms.clamp(descent.min_norm, descent.max_norm) / norms))
