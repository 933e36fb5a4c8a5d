"""All parameters and optimiser state at one moment, the same for any number of workers."""

import json
import zlib
from typing import Any, NamedTuple

import safetensors.torch

from kgdist.errors import Damaged
from kgdist.kernels.spec import Tables
from kgdist.runs.history import History
from kgdist.storage import Folder

FORMAT = 2
MANIFEST = "checkpoint.json"
RELATIONS = "relations.safetensors"


def entity_file(partition: int) -> str:
    return f"entities-{partition:05d}.safetensors"


def worker_file(rank: int) -> str:
    return f"worker-{rank:05d}.safetensors"


class Within(NamedTuple):
    """How far the epoch after the history had come, on which schedule."""

    workers: int
    order: int
    round: int
    span: int  # the next one to train


class Checkpoint:
    def __init__(self, folder: Folder) -> None:
        self.folder, self.name = folder, folder.root.rpartition("/")[2]
        manifest = folder.read_manifest(MANIFEST, FORMAT)
        version, seal = manifest.pop("format"), manifest.pop("seal", None)
        if (version > 1 or seal is not None) and seal != _seal(manifest):
            raise Damaged(f"{folder}/{MANIFEST} is damaged: its checksum does not match.")
        self.history: History = manifest["history"]
        self.chosen: str | None = manifest["chosen"]  # the name of the checkpoint that was the run's result by then
        self.serial: int = manifest.get("serial", len(self.history))  # higher in later checkpoints
        self.within = Within(**manifest["within"]) if manifest.get("within") else None
        self.checksums: dict[str, int] = manifest["crc32"]

    def entities(self, partition: int) -> Tables:
        return self.tables(entity_file(partition))

    def relations(self) -> Tables:
        return self.tables(RELATIONS)

    def tables(self, name: str) -> Tables:
        return safetensors.torch.load(self.read(name))

    def read(self, name: str) -> bytes:
        content = self.folder.read_if_there(name)
        if content is None or zlib.crc32(content) != self.checksums[name]:
            problem = "is missing" if content is None else "is damaged: its checksum does not match"
            raise Damaged(f"{self.folder}/{name} {problem}.")
        return content


def publish(
    folder: Folder, checksums: dict[str, int], serial: int, history: History, chosen: str | None, within: Within | None
) -> None:
    """The manifest goes last, so a checkpoint that has one is whole."""
    content: dict[str, Any] = {
        "serial": serial,
        "chosen": chosen,
        "within": within and within._asdict(),
        "crc32": dict(sorted(checksums.items())),
        "history": history,
    }
    folder.publish_manifest(MANIFEST, FORMAT, content | {"seal": _seal(content)})


def _seal(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
