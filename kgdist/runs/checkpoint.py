"""All parameters and optimiser state after one epoch, the same for any number of workers."""

import zlib
from typing import Any

import safetensors.torch

from kgdist.distributed.shards import EntityShards
from kgdist.errors import KgdistError
from kgdist.kernels.spec import Tables
from kgdist.runs.history import History
from kgdist.storage import Folder

FORMAT = 1
MANIFEST = "checkpoint.json"
RELATIONS = "relations.safetensors"


def _entity_file(partition: int) -> str:
    return f"entities-{partition:05d}.safetensors"


class Checkpoint:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        manifest = folder.read_manifest(MANIFEST, FORMAT)
        self.history: History = manifest["history"]
        self.chosen: str = manifest["chosen"]  # the name of the checkpoint that was the run's result by then
        self._checksums: dict[str, int] = manifest["crc32"]

    def entities(self, partition: int) -> Tables:
        return self._read(_entity_file(partition))

    def relations(self) -> Tables:
        return self._read(RELATIONS)

    def _read(self, name: str) -> Tables:
        content = self.folder.read(name)
        if zlib.crc32(content) != self._checksums[name]:
            raise KgdistError(f"{self.folder}/{name} is damaged: its checksum does not match.")
        return safetensors.torch.load(content)


def write_checkpoint(folder: Folder, shards: EntityShards, relations: Tables, history: History, chosen: str) -> None:
    """All workers call this together. The manifest goes last, so a checkpoint that has one is whole."""

    def write(name: str, tables: Tables) -> tuple[str, int]:
        content = safetensors.torch.save(tables)
        folder.write(name, content)
        return name, zlib.crc32(content)

    def finish(all_checksums: list[list[tuple[str, int]]]) -> None:
        checksums = sorted([write(RELATIONS, relations), *(pair for own in all_checksums for pair in own)])
        content: dict[str, Any] = {"chosen": chosen, "crc32": dict(checksums), "history": history}
        folder.publish_manifest(MANIFEST, FORMAT, content)

    shards.team.decide([write(_entity_file(partition), tables) for partition, tables in shards.held()], finish)
