"""The one true copy of the relation parameters. It needs only NumPy, so that its Ray actor starts quickly."""

from typing import NamedTuple

import numpy as np

from kgdist.distributed.components import Arrays, Sample, revise_components


class Patch(NamedTuple):
    """Some rows of some relation tables."""

    rows: np.ndarray  # [n] ascending
    tables: Arrays  # each [n, ...]


class Change(NamedTuple):
    """The rows that one worker has trained since the last merge."""

    patch: Patch
    uses: np.ndarray  # [n] the queries that each row served


class RelationStore:
    def __init__(self, tables: Arrays) -> None:
        self._tables = {name: table.copy() for name, table in tables.items()}

    def merge(self, changes: list[Change]) -> Patch:
        """Average each row over the workers that trained it, by how much they did, and return those rows.

        Summing the changes would overshoot: each worker has already taken the row most of the way.
        """
        index = np.unique(np.concatenate([change.patch.rows for change in changes]))
        places = [index.searchsorted(change.patch.rows) for change in changes]
        total = np.bincount(np.concatenate(places), np.concatenate([change.uses for change in changes]))
        merged = {}
        for name in changes[0].patch.tables:
            mean = merged[name] = np.zeros((len(index), *self._tables[name].shape[1:]), dtype=np.float32)
            for change, place in zip(changes, places, strict=True):
                share = (change.uses / total[place]).astype(np.float32)
                mean[place] += (change.patch.tables[name].T * share).T
            self._tables[name][index] = mean
        return Patch(index, merged)

    def revise(self, samples: list[Sample], symmetric: np.ndarray, rng: np.random.Generator) -> Patch:
        """Reweigh, prune and create TransG's components, going by the workers' samples."""
        sample = Sample(*map(np.concatenate, zip(*samples, strict=True)))
        revise_components(self._tables, sample, symmetric, rng)
        index = np.unique(sample.relation)
        return Patch(index, {name: table[index] for name, table in self._tables.items()})
