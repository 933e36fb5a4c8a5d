"""The one true copy of the relation parameters. It needs only NumPy, so that its Ray actor starts quickly."""

from typing import NamedTuple

import numpy as np

from kgdist.models.mixture.components import Arrays, Rule, Sample, apply_rule


class Part(NamedTuple):
    """Some rows of a table. If they have fewer dimensions than the table's own, a row is one component."""

    rows: np.ndarray  # [n] ascending
    values: np.ndarray  # [n, ...]


Patch = dict[str, Part]


class Change(NamedTuple):
    """The rows of a table that one worker has trained since the last merge."""

    rows: np.ndarray  # [n] ascending
    uses: np.ndarray  # [n] the queries that each row served
    values: Arrays  # [n, ...] of the table itself, and of its optimiser state


class Revisable(NamedTuple):
    """What a revision may touch."""

    tables: list[str]
    inherited: list[str]  # see `Components`
    frozen: np.ndarray  # bool [R] the relations that keep their components


class RelationStore:
    """Owns the relation tables. It alone creates components and clusters."""

    def __init__(self, tables: Arrays, revisable: Revisable) -> None:
        self._revisable = revisable
        self._tables = {name: table.copy() for name, table in tables.items()}

    def merge(self, changes: list[dict[str, Change]]) -> Patch:
        """Take each worker's changes by table, and return the merged rows."""
        patch: Patch = {}
        for name in changes[0]:
            patch |= _average([own[name] for own in changes])
        for name, (rows, values) in patch.items():
            self._tables[name].reshape(-1, *values.shape[1:])[rows] = values
        return patch

    def revise(self, rule: Rule, samples: list[Sample], rng: np.random.Generator) -> Patch:
        """Create, reweigh and prune components by the workers' samples, and return the relations in those."""
        joined = samples[0] if len(samples) == 1 else Sample(*map(np.concatenate, zip(*samples, strict=True)))
        rows = apply_rule(rule, self._tables, joined, rng, self._revisable.inherited, self._revisable.frozen)
        return {name: Part(rows, self._tables[name][rows]) for name in self._revisable.tables}


def _average(changes: list[Change]) -> Patch:
    """Each row and its optimiser state, over the workers that trained it, by how much they did.

    Summing the changes would overshoot: each worker has already taken the row most of the way.
    """
    rows = np.unique(np.concatenate([change.rows for change in changes]))
    places = [rows.searchsorted(change.rows) for change in changes]
    total = np.bincount(np.concatenate(places), np.concatenate([change.uses for change in changes]))
    merged = {name: np.zeros((len(rows), *own.shape[1:]), np.float32) for name, own in changes[0].values.items()}
    for change, place in zip(changes, places, strict=True):
        share = (change.uses / total[place]).astype(np.float32)
        for name, values in merged.items():
            values[place] += (change.values[name].T * share).T
    return {name: Part(rows, values) for name, values in merged.items()}
