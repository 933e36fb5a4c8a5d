"""Triples in memory, to be found by their entities."""

import numpy as np

from kgdist.arrays import concatenated_ranges
from kgdist.data.dataset import HEAD, TAIL, Triples


class FactIndex:
    """Finds the triples of some entities in time that depends on their degrees alone."""

    def __init__(self, triples: Triples, entities: int) -> None:
        ends = triples[:, [HEAD, TAIL]].ravel()
        self._triples, self._rows = triples, (ends.argsort(kind="stable") // 2).astype(np.int32)
        self._starts = np.concatenate([[0], np.bincount(ends, minlength=entities).cumsum()])

    def about(self, entities: np.ndarray) -> Triples:
        """The triples that have one of the entities at either end. They may repeat."""
        first, stop = self._starts[entities], self._starts[entities + 1]
        return self._triples[self._rows[concatenated_ranges(first, stop - first)]]
