"""Takes a worker through the schedule, and fetches each round while the one before it trains."""

from collections.abc import Iterator
from concurrent.futures import Future
from typing import NamedTuple

from kgdist.config import Config
from kgdist.data.buckets import BucketReader
from kgdist.distributed.courier import Courier
from kgdist.distributed.schedule import Round, plan_epoch
from kgdist.distributed.shards import EntityShards, next_layout
from kgdist.randomness import Purpose, stream
from kgdist.training.dice import Dice
from kgdist.training.loading import Loaded, Resident, load_round


class Turn(NamedTuple):
    """A round, and its place in the run."""

    stage: int
    epoch: int
    number: int
    round: Round


class Feeder:
    def __init__(
        self, config: Config, reader: BucketReader, order: int, shards: EntityShards, courier: Courier
    ) -> None:
        self.dataset, self.order, self.shards = reader.dataset, order, shards
        self._config, self._reader, self._courier, self._team = config, reader, courier, shards.team
        self._ahead: tuple[Turn, Future[Resident]] | None = None
        self._only_round: Loaded | None = None  # with all partitions resident, epochs differ only in their order

    def rounds(self, stage: int, epoch: int, first: int = 0, is_last: bool = False) -> Iterator[tuple[Turn, Resident]]:
        """An epoch's rounds, each once its partitions are in the arena. All workers call this together."""
        turns = self._turns(stage, epoch)[first:]
        afterwards = None if is_last else self._turns(stage, epoch + 1)[0]
        for turn, following in zip(turns, [*turns[1:], afterwards], strict=True):
            load = self._ahead[1] if self._ahead and self._ahead[0] == turn else self._load(turn)
            with self._team.phase("exchange"):
                self.shards.acquire(turn.round)
            with self._team.phase("loading"):
                resident = load.result()
            self._ahead = (following, self._load(following)) if following else None
            if following:
                self.shards.expect(following.round)
            yield turn, resident

    def _turns(self, stage: int, epoch: int) -> list[Turn]:
        rng = stream(self._config.seed, Purpose.SCHEDULE, stage, epoch)
        rounds = plan_epoch(self.dataset.partitions.count, self._team.size, self.order, rng)
        return [Turn(stage, epoch, number, round_) for number, round_ in enumerate(rounds)]

    def _load(self, turn: Turn) -> Future[Resident]:
        """Start on the round that follows the one now in the arena."""
        group = turn.round[self._team.rank]
        dice = Dice(stream(self._config.seed, Purpose.SHUFFLE, *turn[:3], self._team.rank), self.shards.device)
        layout = next_layout(self.shards.layout, group)

        def load() -> Resident:
            loaded = self._only_round or load_round(self._reader, self._config.negatives, group, layout, dice.device)
            if self.order == 1 and self._reader.keeps:
                self._only_round = loaded
            return loaded.shuffled(dice)

        return self._courier.submit(load)
