"""The entity tables row by row, for several workers whose memory holds them all.

A row stays in the buffer of the worker that used it last, in any free slot, until another needs it. So only the rows
that a round uses travel, and `directory` says which.
"""

from collections.abc import Callable
from concurrent.futures import Future
from math import ceil
from typing import override

import numpy as np
import torch
from torch import Tensor

from kgdist.arrays import NONE
from kgdist.data.partitions import Partitions
from kgdist.distributed.process_group import ProcessGroup
from kgdist.sharding.directory import Transfer
from kgdist.sharding.entity_shards import EntityShards, Pieces
from kgdist.sharding.prefetcher import Channel, upload
from kgdist.tables import Schema, Tables

SPARE = 1.1  # slots for each row, when the buffer is made or grown
WAVE_BYTES = 1 << 25  # that a worker sorts into partitions at a time, for a checkpoint


class RowShards(EntityShards):
    """The `buffer` holds all of this worker's rows. They move over `exchange`, and to checkpoints over `saving`."""

    def __init__(
        self,
        world: ProcessGroup,
        partitions: Partitions,
        source: Callable[[int], Tables],
        schema: Schema,
        device: torch.device,
        exchange: Channel,
        saving: ProcessGroup,
    ) -> None:
        super().__init__(world, partitions, schema, device)
        self._exchange, self._saving = exchange, saving
        self._moving: Future[None] | None = None
        self._slot_of = torch.full((partitions.entities,), NONE, dtype=torch.int32, device=device)
        self._id_of, self._free = self._slot_of[:0].clone(), self._slot_of[:0].clone()
        own = range(world.rank, partitions.count, world.size)
        self._grow(max(sum(map(partitions.size, own)), partitions.entities // world.size))
        for partition in own:
            ids = torch.arange(*partitions.starts[partition : partition + 2].tolist(), dtype=torch.int32, device=device)
            self._admit(ids, {name: table.to(device) for name, table in source(partition).items()})

    def start(self, transfer: Transfer) -> None:
        """Send and receive rows in the background, once the transfer before it has ended."""
        self.wait()
        count = len(self._id_of) - len(self._free) + len(transfer.arriving) - len(transfer.leaving)
        if count > len(self._id_of):
            self._grow(count)
        self._moving = self._exchange.submit(lambda: self._move(transfer))

    def wait(self) -> None:
        """Wait until no row is under way."""
        if self._moving:
            self._moving.result()

    def slots(self, ids: Tensor) -> Tensor:
        """Where some of this worker's entities are in the buffer, in the same shape."""
        return self._slot_of.index_select(0, ids.flatten()).view_as(ids)

    @override
    def ids(self, rows: np.ndarray) -> np.ndarray:
        return self._id_of[rows].cpu().numpy().astype(np.int64)

    @override
    def update(self, change: Callable[[np.ndarray, Tables], None]) -> None:
        self.wait()
        (held, slots), ids = self._held(), np.full(len(self._id_of), NONE)
        ids[slots] = held
        change(ids, self.buffer)

    @override
    def total(self) -> float:
        self.wait()
        return sum(table.sum().item() for table in self.buffer.values())

    @override
    def candidates(self, eligible: np.ndarray | None, rows: int) -> tuple[np.ndarray | None, Pieces]:
        ids, slots = self._held()
        if eligible is not None:
            kept = np.flatnonzero(np.isin(ids, eligible))
            ids, slots = ids[kept], slots[kept]
        size = rows or self.partitions.largest
        return ids, ((first, self._rows(slots[first : first + size])) for first in range(0, len(ids), size))

    @override
    def for_checkpoint(self, copy: bool) -> Pieces:
        ids, slots = self._held()
        if not copy:
            return self._by_partition(ids, lambda part: {n: t.cpu() for n, t in self._rows(slots[part]).items()})
        copies, slots = self._allocate(len(self._id_of), torch.device("cpu")), slots.cpu()
        for name, table in copies.items():
            table.copy_(self.buffer[name])
        return self._by_partition(ids, lambda part: {n: t.index_select(0, slots[part]) for n, t in copies.items()})

    @override
    def _fill(self, found: Tables, ids: np.ndarray) -> None:
        self.wait()
        slots = self._slot_of[ids]
        for name, table in found.items():
            table[slots != NONE] = self.buffer[name][slots[slots != NONE]]

    def _move(self, transfer: Transfer) -> None:
        leaving, arriving = (
            upload(torch.from_numpy(ids), self.device) for ids in (transfer.leaving, transfer.arriving)
        )
        slots, send = self.slots(leaving), self._exchange.world.all_to_all
        rows = {name: send(table, transfer.sent, transfer.received) for name, table in self._rows(slots).items()}
        self._slot_of.index_fill_(0, leaving.long(), NONE)
        self._id_of.index_fill_(0, slots.long(), NONE)
        self._free = torch.cat([slots, self._free])
        self._admit(arriving, rows)

    def _admit(self, ids: Tensor, rows: Tables) -> None:
        slots, self._free = self._free[: len(ids)], self._free[len(ids) :]
        self._slot_of.index_copy_(0, ids.long(), slots)
        self._id_of.index_copy_(0, slots := slots.long(), ids)
        for name, table in self.buffer.items():
            table.index_copy_(0, slots, rows[name])
        self.peak_entities = max(self.peak_entities, len(self._id_of) - len(self._free))

    def _grow(self, rows: int) -> None:
        old, larger = len(self._id_of), self._allocate(size := ceil(SPARE * rows))
        for name, table in larger.items():
            table[:old] = self.buffer[name]
        added = torch.arange(old, size, dtype=torch.int32, device=self.device)
        self.buffer, self._free = larger, torch.cat([self._free, added])
        self._id_of = torch.cat([self._id_of, torch.full_like(added, NONE)])

    def _rows(self, slots: Tensor) -> Tables:
        return {name: table.index_select(0, slots) for name, table in self.buffer.items()}

    def _held(self) -> tuple[np.ndarray, Tensor]:
        """This worker's ids, ascending, and their slots."""
        self.wait()
        ids = (self._slot_of != NONE).nonzero()[:, 0]
        return ids.cpu().numpy(), self._slot_of[ids]

    def _by_partition(self, ids: np.ndarray, read: Callable[[slice], Tables]) -> Pieces:
        """Send each partition's rows to the worker that stores it. `read` gives those of a part of the `ids`."""
        world, starts = self._saving, self.partitions.starts
        each = max(
            1, min(WAVE_BYTES // self._schema.size(self.partitions.largest), self.partitions.count // world.size)
        )
        for first in range(0, self.partitions.count, each * world.size):
            bounds = (first + each * np.arange(world.size + 1)).clip(max=self.partitions.count)
            edges, own = ids.searchsorted(starts[bounds]), range(*bounds[world.rank : world.rank + 2])
            arrived, received = world.scatter_rows(ids[part := slice(edges[0], edges[-1])], np.diff(edges))
            order, sizes = torch.from_numpy(arrived.argsort()), [self.partitions.size(partition) for partition in own]
            tables = {
                name: world.all_to_all(table, np.diff(edges).tolist(), received.tolist()).index_select(0, order)
                for name, table in read(part).items()
            }
            for place, partition in enumerate(own):
                yield partition, {name: table.split(sizes)[place] for name, table in tables.items()}
