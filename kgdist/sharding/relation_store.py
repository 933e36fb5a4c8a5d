"""The copy of record of the relation tables. It needs only NumPy, so that its Ray actor starts quickly."""

from typing import NamedTuple

import numpy as np

from kgdist.arrays import NONE

type Arrays = dict[str, np.ndarray]


class Part(NamedTuple):
    """Some relations' rows of a table."""

    rows: np.ndarray  # [n]
    values: np.ndarray  # [n, ...]


type Patch = dict[str, Part]  # by table


class RelationStore:
    """Owns the relation tables, which checkpoints take from it. It alone creates components and clusters."""

    def __init__(self, tables: Arrays) -> None:
        self._tables = {name: table.copy() for name, table in tables.items()}

    def tables(self) -> Arrays:
        """All the tables."""
        return self._tables

    def update(self, patch: Patch) -> None:
        """Take rows on which the workers have agreed."""
        for name, (rows, values) in patch.items():
            self._tables[name][rows] = values

    def revise(self, proposals: Patch) -> Patch:
        """Take the workers' proposals, and create the components in them that have no id. Returns the new numbers."""
        self.update(proposals)
        ids, births = self._tables["component_id"], self._tables["births"]
        rows = np.flatnonzero((ids == NONE).any(axis=1))
        is_new = ids[rows] == NONE
        ids[rows] = np.where(is_new, births[rows, None] + is_new.cumsum(axis=1), ids[rows])
        births[rows] += is_new.sum(axis=1)
        return {"component_id": Part(rows, ids[rows]), "births": Part(rows, births[rows])}
