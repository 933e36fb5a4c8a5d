"""Which worker trains which triple in which round, when entities move between workers row by row.

Each epoch hashes the entities to cells, which are the points of an affine plane (see `affine_plane`). A round is one
of the plane's directions, and a worker takes one line of it. A triple is trained on the line through its two cells.
Lines of one direction do not meet, so no two workers use an entity in the same round.

A plane has as many lines as its order, which must be a prime power. So the workers are factored, and a cell has a point
in a plane of each factor. For 16 = 2 x 8 workers:

    worker = (line of the plane of order 2) * 8 + (line of the plane of order 8)
    round  = (its direction, of 3) * 9 + (its direction, of 9)

The first plane's direction changes only every ninth round. In between, rows stay within a node of 8 workers.
"""

import heapq
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from kgdist.arrays import concatenated_ranges
from kgdist.sharding import affine_plane

NODE_WORKERS = 8  # a constant, since the result must not depend on how workers are spread over hosts
HUBS_PER_CELL = 16
BINS_PER_HUB = 64


def plane_orders(workers: int) -> list[int]:
    """Prime powers whose product is the number of workers. The last is that of the plane within a node."""
    inner, orders = gcd(workers, NODE_WORKERS), []
    rest = workers // inner
    for prime in range(2, rest + 1):
        orders.append(power := gcd(rest, prime ** rest.bit_length()))
        rest //= power
    return [order for order in (*orders, inner) if order > 1]


def round_count(workers: int) -> int:
    """The rounds of an epoch."""
    return prod(order + 1 for order in plane_orders(workers))


class Hubs(NamedTuple):
    """The entities of the highest degrees in train. They are placed one by one, and the others by chance."""

    ids: np.ndarray
    degrees: np.ndarray
    others: int  # the summed degrees of all other entities


class Cells(NamedTuple):
    """A hash function from entities to cells."""

    multiplier: np.uint32
    of_bin: np.ndarray  # [a power of 2] the cell of each value of the hash

    def bins(self, ids: np.ndarray) -> np.ndarray:
        """Each entity's value of the hash."""
        mixed = ids.astype(np.uint32) * self.multiplier
        mixed ^= mixed >> 15
        return mixed * self.multiplier >> 33 - len(self.of_bin).bit_length()


def draw_cells(count: int, hubs: Hubs, rng: np.random.Generator) -> Cells:
    """Cells whose entities have equal summed degrees, so that all lines have about as many triples."""
    loads, placed = [(0.0, cell) for cell in range(count)], []
    order = np.argsort(-hubs.degrees * rng.uniform(0.5, 1, len(hubs.ids)))  # so that hubs meet others in each epoch
    for degree in hubs.degrees[order].tolist():
        load, cell = loads[0]
        heapq.heapreplace(loads, (load + degree, cell))
        placed.append(cell)
    filled = np.bincount(placed, hubs.degrees[order], count)
    ascending = np.sort(filled)
    level = ((ascending.cumsum() + hubs.others + 1) / np.arange(1, count + 1)).min()  # which the others fill up to
    shares = np.maximum(level - filled, 0).cumsum()

    size, point = 1 << (BINS_PER_HUB * HUBS_PER_CELL * count).bit_length(), rng.permutation(count).astype(np.int32)
    edges = (shares / shares[-1] * size).round().astype(np.int64)
    cells = Cells(np.uint32(rng.integers(2**32) | 1), point.repeat(np.diff(edges, prepend=0)))
    cells.of_bin[cells.bins(hubs.ids[order])[::-1]] = point[placed][::-1]  # where two hubs collide, the larger wins
    return cells


class Assignment(NamedTuple):
    """Where triples go. Each array is [n]."""

    triple: np.ndarray | slice  # indices of the triples
    worker: np.ndarray
    round: np.ndarray
    is_trained: np.ndarray  # false for a copy that only serves to filter negatives


def assign(
    heads: np.ndarray, tails: np.ndarray, workers: int, cells: Cells, rng: np.random.Generator, with_copies: bool
) -> Assignment:
    """The worker and the round that train each triple.

    If a triple's ends share a point, any direction will do, and one is drawn. `with_copies` also sends it to the
    others, so that each round knows all facts among its entities.
    """
    ends = [cells.of_bin.take(cells.bins(ids)) for ids in (heads, tails)]
    zeros = np.zeros(len(heads), dtype=np.int32)
    found, stride = Assignment(slice(None), zeros, zeros, zeros == 0), 1
    for order in plane_orders(workers):
        points = (np.arange(workers**2, dtype=np.int32) // stride) % order**2
        head, tail = (points.take(own[found.triple]) for own in ends)
        direction = affine_plane.directions(order).take(head * order**2 + tail)
        free = np.flatnonzero(head == tail)
        direction[free] = rng.integers(order + 1, size=len(free))
        if with_copies:
            copies = np.where(head == tail, order + 1, 1)
            source, shift = np.arange(len(head)).repeat(copies), concatenated_ranges(0 * copies, copies)
            triple = np.arange(len(heads))[found.triple][source]
            found = Assignment(
                triple, found.worker[source], found.round[source], found.is_trained[source] & (shift == 0)
            )
            head, direction = head[source], (direction[source] + shift) % (order + 1)
        line = affine_plane.line_through(order).take(head * (order + 1) + direction)
        found = found._replace(worker=found.worker * order + line, round=found.round * (order + 1) + direction)
        stride *= order**2
    return found
