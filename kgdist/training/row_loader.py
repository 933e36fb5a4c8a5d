"""Takes a worker through a schedule in which only the used rows move.

Each worker reads an equal share of the triples. While an epoch trains, the workers plan the next: they send each triple
to the worker and round that `row_schedule` gives it, and ask the `directory` how the rows of those triples must move.
"""

from collections.abc import Iterator
from concurrent.futures import Future
from fractions import Fraction
from typing import NamedTuple, override

import numpy as np
import torch

from kgdist.config import Config
from kgdist.data.buckets import BucketReader
from kgdist.data.dataset import HEAD, TAIL, Dataset
from kgdist.distributed.process_group import ProcessGroup
from kgdist.kernels.cpu.membership import TripleSet
from kgdist.randomness import Purpose, stream
from kgdist.sharding.directory import Directory, Moves, Transfer
from kgdist.sharding.prefetcher import Channel, upload
from kgdist.sharding.row_schedule import HUBS_PER_CELL, Hubs, assign, draw_cells, round_count
from kgdist.sharding.row_shards import RowShards
from kgdist.training.round_data import (
    RoundData,
    RoundLoader,
    ScheduledRound,
    negative_pool,
    require_within,
    split_weights,
)

BY_ROWS = 0  # in place of the order of a schedule of partitions


class PlannedRound(NamedTuple):
    """One worker's round, by entity ids."""

    scheduled: ScheduledRound
    rows: np.ndarray  # to train, shuffled, in the form of `BucketReader.read`
    other_facts: np.ndarray  # among the same cells, which other rounds train
    used: np.ndarray  # the ascending entities of `rows`
    moves: Moves


class EpochPlanner:
    """Plans one epoch after another, and keeps track of where the rows will be. All workers plan together."""

    def __init__(self, config: Config, reader: BucketReader, world: ProcessGroup) -> None:
        self._config, self._reader, self._world = config, reader, world
        self._directory = Directory.at_start(reader.dataset.partitions, world)
        self._hubs = find_hubs(reader.dataset, HUBS_PER_CELL * world.size**2)
        self._kept: np.ndarray | None = None

    def plan(self, stage: int, epoch: int, first: int) -> list[PlannedRound]:
        """An epoch's rounds from the `first` on. They must be the next to be trained."""
        world, count, seed = self._world, round_count(self._world.size), self._config.seed
        cells = draw_cells(world.size**2, self._hubs, stream(seed, Purpose.SCHEDULE, stage, epoch))
        rows, rng = self._share(), stream(seed, Purpose.SHUFFLE, stage, epoch, world.rank)
        found = assign(rows[:, HEAD], rows[:, TAIL], world.size, cells, rng, self._config.negatives.kind == "filtered")
        key = (found.worker * count + found.round) * 2 + ~found.is_trained
        order = key.astype(np.min_scalar_type(2 * world.size * count)).argsort(kind="stable")  # a radix sort
        sent = np.bincount(key, minlength=2 * world.size * count).reshape(world.size, count, 2)
        rows, received = world.scatter_rows(rows[found.triple].take(order, axis=0), sent)
        sizes = world.all_reduce(torch.tensor(sent[:, :, 0])).T.tolist()

        parts = np.split(rows, received.cumsum()[:-1])  # by sender, round and kind
        trained, others = (
            [np.concatenate(parts[2 * r + kind :: 2 * count]) for r in range(first, count)] for kind in (0, 1)
        )
        for number, own in enumerate(trained, first):
            rng = stream(seed, Purpose.SHUFFLE, stage, epoch, world.rank, number)
            trained[number - first] = own.take(rng.permutation(len(own)), axis=0)
        used = [_distinct(own[:, HEAD : TAIL + 1 : TAIL]) for own in trained]
        moves, self._directory = self._directory.plan(used, world)
        scheduled = (ScheduledRound(stage, epoch, number, sizes[number]) for number in range(first, count))
        return list(map(PlannedRound, scheduled, trained, others, used, moves))

    def _share(self) -> np.ndarray:
        if self._kept is not None:
            return self._kept
        rows, dataset = self._reader.read_share(self._world.rank, self._world.size), self._reader.dataset
        require_within(torch.from_numpy(rows), dataset.partitions.entities, dataset)
        self._kept = rows if self._reader.keeps else None
        return rows


def find_hubs(dataset: Dataset, count: int) -> Hubs:
    """That many entities of the highest degrees, or all."""
    ids, degrees = np.zeros((2, 0), dtype=np.int64)
    for first, batch in dataset.degrees():
        above = np.flatnonzero(batch > (degrees[-1] if len(degrees) == count else 0))
        ids, degrees = np.concatenate([ids, first + above]), np.concatenate([degrees, batch[above]])
        top = np.argsort(-degrees, kind="stable")[:count]
        ids, degrees = ids[top], degrees[top]
    return Hubs(ids, degrees, 2 * dataset.triples["train"] - int(degrees.sum()))


def _distinct(ids: np.ndarray) -> np.ndarray:
    ordered = np.sort(ids, axis=None)  # several times as fast as `unique`
    return ordered[np.diff(ordered, prepend=np.int32(-1)) > 0]


class RowLoader(RoundLoader):
    """Follows the plans that it makes over the `planning` channel. Negatives come from the rows that a round uses."""

    order = BY_ROWS

    def __init__(self, config: Config, reader: BucketReader, shards: RowShards, planning: Channel) -> None:
        self.dataset, self._shards, self._negatives = reader.dataset, shards, config.negatives
        self._planner, self._planning = EpochPlanner(config, reader, planning.world), planning
        self._ahead: Future[list[PlannedRound]] | None = None  # the next epoch, whose first rows are on their way
        self._early: Transfer | None = None
        self._fetched = Fraction(0)  # of those early rows

    @property
    @override
    def shards(self) -> RowShards:
        return self._shards

    @override
    def rounds(
        self, stage: int, epoch: int, first: int = 0, is_last: bool = False
    ) -> Iterator[tuple[ScheduledRound, RoundData]]:
        shards, phase = self.shards, self.shards.world.phase
        with phase("loading"):
            rounds = (self._ahead or self._plan(stage, epoch, first)).result()
        if self._ahead is None:
            shards.start(rounds[0].moves.early)
        assert rounds[0].scheduled[:3] == (stage, epoch, first), "rows have moved for another epoch"
        self._ahead = None if is_last else self._plan(stage, epoch + 1, 0)
        while rounds:
            planned = rounds.pop(0)
            with phase("exchange"):
                shards.start(planned.moves.late)
                shards.wait()
            with phase("loading"):
                data = self._locate(planned)
                following = rounds or (self._ahead and self._ahead.result())
            self._early, self._fetched = following[0].moves.early if following else None, Fraction(0)
            yield planned.scheduled, data
            self.prefetch(Fraction(1))

    @override
    def prefetch(self, share: Fraction) -> None:
        """The rows go in parts, since the merges share their channel and must not queue behind them all."""
        if self._early and share > self._fetched:
            with self.shards.world.phase("exchange"):
                self.shards.start(self._early.part(self._fetched, share))
            self._fetched = share

    def _plan(self, stage: int, epoch: int, first: int) -> Future[list[PlannedRound]]:
        return self._planning.submit(lambda: self._planner.plan(stage, epoch, first))

    def _locate(self, planned: PlannedRound) -> RoundData:
        """The round with slots of the buffer in place of ids."""

        def by_slots(rows: np.ndarray) -> torch.Tensor:
            located = upload(torch.from_numpy(rows), self.shards.device)
            for end in (HEAD, TAIL):
                located[:, end] = self.shards.slots(located[:, end])
            return located

        (triples, weights), facts = split_weights(by_slots(planned.rows)), None
        if self._negatives.kind == "filtered":
            others = planned.other_facts[np.isin(planned.other_facts[:, [HEAD, TAIL]], planned.used).all(axis=1)]
            facts = TripleSet(torch.cat([triples, by_slots(others)[:, :3]]).cpu().numpy())
        pool = self.shards.slots(upload(torch.from_numpy(planned.used), self.shards.device))
        types = self.dataset.entity_types[planned.used] if self._negatives.by_type else None
        return RoundData(triples, weights, negative_pool(pool, types), facts)
