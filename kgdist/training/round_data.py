"""A worker's material for one round, from the dataset's files to its device."""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from kgdist.data.dataset import Dataset
from kgdist.errors import KgdistError
from kgdist.kernels.cpu.membership import TripleSet
from kgdist.sharding.entity_shards import EntityShards
from kgdist.training.generator import DeviceGenerator


class NegativePool(NamedTuple):
    """The resident entities, from which negatives are drawn."""

    rows: Tensor  # int32, sorted by type
    starts: Tensor  # [types + 1] where each type starts in `rows`
    types: Tensor | None = None  # [buffer rows], if a negative must have its answer's type

    def draw(self, answers: Tensor, count: int, generator: DeviceGenerator) -> Tensor:
        """[n, 1] -> [n, count]"""
        if self.types is None:
            places = generator.integers(len(self.rows), len(answers), count)
        else:
            first, stop = self.starts[self.types[answers]], self.starts[self.types[answers] + 1]
            places = first + (generator.uniform(len(answers), count) * (stop - first)).long()
        return self.rows.index_select(0, places.flatten()).view(len(answers), count)


class RoundData(NamedTuple):
    """Entities are rows of the worker's buffer."""

    triples: Tensor  # int32 [n, 3] to train, shuffled
    weights: Tensor | None  # [n]
    pool: NegativePool
    facts: TripleSet | None  # all training triples among the pool's entities, if negatives are filtered

    def take(self, index: Tensor) -> "RoundData":
        """With only the triples at an index."""
        return self._replace(triples=self.triples[index], weights=None if self.weights is None else self.weights[index])

    def intervals(self, count: int) -> list["RoundData"]:
        """That many nearly equal parts of the triples."""
        weights = [None] * count if self.weights is None else self.weights.tensor_split(count)
        parts = zip(self.triples.tensor_split(count), weights, strict=True)
        return [self._replace(triples=triples, weights=own) for triples, own in parts]


class ScheduledRound(NamedTuple):
    """A round's place in the run, and how many triples each worker trains in it."""

    stage: int
    epoch: int
    number: int
    sizes: list[int]


class RoundLoader(Protocol):
    """Gives a worker each round's triples, with their entities in the buffer of its `shards`."""

    dataset: Dataset
    order: int  # tells schedules of one number of workers apart, in a checkpoint

    @property
    def shards(self) -> EntityShards:
        """The worker's entities."""

    def rounds(
        self, stage: int, epoch: int, first: int = 0, is_last: bool = False
    ) -> Iterator[tuple[ScheduledRound, RoundData]]:
        """An epoch's rounds from the `first` on. Unless it `is_last`, the next epoch follows. All workers call this."""

    def prefetch(self, share: Fraction) -> None:
        """Start to fetch the next round's entities, up to that share. All workers call this before each interval."""


def split_weights(rows: Tensor) -> tuple[Tensor, Tensor | None]:
    """The triples [n, 3] and any weights [n], from the form of `BucketReader.read`."""
    return rows[:, :3], rows[:, 3].contiguous().view(torch.float32) if rows.shape[1] > 3 else None


def require_within(rows: Tensor, entities: int, dataset: Dataset) -> None:
    """The kernels check no bounds. A weight's bits are never negative either."""
    limits = rows.new_tensor([entities, dataset.relations, entities])
    if len(rows) and (rows.min() < 0 or (rows[:, :3].amax(0) >= limits).any()):
        raise KgdistError(f"The triples of {dataset.folder} do not match its index. Import it again.")


def negative_pool(rows: Tensor, types: np.ndarray | None) -> NegativePool:
    """The pool of some rows of the buffer, given their entities' types if negatives go by type."""
    if types is None or not len(rows):
        return NegativePool(rows, rows[:0])
    kinds, order = torch.from_numpy(types).to(rows.device).sort(stable=True)
    by_row = kinds.new_zeros(int(rows.max()) + 1).index_put_((rows[order],), kinds)
    return NegativePool(
        rows[order], torch.searchsorted(kinds, torch.arange(int(kinds[-1]) + 2, device=rows.device)), by_row
    )
