"""Finds each triple's nearest centre, for `kernels.routing`."""

import numpy as np

from kgdist.kernels.cpu.jit import entry
from kgdist.kernels.cpu.rows import add_scaled, copy, dot, expect

AHEAD = 8  # triples whose rows are being fetched


@entry
def find_nearest(
    entities: np.ndarray,
    sign: float,
    centres: np.ndarray,
    half_squares: np.ndarray,
    triples: np.ndarray,
    point: np.ndarray,
    nearest: np.ndarray,
) -> None:
    """Fill in `nearest` [n]. `half_squares` [R, M] is infinite for a dead component, and `point` [D] is scratch."""
    for i in range(len(triples)):
        if i + AHEAD < len(triples):
            expect(entities[triples[i + AHEAD, 0]])
            expect(entities[triples[i + AHEAD, 2]])
        relation, best, nearest[i] = triples[i, 1], -np.inf, 0
        copy(entities[triples[i, 2]], point)
        add_scaled(point, sign, entities[triples[i, 0]])
        for m in range(centres.shape[1]):
            if half_squares[relation, m] < np.inf:
                closeness = dot(point, centres[relation, m]) - half_squares[relation, m]
                if closeness > best:
                    best, nearest[i] = closeness, m
