"""The entity tables by whole partitions: for a lone worker, for reading, and for tables that memory cannot hold.

A worker trains in a buffer on its device, which has a slot for each resident partition. Any other partition
is in another worker's buffer, in a worker's offload store, or still at its source: a checkpoint or a random start.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple, override

import numpy as np
import torch

from kgdist.data.partitions import Partitions
from kgdist.distributed.process_group import ProcessGroup
from kgdist.sharding.entity_shards import EntityShards, Pieces
from kgdist.sharding.offload import OffloadStore
from kgdist.sharding.partition_schedule import Group, Round
from kgdist.tables import Schema, Tables

Layout = dict[int, int]  # the slot of each resident partition

WAVE = 2  # the most partitions that a worker has in transit


class Move(NamedTuple):
    """A partition that one worker sends to another."""

    partition: int
    sender: int
    receiver: int


def next_layout(layout: Layout, group: Group) -> Layout:
    """Partitions that stay keep their slots, and the others take the lowest free ones."""
    taken = {layout[partition] for partition in group.partitions if partition in layout}
    free = (slot for slot in range(len(group.partitions)) if slot not in taken)
    return {partition: layout[partition] if partition in layout else next(free) for partition in group.partitions}


def in_waves(moves: list[Move]) -> list[list[Move]]:
    """Each move joins the first wave in which both of its workers have room."""
    waves, loads = defaultdict(list), Counter[tuple[int, int]]()
    for move in moves:
        wave = next(wave for wave in count() if max(loads[wave, move.sender], loads[wave, move.receiver]) < WAVE)
        loads.update([(wave, move.sender), (wave, move.receiver)])
        waves[wave].append(move)
    return list(waves.values())


def _joined(parts: list[Tables]) -> Tables:
    if len(parts) == 1:
        return parts[0]
    return {name: torch.cat([part[name].to(table.device) for part in parts]) for name, table in parts[0].items()}


class PartitionShards(EntityShards):
    """Shards whose `buffer` holds a group of partitions, as `partition_schedule` says."""

    def __init__(
        self,
        world: ProcessGroup,
        partitions: Partitions,
        source: Callable[[int], Tables],
        schema: Schema,
        device: torch.device,
        slots: int = 0,
        offload: OffloadStore | None = None,
    ) -> None:
        """`source` gives a partition's first values. With no slots, the shards can be read but not trained."""
        super().__init__(world, partitions, schema, device)
        self._source = source
        self._offload = offload or OffloadStore()
        self._owner: dict[int, int] = {}  # the same on every worker
        self.layout: Layout = {}
        self.buffer = self._allocate(slots * partitions.largest)

    def acquire(self, round_: Round) -> None:
        """Bring each worker's group into its buffer. All workers call this together."""
        rank = self.world.rank
        layout = next_layout(self.layout, round_[rank])
        for partition in self.layout.keys() - layout.keys():
            self._offload.put(partition, self._slot(partition))
        arriving, self.layout = layout.keys() - self.layout.keys(), layout
        in_memory = layout.keys() | self._offload.in_memory()
        self.peak_entities = max(self.peak_entities, sum(map(self.partitions.size, in_memory)))

        wanted = {partition: worker for worker, group in enumerate(round_) for partition in group.partitions}
        moves = [
            Move(p, self._owner[p], worker) for p, worker in wanted.items() if self._owner.get(p, worker) != worker
        ]
        for wave in in_waves(sorted(moves)):
            self._pass_on(wave)
        for partition in arriving:
            if partition not in self._owner:
                self._place(partition, self._source(partition))
            elif self._owner[partition] == rank:
                self._place(partition, self._offload.take(partition))
        self._owner |= wanted

    def expect(self, round_: Round) -> None:
        """Let the offload store get ready what it must hand out for the next round, to this worker or another."""
        for partition in (partition for group in round_ for partition in group.partitions):
            if self._owner.get(partition) == self.world.rank and partition not in self.layout:
                self._offload.expect(partition)

    def leave_source(self) -> None:
        """Offload the partitions that are still at their source, so that it may go. All workers call this together."""
        for partition in set(range(self.partitions.count)) - self._owner.keys():
            self._owner[partition] = partition % self.world.size
            if self._owner[partition] == self.world.rank:
                self._offload.put(partition, {name: t.to(self.device) for name, t in self._source(partition).items()})

    @override
    def update(self, change: Callable[[np.ndarray, Tables], None]) -> None:
        self.leave_source()
        for partition in (partition for partition, owner in self._owner.items() if owner == self.world.rank):
            ids = np.arange(*self.partitions.starts[partition : partition + 2])
            if partition in self.layout:
                change(ids, self._slot(partition))
            else:
                change(ids, tables := self._offload.take(partition))
                self._offload.put(partition, tables)

    def held(self) -> Iterator[tuple[int, Tables]]:
        """This worker's partitions, one at a time. Over all workers, each comes once."""
        for partition in range(self.partitions.count):
            if partition in self.layout:
                yield partition, self._slot(partition)
            elif self._owner.get(partition, partition % self.world.size) == self.world.rank:
                yield (
                    partition,
                    self._offload.peek(partition) if partition in self._owner else self._source(partition),
                )

    def pieces(self, rows: int) -> Iterator[tuple[int, Tables]]:
        """This worker's entities with each piece's first id. Neighbouring partitions join, up to that many rows."""
        starts, waiting, first = self.partitions.starts.tolist(), list[Tables](), 0
        for partition, tables in self.held():
            if waiting and (partition != first + len(waiting) or starts[partition + 1] - starts[first] > rows):
                yield starts[first], _joined(waiting)
                waiting = []
            first = first if waiting else partition
            waiting.append(tables)
        if waiting:
            yield starts[first], _joined(waiting)

    @override
    def candidates(self, eligible: np.ndarray | None, rows: int) -> tuple[np.ndarray | None, Pieces]:
        def among(eligible: np.ndarray) -> Pieces:
            for first, tables in self.pieces(rows):
                low, high = eligible.searchsorted([first, first + len(tables["vector"])]).tolist()
                yield low, {name: table[eligible[low:high] - first] for name, table in tables.items()}

        return eligible, self.pieces(rows) if eligible is None else among(eligible)

    @override
    def total(self) -> float:
        return sum(table.sum().item() for _, tables in self.held() for table in tables.values())

    @override
    def for_checkpoint(self, copy: bool) -> Pieces:
        self.leave_source()  # the checkpoint that the run began with may be pruned after this one
        if not copy:
            return self.held()
        copies = self._allocate(self.partitions.entities, torch.device("cpu"))  # pages that stay unused cost nothing
        pieces = []
        for partition, tables in self.held():
            rows = slice(*self.partitions.starts[partition : partition + 2])
            pieces.append((partition, {name: copies[name][rows].copy_(table) for name, table in tables.items()}))
        return iter(pieces)

    @override
    def _fill(self, found: Tables, ids: np.ndarray) -> None:
        edges = ids.searchsorted(self.partitions.starts)
        for partition, tables in self.held():
            inside = slice(edges[partition], edges[partition + 1])
            for name, table in found.items():
                table[inside] = tables[name][ids[inside] - self.partitions.starts[partition]].to(self.device)

    @override
    def ids(self, rows: np.ndarray) -> np.ndarray:
        first_ids = np.zeros(self.partitions.count, dtype=np.int64)
        first_ids[list(self.layout.values())] = self.partitions.starts[list(self.layout)]
        slot, offset = np.divmod(rows, self.partitions.largest)
        return first_ids[slot] + offset

    def _pass_on(self, wave: list[Move]) -> None:
        rank, size = self.world.rank, self.partitions.size
        leaving = sorted((move for move in wave if move.sender == rank), key=lambda move: move.receiver)
        arriving = sorted((move for move in wave if move.receiver == rank), key=lambda move: move.sender)
        peers = range(self.world.size)
        sent = [sum(size(move.partition) for move in leaving if move.receiver == peer) for peer in peers]
        received = [sum(size(move.partition) for move in arriving if move.sender == peer) for peer in peers]
        outgoing = [self._allocate(0), *(self._offload.take(move.partition) for move in leaving)]
        for name in self._empty:
            rows = self.world.all_to_all(torch.cat([tables.pop(name) for tables in outgoing]), sent, received)
            for move, part in zip(arriving, rows.split([size(move.partition) for move in arriving]), strict=True):
                self._slot(move.partition)[name].copy_(part)

    def _slot(self, partition: int) -> Tables:
        first = self.layout[partition] * self.partitions.largest
        return {name: table[first : first + self.partitions.size(partition)] for name, table in self.buffer.items()}

    def _place(self, partition: int, tables: Tables) -> None:
        for name, view in self._slot(partition).items():
            view.copy_(tables[name])
