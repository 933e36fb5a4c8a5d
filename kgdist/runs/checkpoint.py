"""All parameters and optimiser state at one moment, the same for any number of workers."""

import json
import re
import weakref
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, NamedTuple

import safetensors.torch

from kgdist.errors import Damaged, KgdistError
from kgdist.runs.history import History, epoch_name
from kgdist.storage import Folder, scratch_folder
from kgdist.tables import FROZEN, Schema, Tables

FORMAT = 3
MANIFEST = "checkpoint.json"
RELATIONS = "relations.safetensors"
WARM_START = "start"  # the name of a warm start's first checkpoint
NAME = re.compile(rf"{WARM_START}|(?P<stage>.+?)-\d{{5,}}(-part-\d+)?")
FILE = re.compile(r"((entities|worker)-\d{5}|relations)\.safetensors|checkpoint\.json(\.partial)?|\.kgdist-\w+")


class Pruned(KgdistError):
    """A checkpoint has been removed, as a job that trains the run does with the older ones."""


def entity_file(partition: int) -> str:
    """The file of one partition's entity tables."""
    return f"entities-{partition:05d}.safetensors"


def worker_file(rank: int) -> str:
    """The file of one worker's totals and samples, in a checkpoint from within an epoch."""
    return f"worker-{rank:05d}.safetensors"


class EpochPosition(NamedTuple):
    """How far the epoch after the history had come, on which schedule."""

    workers: int
    order: int
    round: int
    interval: int  # between two merges; the next one to train


class Checkpoint:
    """A finished checkpoint. Its files are read on demand, and checked against the manifest."""

    def __init__(self, folder: Folder) -> None:
        self.folder, self.name = folder, folder.root.rpartition("/")[2]
        self._copy: Folder | None = None
        self._require_present()  # before and after, since a job may both finish it and prune it meanwhile
        try:
            manifest = folder.read_manifest(MANIFEST, FORMAT, "history", "chosen", "crc32")
        except KgdistError:
            self._require_present()
            raise
        version, seal = manifest.pop("format"), manifest.pop("seal", None)
        if (version > 1 or seal is not None) and seal != _seal(manifest):
            raise Damaged(f"{folder}/{MANIFEST} is damaged: its checksum does not match.")
        self.history: History = manifest["history"]
        self.chosen: str | None = manifest["chosen"]  # the name of the checkpoint that was the run's result by then
        self.serial: int = manifest.get("serial", len(self.history))  # higher in later checkpoints
        self.position = EpochPosition(*manifest["within"].values()) if manifest.get("within") else None
        self._version = version
        self.checksums: dict[str, int] = manifest["crc32"]

    @property
    def is_a_copy(self) -> bool:
        """Whether its folder has another name than the one that kgdist gave it."""
        if self.position:
            return not self.name.endswith(f"-part-{self.serial}")
        return self.name != (epoch_name(self.history[-1]) if self.history else WARM_START)

    def keep_copy(self, names: Iterable[str]) -> None:
        """Copy these files to a scratch folder, and read them from there, so that the checkpoint may be pruned."""
        weakref.finalize(self, (stack := ExitStack()).close)
        copy = stack.enter_context(scratch_folder())
        for name in names:
            copy.write(name, self.read(name))
        self._copy = copy

    def entities(self, schema: Schema, partition: int) -> Tables:
        """One partition's rows of the entity tables."""
        return schema.complete(self.tables(entity_file(partition)))

    def relations(self, schema: Schema) -> Tables:
        """The relation tables."""
        return schema.complete(self.tables(RELATIONS))

    def tables(self, name: str) -> Tables:
        """All that one file holds."""
        tables = safetensors.torch.load(self.read(name))
        return tables if self._version >= 3 else _with_frozen_table(tables)

    def read(self, name: str) -> bytes:
        """The bytes of one of its files."""
        content = (self._copy or self.folder).read_if_there(name)
        if content is None or zlib.crc32(content) != self.checksums[name]:
            self._require_present()
            problem = "is missing" if content is None else "is damaged: its checksum does not match"
            raise Damaged(f"{self.folder}/{name} {problem}.")
        return content

    def _require_present(self) -> None:
        if not self.folder.has(MANIFEST):
            raise Pruned(f"{self.folder} has been removed. If the run was trained further, open it again.") from None


def _with_frozen_table(tables: Tables) -> Tables:
    """Before format 3, the sign of a row's Adagrad accumulator said whether it was frozen."""
    sums = {name: table for name, table in tables.items() if name.endswith("_adagrad")}
    if not any((table < 0).any() for table in sums.values()):
        return tables
    longest = max(sums.values(), key=len)  # not that of a shared table
    frozen = (longest.reshape(len(longest), -1) < 0).any(dim=1).byte()
    return tables | {name: table.abs() for name, table in sums.items()} | {FROZEN: frozen}


def publish(
    folder: Folder,
    checksums: dict[str, int],
    serial: int,
    history: History,
    chosen: str | None,
    position: EpochPosition | None,
) -> None:
    """The manifest goes last, so a checkpoint that has one is whole."""
    content: dict[str, Any] = {
        "serial": serial,
        "chosen": chosen,
        "within": position and position._asdict(),
        "crc32": dict(sorted(checksums.items())),
        "history": history,
    }
    folder.publish_manifest(MANIFEST, FORMAT, content | {"seal": _seal(content)})


def _seal(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
