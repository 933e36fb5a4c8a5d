"""Where a worker's partitions wait while it does not train them."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Literal

import safetensors.torch
import torch

from kgdist import machine
from kgdist.distributed.courier import Courier, upload
from kgdist.errors import KgdistError
from kgdist.kernels.spec import Tables
from kgdist.storage import Folder, scratch_folder

Place = Literal["device", "host", "disk"]


@contextmanager
def open_shelf(place: Place, device: torch.device, spill_dir: str | None) -> Iterator["Shelf"]:
    with ExitStack() as stack:
        shelf = HostShelf() if place == "host" else Shelf()
        if place == "disk":
            shelf = DiskShelf(stack.enter_context(scratch_folder(spill_dir)))
        if device.type == "cuda" and place != "device":
            shelf = DistantShelf(shelf, device, stack.enter_context(closing(Courier(device))))
        yield shelf


class Shelf:
    """Keeps copies of partitions in the memory that they came from."""

    def __init__(self) -> None:
        self._tables: dict[int, Tables] = {}

    def put(self, partition: int, tables: Tables) -> None:
        self._tables[partition] = {name: table.clone() for name, table in tables.items()}

    def peek(self, partition: int) -> Tables:
        return self._tables[partition]

    def take(self, partition: int) -> Tables:
        return self._tables.pop(partition)

    def expect(self, partition: int) -> None:
        """A hint that the partition will be taken next."""

    def in_memory(self) -> set[int]:
        return set(self._tables)


class HostShelf(Shelf):
    def put(self, partition: int, tables: Tables) -> None:
        self._tables[partition] = {name: table.to("cpu", copy=True) for name, table in tables.items()}


class DiskShelf(Shelf):
    """It is used when memory is short, so it also gives back what the round before has freed."""

    def __init__(self, folder: Folder) -> None:
        super().__init__()
        self._folder = Path(folder.root)

    def put(self, partition: int, tables: Tables) -> None:
        machine.return_freed_memory()
        try:
            safetensors.torch.save_file(tables, self._file(partition))
        except safetensors.SafetensorError as error:
            raise KgdistError(f"Cannot write {self._file(partition)}: {error}") from error

    def peek(self, partition: int) -> Tables:
        machine.return_freed_memory()
        return safetensors.torch.load_file(self._file(partition))

    def take(self, partition: int) -> Tables:
        tables = safetensors.torch.load_file(self._file(partition))
        self._file(partition).unlink()
        return tables

    def _file(self, partition: int) -> Path:
        return self._folder / str(partition)


class DistantShelf(Shelf):
    """A shelf away from the device. Partitions travel to it and back while a round trains."""

    def __init__(self, far: Shelf, device: torch.device, courier: Courier) -> None:
        super().__init__()
        self._far, self._device, self._courier = far, device, courier
        self._leaving: dict[int, Future[None]] = {}
        self._arriving: dict[int, Future[Tables]] = {}

    def put(self, partition: int, tables: Tables) -> None:
        copies = {name: table.clone() for name, table in tables.items()}  # the arena is free at once
        self._leaving[partition] = self._courier.submit(lambda: self._far.put(partition, copies))

    def peek(self, partition: int) -> Tables:
        if partition in self._arriving:
            return self._arriving[partition].result()
        self._leaving[partition].result()
        return self._far.peek(partition)

    def take(self, partition: int) -> Tables:
        self.expect(partition)
        self._leaving.pop(partition).result()
        return self._arriving.pop(partition).result()

    def expect(self, partition: int) -> None:
        def fetch() -> Tables:
            return {name: upload(table, self._device) for name, table in self._far.take(partition).items()}

        if partition not in self._arriving:
            self._arriving[partition] = self._courier.submit(fetch)

    def in_memory(self) -> set[int]:
        return self._far.in_memory() | self._arriving.keys()
