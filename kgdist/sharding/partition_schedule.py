"""Which worker holds which partitions, round by round, when whole partitions move.

Each epoch deals the partitions to the q x q points of an affine plane (see `affine_plane`), called cells. A worker
holds the cells of one line at a time. Two cells meet once, and then train all buckets between them. A cell
is on q + 1 lines, and trains one share of its inner buckets on each. So each triple is trained exactly once.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil, isqrt

import numpy as np

from kgdist.arrays import concatenated_ranges
from kgdist.sharding import affine_plane

NEARLY_AS_BUSY = 0.85


@dataclass(frozen=True)
class Group:
    """The partitions that one worker holds for one round."""

    partitions: tuple[int, ...] = ()  # ascending
    cells: tuple[int, ...] = ()  # the cell of each partition
    share: int = 0  # within a cell, this group trains rows share, share + shares, ... of each bucket
    shares: int = 1

    def _inner(self) -> np.ndarray:
        return np.equal.outer(self.cells, self.cells)

    def sizes(self, bucket_sizes: np.ndarray) -> np.ndarray:
        """[head, tail] the sizes of the buckets among the partitions."""
        return bucket_sizes[np.ix_(self.partitions, self.partitions)]

    def count(self, bucket_sizes: np.ndarray) -> int:
        """The number of triples that the group trains."""
        sizes = self.sizes(bucket_sizes)
        return int(np.where(self._inner(), (sizes - self.share + self.shares - 1) // self.shares, sizes).sum())

    def trains(self, bucket_sizes: np.ndarray) -> np.ndarray:
        """A mask over the rows of all the group's buckets, laid end to end by head and then tail."""
        sizes = self.sizes(bucket_sizes).ravel()
        row = concatenated_ranges(np.zeros_like(sizes), sizes)
        return np.repeat(~self._inner().ravel(), sizes) | (row % self.shares == self.share)


Round = tuple[Group, ...]  # one for each worker; an idle worker's is empty


def plan_epoch(partitions: int, workers: int, order: int, rng: np.random.Generator) -> list[Round]:
    """The rounds of an epoch on the plane of an order, which `choose_order` picks."""
    cell = rng.permutation(order**2)[rng.permutation(partitions) % order**2]
    directions = affine_plane.lines(order)
    rounds = []
    for share, lines in enumerate(directions):
        members = [np.flatnonzero(np.isin(cell, line)) for line in lines]
        groups = [Group(tuple(m.tolist()), tuple(cell[m].tolist()), share, len(directions)) for m in members]
        groups += [Group()] * (-len(groups) % workers)
        rounds += [tuple(groups[first : first + workers]) for first in range(0, len(groups), workers)]
    return rounds


def largest_group(partitions: int, order: int) -> int:
    """The most partitions that a worker holds in a round, on the plane of an order."""
    each, extra = divmod(partitions, order**2)
    return each * order + min(extra, order)


def orders(partitions: int, workers: int) -> Iterable[int]:
    """The orders worth considering. Past these, groups get no smaller and workers no busier."""
    return filter(affine_plane.is_order, range(1, 2 * max(isqrt(partitions), workers) + 1))


def choose_order(partitions: int, workers: int, capacity: int) -> int | None:
    """The smallest order that keeps the workers busy with at most `capacity` partitions each, if there is one.

    A small order is best: rows move less often, and negatives come from more entities.
    """

    def busy(order: int) -> float:
        cell_size = partitions / order**2
        return order / (ceil(order / workers) * workers) * cell_size / ceil(cell_size)

    fitting = [order for order in orders(partitions, workers) if largest_group(partitions, order) <= capacity]
    best = max(map(busy, fitting), default=0)
    good = [order for order in fitting if busy(order) >= NEARLY_AS_BUSY * best]
    return workers if workers in good else min(good, default=None)
