"""Problems that every set of fast kernels must solve like the reference."""

import numpy as np
import torch

from kgdist.kernels.agreement import random_chunks, random_tables, trained
from kgdist.kernels.operators import rotate
from kgdist.kernels.reference import ReferenceKernels
from kgdist.kernels.spec import Formula, Penalty, Recipe

# (D, C, N, M), with sizes below, at and past a vector or a tile.
SHAPES = [(2, 1, 1, 1), (22, 7, 0, 3), (16, 5, 15, 2), (134, 18, 113, 1), (6, 70, 32, 4), (50, 3, 14, 1)]


def formula_of(operator, comparator, projection):
    return Formula(operator, comparator, projection, "phase" if operator is rotate else "vector")


def assert_steps_equal_autograd(kernels, formula, loss, case, device="cpu"):
    """Under SGD, equal tables after the steps mean equal gradients."""
    dim, size, negatives, components = SHAPES[case]
    rng = np.random.default_rng([formula.comparator, formula.projection, loss, case])
    recipe = Recipe(
        loss=loss,
        margin=0.7,
        temperature=1.3,
        penalty=Penalty(case % 2),
        penalty_weight=0.02 * (case % 3),
        adagrad=case > 2,
        entity_rate=0.05,
        relation_rate=0.03,
        matrix_rate=0.02,
        max_norm=float(rng.choice([1.1, np.inf])),
        projection_weight=0.1 * (case % 2 and formula.table == "vector"),
        tie_weight=0.2 * (case > 0 and formula.table == "vector"),
    )
    tables = random_tables(rng, dim, components)
    tables[0]["vector_adagrad"][::7] *= -1  # frozen
    chunks = random_chunks(rng, 5, size, negatives, formula.is_projected, components)
    fast = trained(kernels, recipe, tables, chunks, 3, device)
    torch.testing.assert_close(
        fast, trained(ReferenceKernels(formula), recipe, tables, chunks, 3), rtol=1e-3, atol=1e-4
    )
    assert fast[1]["vector"][::7].equal(tables[0]["vector"][::7])
