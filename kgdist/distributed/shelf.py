"""Where a worker's partitions wait while it does not train them."""

import tempfile
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch

from kgdist.kernels.spec import Tables
from kgdist.storage import Folder, writing

Shelf = MutableMapping[int, Tables]


@contextmanager
def open_shelf(on_disk: bool, spill_dir: str | None) -> Iterator[Shelf]:
    if not on_disk:
        yield {}
        return
    with writing(spill_dir or tempfile.gettempdir()):
        if spill_dir:
            Path(spill_dir).mkdir(parents=True, exist_ok=True)
        temporary = tempfile.TemporaryDirectory(prefix="kgdist-spill-", dir=spill_dir)
    with temporary as folder:
        yield DiskShelf(Folder(folder))


class DiskShelf(Shelf):
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def __setitem__(self, partition: int, tables: Tables) -> None:
        self._folder.write(str(partition), safetensors.torch.save(tables))

    def __getitem__(self, partition: int) -> Tables:
        return safetensors.torch.load(self._folder.read(str(partition)))

    def __delitem__(self, partition: int) -> None:
        self._folder.remove(str(partition))

    def __iter__(self) -> Iterator[int]:
        return map(int, self._folder.names())

    def __len__(self) -> int:
        return len(self._folder.names())
