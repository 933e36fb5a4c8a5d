"""A model of an epoch's traffic and time. `python -m benchmarks.scaling` checks it against real processes."""

from collections import Counter
from itertools import chain
from math import ceil, log, sqrt
from typing import NamedTuple

import numpy as np

from kgdist.data.dataset import Dataset
from kgdist.sharding.partition_schedule import plan_epoch
from kgdist.sharding.row_schedule import plane_orders, round_count
from kgdist.training.memory import MemoryEstimate, Placement
from kgdist.training.row_loader import BY_ROWS

USE_BYTES, MOVE_BYTES = 8, 16  # what the directory hears of a row's use, and tells of its move


class Speeds(NamedTuple):
    """What the machines can do in a second."""

    queries: float  # trained by one worker
    network: float  # bytes that a host sends to others
    local: float  # bytes that a worker sends within its host
    planned: float = 5e6  # triples that a worker's planning thread handles, measured on the gene graph
    round_seconds: float = 0.002  # that a round costs however small it is; not measured


class Degrees(NamedTuple):
    """How many entities have each degree in train."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset) -> "Degrees":
        """From one pass over the entities."""
        counts = Counter[int]()
        for _, batch in dataset.degrees():
            counts.update(dict(zip(*(part.tolist() for part in np.unique_counts(batch)), strict=True)))
        return cls(np.array([*counts]), np.array([*counts.values()]))

    def uses(self, rounds: int, in_a_row: int = 1) -> float:
        """Summed over the rounds, the entities that a round uses, or that so many rounds in a row do."""
        missed = [(1 - k / rounds) ** self.values for k in range(3)]
        chance = 1 - missed[1] if in_a_row == 1 else 1 - 2 * missed[1] + missed[2]
        return rounds * float(self.counts @ chance)


class Traffic(NamedTuple):
    """An epoch's bytes over all workers."""

    rounds: int
    merges: int
    entities: float = 0
    blocking: float = 0  # the part of `entities` for which training waits
    planning: float = 0  # triples to their workers, and the directory's messages
    relations: float = 0
    from_offload: float = 0
    triples: float = 0  # read from the dataset
    crossing: tuple[float, float] = (0, 0)  # the shares of `entities` and of `blocking` that leave their host


def count_traffic(usage: MemoryEstimate, placement: Placement, degrees: Degrees, local: int) -> Traffic:
    """The traffic of a placement, with `local` workers on each host."""
    workers, triples = usage.workers, usage.dataset.triples["train"]
    traffic = _by_rows(usage, degrees, local) if placement.order == BY_ROWS else _by_partitions(usage, placement, local)
    uses = usage.dataset.relation_counts("triples") / traffic.merges
    touched = float(-np.expm1(-uses).mean()) * usage.trained_relations if triples else 0
    return traffic._replace(
        relations=2 * (workers - 1) * traffic.merges * touched,  # as a ring all-reduce sends
        triples=traffic.triples * (not placement.keeps_triples),
    )


def epoch_seconds(usage: MemoryEstimate, traffic: Traffic, degrees: Degrees, local: int, speeds: Speeds) -> float:
    """Blocking transfers add to the training, and the others only if they take longer than it."""
    workers, triples = usage.workers, usage.dataset.triples["train"]
    own = triples / workers
    if workers == 1:
        return own * usage.config.negatives.sides / speeds.queries
    # One worker has all of a hub's triples of a round, and a round lasts as long as its largest share.
    longest = own + max(0, degrees.values.max() - 2 * own / workers) + sqrt(2 * log(workers) * own * traffic.rounds)
    training = longest * usage.config.negatives.sides / speeds.queries

    def sending(size: float, crossing: float) -> float:
        return size / workers * max(crossing * local / speeds.network, (1 - crossing) / speeds.local)

    blocking = sending(traffic.blocking, traffic.crossing[1])
    merging = sending(traffic.relations, (local < workers) / local)  # one link of the ring leaves each host
    planning = sending(traffic.planning, (workers - local) / (workers - 1))
    background = sending(traffic.entities, traffic.crossing[0]) - blocking + planning + merging
    waiting = blocking + merging / traffic.merges + traffic.rounds * speeds.round_seconds  # the last merge blocks too
    return float(max(max(training, background) + waiting, own / speeds.planned))


def _by_rows(usage: MemoryEstimate, degrees: Degrees, local: int) -> Traffic:
    workers, config, rounds = usage.workers, usage.config, round_count(usage.workers)
    elsewhere, per_round = 1 - 1 / workers, usage.dataset.triples["train"] / workers / rounds
    moved = degrees.uses(rounds) * elsewhere
    crossing = (share := (workers - local) / (workers - 1)), share
    if local < workers and local == plane_orders(workers)[-1]:  # rows change hosts only with the outer direction
        other_host = 1 - local / workers
        crossing = degrees.uses(rounds // (local + 1)) * other_host / moved, other_host / (local + 1)
    return Traffic(
        rounds,
        merges=rounds * ceil(per_round / (config.batch_size * config.merge_steps)),
        entities=moved * usage.entity,
        blocking=degrees.uses(rounds, in_a_row=2) * elsewhere * usage.entity,
        planning=elsewhere * (usage.triples + degrees.uses(rounds) * USE_BYTES + moved * MOVE_BYTES),
        triples=usage.triples,
        crossing=crossing,
    )


def _by_partitions(usage: MemoryEstimate, placement: Placement, local: int) -> Traffic:
    """Counted on the schedule of a second epoch."""
    dataset, config, workers, rng = usage.dataset, usage.config, usage.workers, np.random.default_rng(0)
    first, second = (plan_epoch(dataset.partitions.count, workers, placement.order, rng) for _ in range(2))
    owner, resident = dict[int, int](), dict[int, int]()
    sent = fetched = read = merges = 0
    for number, round_ in enumerate(chain(first, second)):
        wanted = {partition: worker for worker, group in enumerate(round_) for partition in group.partitions}
        if number >= len(first):
            sent += sum(owner[p] != worker for p, worker in wanted.items())
            fetched += sum(resident.get(p) != worker for p, worker in wanted.items())
            read += sum(int(group.sizes(dataset.bucket_sizes).sum()) for group in round_)
            longest = max(group.count(dataset.bucket_sizes) for group in round_)
            merges += ceil(longest / (config.batch_size * config.merge_steps))
        owner, resident = owner | wanted, wanted
    crossing = (workers - local) / max(workers - 1, 1)
    return Traffic(
        len(second),
        merges,
        entities=sent * usage.partition,
        blocking=sent * usage.partition,
        from_offload=fetched * usage.partition,
        triples=read * usage.triple,
        crossing=(crossing, crossing),
    )
