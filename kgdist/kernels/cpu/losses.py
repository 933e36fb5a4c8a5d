"""The losses of one query.

Each takes the answer's score and a row of the negatives' scores, MASKED where one does not count. It turns
that row into the loss's gradients, and returns the loss and its gradient with respect to the answer's score.
"""

import math

import numpy as np

from kgdist.kernels.cpu.jit import inline
from kgdist.kernels.cpu.objective import Objective
from kgdist.kernels.cpu.rows import scale
from kgdist.kernels.cpu.simd import LANES, exp, load, log, max_lanes, maximum, store, sum_lanes, where_greater, zeros
from kgdist.kernels.spec import MASKED
from kgdist.losses.base import FusedLoss


@inline
def _highest(row: np.ndarray) -> np.float32:
    top = load(row, 0)
    for j in range(LANES, len(row), LANES):
        top = maximum(top, load(row, j))
    return max_lanes(top)


@inline
def _margin(positive: np.float32, row: np.ndarray, margin: np.float32) -> tuple[np.float32, np.float32]:
    hinges = violations = counted = zeros()
    for j in range(0, len(row), LANES):
        hinge = maximum(load(row, j) + margin - positive, 0.0)
        violated = where_greater(hinge, 0.0, 1.0, 0.0)
        counted += where_greater(load(row, j), MASKED, 1.0, 0.0)
        hinges += hinge
        violations += violated
        store(row, j, violated)
    count = max(sum_lanes(counted), np.float32(1))
    scale(row, np.float32(1) / count)
    return sum_lanes(hinges) / count, -sum_lanes(violations) / count


@inline
def _softmax(positive: np.float32, row: np.ndarray) -> tuple[np.float32, np.float32]:
    top = max(positive, _highest(row))
    odds = zeros()
    for j in range(0, len(row), LANES):
        store(row, j, exp(load(row, j) - top))
        odds += load(row, j)
    wrong = sum_lanes(odds)
    total = wrong + np.exp(positive - top)
    scale(row, np.float32(1) / total)
    return np.log(total) + top - positive, -wrong / total


@inline
def _self_adversarial(
    positive: np.float32, row: np.ndarray, margin: np.float32, temperature: np.float32
) -> tuple[np.float32, np.float32]:
    top = _highest(row)
    total = loss = zeros()
    for j in range(0, len(row), LANES):
        hardness = exp((load(row, j) - top) * temperature)
        logit = load(row, j) + margin
        tail = exp(-abs(logit))
        total += hardness
        loss += hardness * (maximum(logit, 0.0) + log(tail + 1.0))
        store(row, j, hardness * where_greater(logit, 0.0, 1.0, tail) / (tail + 1.0))
    scale(row, np.float32(1) / sum_lanes(total))
    miss = -margin - positive
    own = np.maximum(miss, 0) + math.log1p(math.exp(-abs(miss)))
    return np.float32(own + sum_lanes(loss) / sum_lanes(total)), np.float32(-1 / (1 + math.exp(-miss)))


@inline
def query_loss(objective: Objective, positive: np.float32, row: np.ndarray) -> tuple[np.float32, np.float32]:
    """The objective's loss for one query, and its gradient with respect to the answer's score."""
    if objective.loss == FusedLoss.MARGIN:
        return _margin(positive, row, np.float32(objective.margin))
    if objective.loss == FusedLoss.SOFTMAX:
        return _softmax(positive - np.float32(objective.margin), row)
    return _self_adversarial(positive, row, np.float32(objective.margin), np.float32(objective.temperature))
