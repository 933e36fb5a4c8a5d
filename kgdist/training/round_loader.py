"""Takes a worker through the schedule, and fetches each round while the one before it trains."""

from collections.abc import Iterator
from concurrent.futures import Future
from typing import NamedTuple

from kgdist.config import Config
from kgdist.data.buckets import BucketReader
from kgdist.randomness import Purpose, stream
from kgdist.sharding.entity_shards import EntityShards, next_layout
from kgdist.sharding.prefetcher import Prefetcher
from kgdist.sharding.schedule import Round, plan_epoch
from kgdist.training.generator import DeviceGenerator
from kgdist.training.round_data import RoundData, StoredRound, load_round


class ScheduledRound(NamedTuple):
    """A round, and its place in the run."""

    stage: int
    epoch: int
    number: int
    round: Round


class RoundLoader:
    """Gives a worker each round's triples, with their entities in its buffer."""

    def __init__(
        self, config: Config, reader: BucketReader, order: int, shards: EntityShards, prefetcher: Prefetcher
    ) -> None:
        self.dataset, self.order, self.shards = reader.dataset, order, shards
        self._config, self._reader, self._prefetcher, self._world = config, reader, prefetcher, shards.world
        self._ahead: tuple[ScheduledRound, Future[RoundData]] | None = None
        self._only_round: StoredRound | None = None  # with all partitions resident, epochs differ only in their order

    def rounds(
        self, stage: int, epoch: int, first: int = 0, is_last: bool = False
    ) -> Iterator[tuple[ScheduledRound, RoundData]]:
        """An epoch's rounds, each once its partitions are in the buffer. All workers call this together."""
        schedule = self._schedule(stage, epoch)[first:]
        afterwards = None if is_last else self._schedule(stage, epoch + 1)[0]
        for scheduled, following in zip(schedule, [*schedule[1:], afterwards], strict=True):
            load = self._ahead[1] if self._ahead and self._ahead[0] == scheduled else self._load(scheduled)
            with self._world.phase("exchange"):
                self.shards.acquire(scheduled.round)
            with self._world.phase("loading"):
                resident = load.result()
            self._ahead = (following, self._load(following)) if following else None
            if following:
                self.shards.expect(following.round)
            yield scheduled, resident

    def _schedule(self, stage: int, epoch: int) -> list[ScheduledRound]:
        rng = stream(self._config.seed, Purpose.SCHEDULE, stage, epoch)
        rounds = plan_epoch(self.dataset.partitions.count, self._world.size, self.order, rng)
        return [ScheduledRound(stage, epoch, number, round_) for number, round_ in enumerate(rounds)]

    def _load(self, scheduled: ScheduledRound) -> Future[RoundData]:
        """Start on the round that follows the one now in the buffer."""
        group = scheduled.round[self._world.rank]
        generator = DeviceGenerator(
            stream(self._config.seed, Purpose.SHUFFLE, *scheduled[:3], self._world.rank), self.shards.device
        )
        layout = next_layout(self.shards.layout, group)

        def load() -> RoundData:
            loaded = self._only_round or load_round(
                self._reader, self._config.negatives, group, layout, generator.device
            )
            if self.order == 1 and self._reader.keeps:
                self._only_round = loaded
            return loaded.shuffled(generator)

        return self._prefetcher.submit(load)
