"""Works out how entity rows move in an epoch: each goes straight from the worker that used it last to the next.

No worker knows where all rows are. Each keeps that for a range of ids, hears who will use those in which round, and
tells the senders and the receivers. So a worker's effort follows the rows that it uses, and not the size of the table.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from kgdist.arrays import concatenated_ranges
from kgdist.data.partitions import Partitions
from kgdist.distributed.process_group import ProcessGroup

# An id, a worker and a round share one int64, so that one sort orders them.
ID_BITS, WORKER_BITS, ROUND_BITS = 31, 13, 19


class Transfer(NamedTuple):
    """The rows that one worker sends and receives together. Ids are ordered by peer, and ascending for each."""

    leaving: np.ndarray
    sent: list[int]  # for each worker
    arriving: np.ndarray
    received: list[int]

    def part(self, start: Fraction, stop: Fraction) -> "Transfer":
        """The same stretch of the rows for each peer. Senders and receivers cut alike."""

        def cut(ids: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, list[int]]:
            first, last = (counts * share.numerator // share.denominator for share in (start, stop))
            return ids[concatenated_ranges(counts.cumsum() - counts + first, last - first)], (last - first).tolist()

        return Transfer(*cut(self.leaving, np.array(self.sent)), *cut(self.arriving, np.array(self.received)))


class Moves(NamedTuple):
    """What brings a round's rows to their users."""

    early: Transfer  # rows that the round before leaves alone, which can travel while it trains
    late: Transfer  # rows that it uses


class Directory(NamedTuple):
    """Where the rows of this worker's range of ids are, between two epochs."""

    edges: np.ndarray  # [workers + 1] where each worker's range starts
    holder: np.ndarray  # [range] the worker that has each row
    in_last_round: np.ndarray  # bool [range] whether the epoch's last round uses it

    @classmethod
    def at_start(cls, partitions: Partitions, world: ProcessGroup) -> "Directory":
        """Worker w begins with the partitions w, w + workers, and so on."""
        edges = np.arange(world.size + 1) * partitions.entities // world.size
        sizes = np.diff(partitions.starts.clip(*edges[world.rank : world.rank + 2]))
        holder = (np.arange(partitions.count) % world.size).astype(np.int16).repeat(sizes)
        return cls(edges, holder, np.zeros(len(holder), dtype=bool))

    def plan(self, used: list[np.ndarray], world: ProcessGroup) -> tuple[list[Moves], "Directory"]:
        """The moves before each round, given the ids that this worker uses in each, and the directory afterwards.

        All workers call this together.
        """
        rounds = (ids.astype(np.int64) << ROUND_BITS | number for number, ids in enumerate(used))
        uses = np.concatenate(list(rounds)) << WORKER_BITS | world.rank
        uses.sort()
        uses, _ = world.scatter_rows(uses, np.diff(uses.searchsorted(self.edges << ROUND_BITS + WORKER_BITS)))
        uses.sort()

        user, ids = (uses & _mask(WORKER_BITS)).astype(np.int16), uses >> ROUND_BITS + WORKER_BITS
        round_, local = (uses >> WORKER_BITS & _mask(ROUND_BITS)).astype(np.int32), ids - self.edges[world.rank]
        first, last = np.flatnonzero(np.diff(ids, prepend=-1)), np.flatnonzero(np.diff(ids, append=-1))
        sender, is_late = np.roll(user, 1), round_ == np.roll(round_, 1) + 1
        sender[first], is_late[first] = (
            self.holder[local[first]],
            self.in_last_round[local[first]] & (round_[first] == 0),
        )
        after = Directory(self.edges, self.holder.copy(), np.zeros_like(self.in_last_round))
        after.holder[local[last]], after.in_last_round[local[last]] = user[last], round_[last] == len(used) - 1

        moving = np.flatnonzero(sender != user)
        step, sender, user, ids = (2 * round_ + is_late)[moving], sender[moving], user[moving], ids[moving]
        leaving = _deliver(world, sender, step, user, ids, 2 * len(used))
        arriving = _deliver(world, user, step, sender, ids, 2 * len(used))
        transfers = [Transfer(*out, *back) for out, back in zip(leaving, arriving, strict=True)]
        return list(map(Moves, transfers[::2], transfers[1::2])), after


def _deliver(
    world: ProcessGroup, to: np.ndarray, step: np.ndarray, peer: np.ndarray, ids: np.ndarray, steps: int
) -> list[tuple[np.ndarray, list[int]]]:
    """Tell workers of their moves. Returns this one's for each step: the ids, and how many are for each peer."""
    keys = (step.astype(np.int64) * world.size + peer) << ID_BITS | ids
    keys, _ = world.scatter_rows(keys[to.argsort(kind="stable")], np.bincount(to, minlength=world.size))
    keys.sort()
    edges = keys.searchsorted(np.arange(steps * world.size + 1) << ID_BITS)
    own = np.split((keys & _mask(ID_BITS)).astype(np.int32), edges[world.size : -1 : world.size])
    return list(zip(own, np.diff(edges).reshape(steps, world.size).tolist(), strict=True))


def _mask(bits: int) -> int:
    return (1 << bits) - 1
