"""Finds few triples that have all the entities and relations between them, for a split that must spare many."""

import numpy as np

from kgdist.data.dataset import HEAD, RELATION, TAIL, Triples


def small_cover(triples: Triples, must_stay: np.ndarray) -> np.ndarray:
    """bool [n] the triples to keep, none of which could be spared unless it `must_stay`. Ties go by the rows' order.

    A triple is best kept if both of its entities still need one, and first if one of them has few others.
    """
    needs = triples + np.eye(3, dtype=np.int64)[RELATION] * (triples[:, [HEAD, TAIL]].max() + 1)
    degrees = np.bincount(needs.ravel())[needs[:, [HEAD, TAIL]]]
    order = np.lexsort([degrees.max(axis=1), degrees.min(axis=1)]).tolist()
    rows, kept, uses = [set(row) for row in needs.tolist()], must_stay.copy(), [0] * (needs.max() + 1)

    def count(row: int, change: int) -> None:
        kept[row] = change > 0
        for need in rows[row]:
            uses[need] += change

    for row in np.flatnonzero(must_stay).tolist():
        count(row, 1)
    for fewest in (2, 1):
        for row in order:
            if sum(not uses[need] for need in rows[row]) >= fewest:
                count(row, 1)
    for row in reversed(order):
        if kept[row] and not must_stay[row] and all(uses[need] > 1 for need in rows[row]):
            count(row, -1)
    return kept
