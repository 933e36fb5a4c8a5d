"""The one true copy of the relation parameters. It needs only NumPy, so that its Ray actor starts quickly."""

from typing import NamedTuple

import numpy as np

from kgdist.meanings.components import Arrays, Rule, Sample, apply_rule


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
        for name, mean in merged.items():
            is_frozen = merged[name if name.endswith("_adagrad") else f"{name}_adagrad"] < 0
            mean[is_frozen] = self._tables[name][index[is_frozen.nonzero()[0]], *is_frozen.nonzero()[1:]]  # not rounded
            self._tables[name][index] = mean
        return Patch(index, merged)

    def revise(self, rule: Rule, samples: list[Sample], rng: np.random.Generator) -> Patch:
        """Create, reweigh and prune components by the workers' samples, and return the relations in those."""
        rows = apply_rule(rule, self._tables, Sample(*map(np.concatenate, zip(*samples, strict=True))), rng)
        return Patch(rows, {name: table[rows] for name, table in self._tables.items() if "matrix" not in name})
