"""How a TransG relation finds its meanings.

A triple's offset t - h lies near the component that explains it. So a component's weight is its share of the
triples, a component whose triples form two separate clouds is split, and two that share one cloud are joined.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from kgdist.distributed.clouds import FEWEST_POINTS, agreement, cuts, valley

Arrays = dict[str, np.ndarray]

SMALLEST_WEIGHT = 0.02
# Limits on `valley`.
OFFSETS_SPLIT_BELOW = 0.6
PAIRS_SPLIT_BELOW = 0.4
JOIN_ABOVE = 0.6
LEAST_AGREEMENT = 0.8
LARGEST_HUB = 0.5


class Sample(NamedTuple):
    """Some training triples."""

    relation: np.ndarray  # [n]
    component: np.ndarray  # [n] the one that scores the triple highest
    ids: np.ndarray  # [n, 2] of the head and the tail
    vectors: np.ndarray  # [n, 2, D]

    def take(self, index: np.ndarray) -> "Sample":
        return Sample(*(array[index] for array in self))

    @property
    def offsets(self) -> np.ndarray:
        return self.vectors[:, 1] - self.vectors[:, 0]


def revise_components(tables: Arrays, sample: Sample, symmetric: np.ndarray, rng: np.random.Generator) -> None:
    """Change the tables in place. `symmetric` [R] marks relations that mostly hold in both directions."""
    order = rng.permutation(len(sample.relation))
    order = order[sample.relation[order].argsort(kind="stable")]
    relations, firsts = np.unique(sample.relation[order], return_index=True)
    for relation, members in zip(relations, np.split(order, firsts[1:]), strict=False):
        Relation(tables, relation).revise(sample.take(members), symmetric[relation], rng)


class Relation:
    """One relation's part of the tables."""

    def __init__(self, tables: Arrays, row: int) -> None:
        self.vector, self.adagrad = tables["vector"][row], tables["vector_adagrad"][row]
        self.weight, self.ids = tables["weight"][row], tables["component_id"][row]
        self.births = tables["births"][row : row + 1]

    def alive(self) -> np.ndarray:
        """The heaviest first."""
        return np.argsort(-self.weight, kind="stable")[: np.count_nonzero(self.weight)]

    def revise(self, sample: Sample, is_symmetric: bool, rng: np.random.Generator) -> None:
        counts = np.bincount(sample.component, minlength=len(self.weight))
        self.weight[:] = np.where(counts >= min(SMALLEST_WEIGHT * counts.sum(), counts.max()), counts, 0)
        self.weight /= self.weight.sum()
        if is_symmetric and len(self.alive()) == 1 < len(self.weight):
            # One translation cannot lead both from h to t and back; +u and -u can.
            self._split(self.alive()[0], sample.offsets[0], -sample.offsets[0], 0.5)
            return
        if not (is_symmetric and len(self.alive()) == 2) and self._join_a_pair(sample):
            return
        pending = [(parent, sample.take(sample.component == parent)) for parent in self.alive()]
        while pending and not self.weight.all():
            parent, own = pending.pop(0)
            if (far := find_second_meaning(own, rng)) is not None:
                offsets = own.offsets
                gap = offsets[far].mean(0) - offsets[~far].mean(0)
                # Components that start closer than their cloud is wide tend to fall back together.
                gap *= max(1, np.sqrt(offsets.var(0).sum() / (gap @ gap)))
                child = self._split(parent, -far.mean() * gap, (1 - far.mean()) * gap, far.mean())
                pending += [(parent, own.take(~far)), (child, own.take(far))]

    def _join_a_pair(self, sample: Sample) -> bool:
        for pair in map(list, combinations(self.alive(), 2)):
            both = sample.take(np.isin(sample.component, pair))
            position = both.offsets @ (self.vector[pair[1]] - self.vector[pair[0]])
            if len(position) >= FEWEST_POINTS and JOIN_ABOVE < valley(position, both.component == pair[1], 0) < np.inf:
                self.vector[pair[0]] = np.average(self.vector[pair], axis=0, weights=self.weight[pair])
                self.weight[pair] = self.weight[pair].sum(), 0
                return True
        return False

    def _split(self, parent: int, parent_shift: np.ndarray, child_shift: np.ndarray, share: float) -> int:
        child = int(self.weight.argmin())
        self.vector[[parent, child]] = self.vector[parent] + np.stack([parent_shift, child_shift])
        self.weight[[parent, child]] = self.weight[parent] * np.array([1 - share, share])
        self.adagrad[child] = self.adagrad[parent]
        self.births += 1
        self.ids[child] = self.births[0]
        return child


def find_second_meaning(sample: Sample, rng: np.random.Generator) -> np.ndarray | None:
    """If one component's triples have two meanings, a mask [n] of the rarer one."""
    offsets = sample.offsets
    candidates = cuts(offsets, OFFSETS_SPLIT_BELOW, rng)
    # Entities often settle so that one translation nearly serves two kinds of pairs, such as country to city
    # and state to county. The pairs then show the two clouds better than their offsets do.
    for side in cuts(sample.vectors.sum(axis=1), PAIRS_SPLIT_BELOW, rng) if not candidates else []:
        if agreement(offsets, side) >= LEAST_AGREEMENT:
            candidates.append(side)
    for side in candidates:
        if not (_has_hub(sample.ids[side]) or _has_hub(sample.ids[~side])):
            return side if side.mean() <= 0.5 else ~side
    return None


def _has_hub(ids: np.ndarray) -> bool:
    """A cloud in which most pairs [n, 2] have one entity is that entity's neighbourhood, and no meaning."""
    return np.unique(ids, return_counts=True)[1].max() > LARGEST_HUB * len(ids)
