"""The entity tables, spread over the workers. `RowShards` and `PartitionShards` are the two ways to do that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
import torch

from kgdist.data.partitions import Partitions
from kgdist.distributed.process_group import ProcessGroup
from kgdist.tables import Schema, Tables

type Pieces = Iterator[tuple[int, Tables]]


class EntityShards(ABC):
    """One worker's part of the entity tables. It trains in `buffer`, on its device.

    All workers call the methods together, except `ids`.
    """

    def __init__(self, world: ProcessGroup, partitions: Partitions, schema: Schema, device: torch.device) -> None:
        self.world, self.partitions, self.device = world, partitions, device
        self._schema, self._empty = schema, schema.empty()
        self.buffer = self._allocate(0)
        self.peak_entities = 0  # the most that were in this worker's memory at once

    @abstractmethod
    def ids(self, rows: np.ndarray) -> np.ndarray:
        """The entities in some rows of the buffer."""

    @abstractmethod
    def update(self, change: Callable[[np.ndarray, Tables], None]) -> None:
        """Let a function change all rows in place, some at a time. It is given their ids, or NONE for free rows."""

    @abstractmethod
    def total(self) -> float:
        """The sum of all this worker's numbers, which is finite only if they are."""

    @abstractmethod
    def candidates(self, eligible: np.ndarray | None, rows: int) -> tuple[np.ndarray | None, Pieces]:
        """This worker's share of the `eligible` entities (ascending ids, or None for all), about `rows` at a time.

        Returns a list of ascending ids, or None for all, and pieces that each come with their first place in it.
        """

    @abstractmethod
    def for_checkpoint(self, copy: bool) -> Pieces:
        """The partitions that this worker should store, by number. A `copy` may be read later, in another thread."""

    def gather(self, ids: np.ndarray) -> Tables:
        """Some entities' parameters, wherever they are. All workers give the same ids."""
        distinct, position = np.unique(ids, return_inverse=True)
        found = {name: table for name, table in self._allocate(len(distinct)).items() if name in self._schema.declared}
        self._fill(found, distinct)
        return {name: self.world.all_reduce(table)[position] for name, table in found.items()}

    @abstractmethod
    def _fill(self, found: Tables, ids: np.ndarray) -> None:
        """Write the rows that this worker has, of those ascending ids."""

    def _allocate(self, rows: int, device: torch.device | None = None) -> Tables:
        def zeros(like: torch.Tensor) -> torch.Tensor:
            if (device or self.device).type == "cpu":  # NumPy asks for huge pages, which make scattered rows cheaper
                return torch.from_numpy(np.zeros((rows, *like.shape[1:]), like.numpy().dtype))
            return like.new_zeros(rows, *like.shape[1:], device=self.device)

        return {name: zeros(like) for name, like in self._empty.items()}
