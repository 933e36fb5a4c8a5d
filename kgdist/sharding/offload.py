"""Where a worker's partitions wait while it does not train them."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Literal, override

import safetensors.torch
import torch

from kgdist import machine
from kgdist.errors import KgdistError
from kgdist.kernels.spec import Tables
from kgdist.sharding.prefetcher import Prefetcher, upload
from kgdist.storage import Folder, scratch_folder

Place = Literal["device", "host", "disk"]


@contextmanager
def open_offload_store(place: Place, device: torch.device, spill_dir: str | None) -> Iterator["OffloadStore"]:
    """A store in that place, for partitions from that device."""
    with ExitStack() as stack:
        offload = HostOffloadStore() if place == "host" else OffloadStore()
        if place == "disk":
            offload = DiskOffloadStore(stack.enter_context(scratch_folder(spill_dir)))
        if device.type != "cpu" and place != "device":
            offload = AsyncOffloadStore(offload, device, stack.enter_context(closing(Prefetcher(device))))
        yield offload


class OffloadStore:
    """Keeps copies of partitions in the memory that they came from."""

    def __init__(self) -> None:
        self._tables: dict[int, Tables] = {}

    def put(self, partition: int, tables: Tables) -> None:
        """Keep a copy of a partition's tables."""
        self._tables[partition] = {name: table.clone() for name, table in tables.items()}

    def peek(self, partition: int) -> Tables:
        """A partition's tables, which stay in the store."""
        return self._tables[partition]

    def take(self, partition: int) -> Tables:
        """A partition's tables, which leave the store."""
        return self._tables.pop(partition)

    def expect(self, partition: int) -> None:
        """A hint that the partition will be taken next."""

    def in_memory(self) -> set[int]:
        """The partitions that take up memory."""
        return set(self._tables)


class HostOffloadStore(OffloadStore):
    """Keeps partitions in host memory."""

    @override
    def put(self, partition: int, tables: Tables) -> None:
        self._tables[partition] = {name: table.to("cpu", copy=True) for name, table in tables.items()}


class DiskOffloadStore(OffloadStore):
    """It is used when memory is short, so it also gives back what the round before has freed."""

    def __init__(self, folder: Folder) -> None:
        super().__init__()
        self._folder = Path(folder.root)

    @override
    def put(self, partition: int, tables: Tables) -> None:
        machine.return_freed_memory()
        try:
            safetensors.torch.save_file(tables, self._file(partition))
        except safetensors.SafetensorError as error:
            raise KgdistError(f"Cannot write {self._file(partition)}: {error}") from error

    @override
    def peek(self, partition: int) -> Tables:
        machine.return_freed_memory()
        return safetensors.torch.load_file(self._file(partition))

    @override
    def take(self, partition: int) -> Tables:
        tables = safetensors.torch.load_file(self._file(partition))
        self._file(partition).unlink()
        return tables

    def _file(self, partition: int) -> Path:
        return self._folder / str(partition)


class AsyncOffloadStore(OffloadStore):
    """Wraps a store in host memory or on disk, for a GPU. Partitions travel to it and back while a round trains."""

    def __init__(self, far: OffloadStore, device: torch.device, prefetcher: Prefetcher) -> None:
        super().__init__()
        self._far, self._device, self._prefetcher = far, device, prefetcher
        self._leaving: dict[int, Future[None]] = {}
        self._arriving: dict[int, Future[Tables]] = {}

    @override
    def put(self, partition: int, tables: Tables) -> None:
        copies = {name: table.clone() for name, table in tables.items()}  # the buffer is free at once
        self._leaving[partition] = self._prefetcher.submit(lambda: self._far.put(partition, copies))

    @override
    def peek(self, partition: int) -> Tables:
        if partition in self._arriving:
            return self._arriving[partition].result()
        self._leaving[partition].result()
        return self._far.peek(partition)

    @override
    def take(self, partition: int) -> Tables:
        self.expect(partition)
        self._leaving.pop(partition).result()
        return self._arriving.pop(partition).result()

    @override
    def expect(self, partition: int) -> None:
        def fetch() -> Tables:
            return {name: upload(table, self._device) for name, table in self._far.take(partition).items()}

        if partition not in self._arriving:
            self._arriving[partition] = self._prefetcher.submit(fetch)

    @override
    def in_memory(self) -> set[int]:
        return self._far.in_memory() | self._arriving.keys()
