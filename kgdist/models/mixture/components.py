"""The components of a relation, and the samples of triples by which they are revised.

A rule is a function (Components, Sample, random generator) that changes one relation's components in place.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kgdist.arrays import NONE, groups

Arrays = dict[str, np.ndarray]


class Sample(NamedTuple):
    """Some training triples."""

    relation: np.ndarray  # [n]
    component: np.ndarray  # [n] the one that the triple belongs to
    ids: np.ndarray  # [n, 2] of the head and the tail
    vectors: np.ndarray  # [n, 2, D]
    births: np.ndarray  # [n] new components expected of the triples that this one stands for

    def take(self, index: np.ndarray) -> "Sample":
        """Some of the triples."""
        return Sample(*(array[index] for array in self))

    @property
    def offsets(self) -> np.ndarray:
        """[n, D] t - h."""
        return self.vectors[:, 1] - self.vectors[:, 0]


class Components:
    """One relation's part of the tables. A new component copies its parent's place in the `inherited` ones."""

    def __init__(self, tables: Arrays, row: int, inherited: Sequence[str] = ("vector",)) -> None:
        self.tables, self.row, self._inherited = tables, row, inherited
        self.vector, self.weight, self.centre = (tables[name][row] for name in ("vector", "weight", "centre"))
        self.vector = self.vector[:, : self.centre.shape[1]]  # the translations, without any scales

    def alive(self) -> np.ndarray:
        """The heaviest first."""
        return np.argsort(-self.weight, kind="stable")[: np.count_nonzero(self.weight)]

    @property
    def is_full(self) -> bool:
        """Whether every place has a live component."""
        return bool(self.weight.all())

    def add(self, parent: int, weight: float) -> int:
        """A copy of `parent`, with its optimiser state, in the first free place."""
        child = int(self.weight.argmin())
        self.weight[child] = weight
        for name in self._inherited:
            self.tables[name][self.row, child] = self.tables[name][self.row, parent]
        self.tables["component_id"][self.row, child] = NONE  # the store numbers it
        return child

    def reweigh(self, sample: Sample, smallest: float) -> None:
        """A weight becomes the component's share of the sample. One with less than `smallest` dies."""
        counts = np.bincount(sample.component, minlength=len(self.weight))
        self.weight[:] = np.where(counts >= min(smallest * counts.sum(), counts.max()), counts, 0)
        self.weight /= self.weight.sum()


Rule = Callable[[Components, Sample, np.random.Generator], None]


def apply_rule(
    rule: Rule, tables: Arrays, sample: Sample, rng: np.random.Generator, inherited: Sequence[str], frozen: np.ndarray
) -> None:
    """Give the rule each relation that is not `frozen` [R], with its part of the sample, shuffled.

    See `Components` for `inherited`.
    """
    order = rng.permutation(len(sample.relation))
    for relation, own in groups(sample.relation[order]):
        if not frozen[relation]:
            rule(Components(tables, relation, inherited), sample.take(order[own]), rng)
