"""Reads each round's triples while the round before it trains."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import NamedTuple, TypeVar

import numpy as np

from kgdist.arrays import concatenated_ranges
from kgdist.data.buckets import BucketReader
from kgdist.data.dataset import HEAD, TAIL, Triples
from kgdist.distributed.schedule import Group
from kgdist.distributed.shards import Layout
from kgdist.errors import KgdistError
from kgdist.kernels.cpu.membership import TripleSet

T = TypeVar("T")


class Resident(NamedTuple):
    """A worker's material for one round. Entities are rows of its arena."""

    triples: Triples  # to train, shuffled
    rows: np.ndarray  # int32, of every resident entity: the pool of negatives
    facts: TripleSet | None  # all training triples among those entities, if negatives are filtered


def load_round(
    reader: BucketReader, group: Group, layout: Layout, filtered: bool, rng: np.random.Generator
) -> Resident:
    partitions, bucket_sizes = reader.dataset.partitions, reader.dataset.bucket_sizes
    members = np.array(group.partitions, dtype=np.int64)
    first_rows = np.array([layout[partition] for partition in group.partitions], dtype=np.int64) * partitions.largest
    shifts, sizes = (first_rows - partitions.starts[members]).astype(np.int32), group.sizes(bucket_sizes)

    triples = np.concatenate(
        [np.empty((0, 3), np.int32), *(reader.read(head, group.partitions) for head in group.partitions)]
    )
    triples[:, HEAD] += np.repeat(shifts, sizes.sum(axis=1))
    triples[:, TAIL] += np.repeat(np.tile(shifts, len(shifts)), sizes.ravel())
    # The kernels check no bounds.
    end = first_rows.max(initial=0) + partitions.largest
    limits = zip(triples.view(np.uint32).T, (end, reader.dataset.relations, end), strict=True)
    if any(column.max(initial=0) >= limit for column, limit in limits):
        raise KgdistError(f"The triples of {reader.dataset.folder} do not match its index. Import it again.")
    order = np.flatnonzero(group.trains(bucket_sizes))
    rng.shuffle(order)
    rows = concatenated_ranges(first_rows, np.diff(partitions.starts)[members]).astype(np.int32)
    return Resident(triples.take(order, axis=0), rows, TripleSet(triples) if filtered else None)


def one_ahead(pool: Executor, tasks: Iterable[Callable[[], T]]) -> Iterator[T]:
    """The tasks' results in order, each worked out in the pool while the one before it is in use."""
    pending = []
    for task in tasks:
        pending.append(pool.submit(task))
        if len(pending) > 1:
            yield pending.pop(0).result()
    while pending:
        yield pending.pop().result()
