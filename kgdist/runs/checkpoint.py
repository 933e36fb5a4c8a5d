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
from kgdist.kernels.spec import Tables
from kgdist.runs.history import History, epoch_name
from kgdist.storage import Folder, scratch_folder

FORMAT = 2
MANIFEST = "checkpoint.json"
RELATIONS = "relations.safetensors"
WARM_START = "start"  # the name of a warm start's first checkpoint
NAME = re.compile(rf"{WARM_START}|(?P<stage>.+?)-\d{{5,}}(-part-\d+)?")
FILE = re.compile(r"((entities|worker)-\d{5}|relations)\.safetensors|checkpoint\.json(\.partial)?|\.kgdist-\w+")


class Pruned(KgdistError):
    """A checkpoint has been removed, as a job that trains the run does with the older ones."""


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
        self._copy: Folder | None = None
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
        self.within = Within(**manifest["within"]) if manifest.get("within") else None
        self.checksums: dict[str, int] = manifest["crc32"]

    @property
    def is_a_copy(self) -> bool:
        """Whether its folder has another name than the one that kgdist gave it."""
        if self.within:
            return not self.name.endswith(f"-part-{self.serial}")
        return self.name != (epoch_name(self.history[-1]) if self.history else WARM_START)

    def keep_copy(self, names: Iterable[str]) -> None:
        """Copy these files to a scratch folder, and read them from there, so that the checkpoint may be pruned."""
        weakref.finalize(self, (stack := ExitStack()).close)
        copy = stack.enter_context(scratch_folder())
        for name in names:
            copy.write(name, self.read(name))
        self._copy = copy

    def entities(self, partition: int) -> Tables:
        return self.tables(entity_file(partition))

    def relations(self) -> Tables:
        return self.tables(RELATIONS)

    def tables(self, name: str) -> Tables:
        return safetensors.torch.load(self.read(name))

    def read(self, name: str) -> bytes:
        content = (self._copy or self.folder).read_if_there(name)
        if content is None or zlib.crc32(content) != self.checksums[name]:
            self._require_present()
            problem = "is missing" if content is None else "is damaged: its checksum does not match"
            raise Damaged(f"{self.folder}/{name} {problem}.")
        return content

    def _require_present(self) -> None:
        if not self.folder.has(MANIFEST):
            raise Pruned(f"{self.folder} has been removed. If the run was trained further, open it again.") from None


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
