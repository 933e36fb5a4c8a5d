"""Takes a worker through a schedule of whole partitions, and fetches each round while the one before it trains."""

from collections.abc import Iterator
from concurrent.futures import Future
from fractions import Fraction
from typing import NamedTuple, override

import numpy as np
import torch
from torch import Tensor

from kgdist.config import Config, NegativesConfig
from kgdist.data.buckets import BucketReader
from kgdist.data.dataset import HEAD, TAIL, Dataset
from kgdist.kernels.cpu.membership import TripleSet
from kgdist.randomness import Purpose, stream
from kgdist.sharding.partition_schedule import Group, Round, plan_epoch
from kgdist.sharding.partition_shards import Layout, PartitionShards, next_layout
from kgdist.sharding.prefetcher import Prefetcher, upload
from kgdist.training.generator import DeviceGenerator
from kgdist.training.round_data import (
    NegativePool,
    RoundData,
    RoundLoader,
    ScheduledRound,
    negative_pool,
    require_within,
    split_weights,
)


class PartitionLoader(RoundLoader):
    """Follows `partition_schedule` on the plane of an order. Negatives come from all resident partitions."""

    def __init__(
        self, config: Config, reader: BucketReader, order: int, shards: PartitionShards, prefetcher: Prefetcher
    ) -> None:
        self.dataset, self.order, self._shards = reader.dataset, order, shards
        self._config, self._reader, self._prefetcher, self._world = config, reader, prefetcher, shards.world
        self._ahead: tuple[ScheduledRound, Future[RoundData]] | None = None
        self._only_round: StoredRound | None = None  # with all partitions resident, epochs differ only in their order

    @property
    @override
    def shards(self) -> PartitionShards:
        return self._shards

    @override
    def prefetch(self, share: Fraction) -> None:
        """Partitions that wait are fetched as a round begins, and those in use cannot move before it ends."""

    @override
    def rounds(
        self, stage: int, epoch: int, first: int = 0, is_last: bool = False
    ) -> Iterator[tuple[ScheduledRound, RoundData]]:
        schedule = self._schedule(stage, epoch)[first:]
        afterwards = None if is_last else self._schedule(stage, epoch + 1)[0]
        for (scheduled, groups), following in zip(schedule, [*schedule[1:], afterwards], strict=True):
            load = self._ahead[1] if self._ahead and self._ahead[0] == scheduled else self._load(scheduled, groups)
            with self._world.phase("exchange"):
                self.shards.acquire(groups)
            with self._world.phase("loading"):
                data = load.result()
            self._ahead = (following[0], self._load(*following)) if following else None
            if following:
                self.shards.expect(following[1])
            yield scheduled, data

    def _schedule(self, stage: int, epoch: int) -> list[tuple[ScheduledRound, Round]]:
        rng, sizes = stream(self._config.seed, Purpose.SCHEDULE, stage, epoch), self.dataset.bucket_sizes
        return [
            (ScheduledRound(stage, epoch, number, [group.count(sizes) for group in groups]), groups)
            for number, groups in enumerate(
                plan_epoch(self.dataset.partitions.count, self._world.size, self.order, rng)
            )
        ]

    def _load(self, scheduled: ScheduledRound, groups: Round) -> Future[RoundData]:
        """Start on the round that follows the one now in the buffer."""
        group, device = groups[self._world.rank], self.shards.device
        generator = DeviceGenerator(
            stream(self._config.seed, Purpose.SHUFFLE, *scheduled[:3], self._world.rank), device
        )
        layout = next_layout(self.shards.layout, group)

        def load() -> RoundData:
            stored = self._only_round or load_round(self._reader, self._config.negatives, group, layout, device)
            if self.order == 1 and self._reader.keeps:
                self._only_round = stored
            return stored.shuffled(generator)

        return self._prefetcher.submit(load)


class StoredRound(NamedTuple):
    """A round's material in its stored order."""

    rows: Tensor  # see `BucketReader.read`
    pool: NegativePool
    facts: TripleSet | None

    def shuffled(self, generator: DeviceGenerator) -> RoundData:
        """The round as it is trained, with its triples in a random order."""
        return RoundData(*split_weights(generator.shuffled(self.rows)), self.pool, self.facts)


def load_round(
    reader: BucketReader, negatives: NegativesConfig, group: Group, layout: Layout, device: torch.device
) -> StoredRound:
    """Read a group's triples, and turn their entities into rows of a buffer that has this layout."""
    dataset = reader.dataset
    partitions, sizes = dataset.partitions, group.sizes(dataset.bucket_sizes)
    first_rows = np.array([layout[partition] for partition in group.partitions], dtype=np.int64) * partitions.largest
    shifts = (first_rows - partitions.starts[list(group.partitions)]).astype(np.int32)

    rows = upload(torch.from_numpy(reader.read(group.partitions)), device)
    lengths = torch.from_numpy(sizes.ravel()).to(device)
    for column, by_bucket in ((HEAD, shifts.repeat(len(shifts))), (TAIL, np.tile(shifts, len(shifts)))):
        if by_bucket.any():
            rows[:, column] += torch.from_numpy(by_bucket).to(device).repeat_interleave(lengths, output_size=len(rows))
    require_within(rows, int(first_rows.max(initial=0)) + partitions.largest, dataset)

    facts = TripleSet(rows[:, :3].contiguous().cpu().numpy()) if negatives.kind == "filtered" else None
    if group.shares > 1:
        trained = np.flatnonzero(group.trains(dataset.bucket_sizes))
        rows = rows.index_select(0, upload(torch.from_numpy(trained), device))
    return StoredRound(rows, _pool(dataset, group, first_rows, negatives.by_type, device), facts)


def _pool(dataset: Dataset, group: Group, first_rows: np.ndarray, by_type: bool, device: torch.device) -> NegativePool:
    partitions, none = dataset.partitions, torch.empty(0, dtype=torch.int32, device=device)
    members = zip(group.partitions, first_rows.tolist(), strict=True)
    rows = torch.cat(
        [
            none,
            *(torch.arange(first, first + partitions.size(p), dtype=none.dtype, device=device) for p, first in members),
        ]
    )
    if not by_type or not len(rows):
        return negative_pool(rows, None)
    types = [dataset.entity_types[slice(*partitions.starts[p : p + 2])] for p in group.partitions]
    return negative_pool(rows, np.concatenate(types))
