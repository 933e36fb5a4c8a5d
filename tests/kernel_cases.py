"""Problems that every set of fast kernels must solve like the reference."""

import numpy as np
import torch

from kgdist.kernels.agreement import random_chunks, random_tables, step_config, trained
from kgdist.kernels.operators import rotate, scale_and_translate
from kgdist.kernels.reference import ReferenceKernels
from kgdist.kernels.spec import Comparator, Formula, Penalty
from kgdist.losses import LOSSES
from kgdist.optimizers import OPTIMIZERS
from kgdist.tables import FROZEN

# (D, C, N, M), with sizes below, at and past a vector or a tile.
SHAPES = [(2, 1, 1, 1), (22, 7, 0, 3), (16, 5, 15, 2), (134, 18, 113, 1), (6, 70, 32, 4), (50, 3, 14, 1)]
FUSED_LOSSES = sorted((loss for loss in LOSSES.values() if loss.fused is not None), key=lambda loss: loss.fused)


def formula_of(operator, comparator, projection):
    return Formula(operator, comparator, projection, "phase" if operator is rotate else "vector")


def assert_steps_equal_autograd(kernels, formula, loss, case, device="cpu"):
    """Rounding may turn a sign under L1 in one problem, where a fault shows in all."""
    try:
        _assert_one_problem(kernels, formula, loss, case, device, seed=0)
    except AssertionError:
        if formula.comparator is not Comparator.L1:
            raise
        _assert_one_problem(kernels, formula, loss, case, device, seed=1)


def _assert_one_problem(kernels, formula, loss, case, device, seed):
    """Under SGD, equal tables after the steps mean equal gradients."""
    dim, size, negatives, components = SHAPES[case]
    rng = np.random.default_rng([formula.comparator, formula.projection, loss.fused, case, seed])
    optimizer, max_norm = OPTIMIZERS["adagrad" if case > 2 else "sgd"](), float(rng.choice([1.1, np.inf]))
    config = step_config(loss(0.7, 1.3), (0.05, 0.03, 0.02), optimizer, max_norm)._replace(
        penalty=Penalty(case % 2),
        penalty_weight=0.02 * (case % 3),
        projection_weight=0.1 * (case % 2 and formula.operator not in (rotate, scale_and_translate)),
        tie_weight=0.2 * (case > 0 and formula.table == "vector"),
    )
    tables = random_tables(rng, dim, components, formula.operator)
    for own in tables:
        own[FROZEN] = (torch.arange(len(own["vector"])) % 7 == 0).byte()
    chunks = random_chunks(rng, 5, size, negatives, formula.is_projected, components)
    fast = trained(kernels, config, tables, chunks, 3, device)
    torch.testing.assert_close(
        fast, trained(ReferenceKernels(formula), config, tables, chunks, 3), rtol=1e-3, atol=1e-4
    )
    assert all(
        after["vector"][::7].equal(before["vector"][::7]) for before, after in zip(tables, fast[1:], strict=True)
    )
