"""Opens, starts and tidies a run folder."""

import json
from typing import Any

import numpy as np

from kgdist.config import Config
from kgdist.data.dataset import ENTITIES, INCOMPLETE, RELATIONS, Dataset
from kgdist.data.dataset import MANIFEST as DATASET_MANIFEST
from kgdist.data.partitions import Partitions
from kgdist.data.vocabulary import read_types
from kgdist.errors import Damaged, KgdistError, occupied, without_secrets
from kgdist.runs import checkpoint
from kgdist.runs.checkpoint import Checkpoint
from kgdist.runs.history import History, best_validated, epoch_name
from kgdist.runs.lease import LOCKS
from kgdist.storage import PARTIAL, Folder, Location

FORMAT = 2
MANIFEST = "run.json"
METRICS = "metrics.jsonl"
WARM_START = "warm-start.json"
DATASET = "dataset"  # where `train` imports to, if it is given triples
EVENTS = "tensorboard/events.out.tfevents.kgdist"

# Settings that may differ when a run is resumed: they say how long and where to train, not what.
_FREE = (
    "epochs",
    "workers",
    "threads",
    "device",
    "memory.",
    "checkpoint.",
    "validation.every",
    "validation.patience",
    "kernels",
    "precision",
    "timeout",
    "restarts",
    "tensorboard",
)


class Run:
    def __init__(self, location: Location) -> None:
        self.folder = Folder(location)
        if not self.folder.has(MANIFEST):
            problem = f"has no {MANIFEST}" if self.folder.fs.exists(self.folder.root) else "does not exist"
            raise KgdistError(f"The run {self.folder} {problem}. `kgdist train` makes one.")
        manifest = self.folder.read_manifest(MANIFEST, FORMAT)
        self.config = Config.from_settings(manifest["settings"])
        self.data: str = (self.folder / DATASET).url if manifest["data"] == DATASET else manifest["data"]
        self.fingerprint: str = manifest["fingerprint"]
        self.partitions = Partitions(manifest["entities"], manifest["partitions"])
        self.relations: int = manifest["relations"]
        self.types: list[str] = manifest.get("types", [])
        self.checkpoints = self.folder / "checkpoints"

    @staticmethod
    def require_own_folder(folder: Folder) -> None:
        names = set(folder.names()) - {MANIFEST + PARTIAL, LOCKS}
        if DATASET in names and any(folder.has(f"{DATASET}/{mark}") for mark in (DATASET_MANIFEST, INCOMPLETE)):
            names.remove(DATASET)
        if names and MANIFEST not in names:
            raise occupied(folder)

    @classmethod
    def require_fit(cls, folder: Folder, dataset: Dataset, config: Config) -> bool:
        """Refuse a folder that holds anything but this run. Returns whether there is something to resume."""
        cls.require_own_folder(folder)
        if not folder.has(MANIFEST) or not (run := cls(folder.url)).has_checkpoints():
            return False
        run._refuse_differences(dataset, config)
        return True

    @classmethod
    def start(cls, folder: Folder, dataset: Dataset, config: Config) -> "Run":
        """A new run, or the one that is there if it was training the same thing."""
        is_resumed = cls.require_fit(folder, dataset, config)
        manifest = {
            "data": DATASET if dataset.folder.url == (folder / DATASET).url else str(dataset.folder),
            "fingerprint": dataset.fingerprint,
            "entities": dataset.partitions.entities,
            "partitions": dataset.partitions.count,
            "relations": dataset.relations,
            "types": dataset.types,
            "settings": _stored_settings(config),
        }
        folder.publish_manifest(MANIFEST, FORMAT, manifest)
        if not is_resumed:
            for vocabulary in (ENTITIES, RELATIONS):
                dataset.folder.copy_to(folder, vocabulary)
        return cls(folder.url)

    def _refuse_differences(self, dataset: Dataset, config: Config) -> None:
        old, new = self.config.settings(), _stored_settings(config)
        keys = [key for key in new if old[key] != new[key] and not key.startswith(_FREE)]
        if "model.name" in keys:
            keys = ["model.name"]  # the other differences are mostly that model's defaults
        differences = [f"{key} was {old[key]} and is now {new[key]}" for key in keys]
        if dataset.fingerprint != self.fingerprint:
            differences.insert(0, f"it was trained on other data, imported to {self.data}")
        if differences:
            raise KgdistError(f"{self.folder} holds another run: {'; '.join(differences)}. Give --out a new folder.")

    def has_checkpoints(self) -> bool:
        return any(self.checkpoints.has(f"{name}/{checkpoint.MANIFEST}") for name in self.checkpoints.names())

    def survey(self) -> tuple[list[Checkpoint], list[str]]:
        """The finished checkpoints, latest first, and what is wrong with those whose manifests are damaged."""
        found, problems = [], []
        for name in self.checkpoints.names():
            if self.checkpoints.has(f"{name}/{checkpoint.MANIFEST}"):
                try:
                    found.append(Checkpoint(self.checkpoints / name))
                except Damaged as error:
                    problems.append(str(error))
        return sorted(found, key=lambda candidate: -candidate.serial), problems

    def chosen(self) -> Checkpoint:
        """The run's result: its best epoch on valid, or its last if it was not validated."""
        return Checkpoint(self.checkpoints / str(self._finished().chosen))

    def _finished(self) -> Checkpoint:
        """The latest checkpoint, which must know a whole epoch."""
        found, problems = self.survey()
        if problems:
            raise Damaged(f"{problems[0]} Repeat the run's `kgdist train` command.")
        if not found or found[0].chosen is None:
            raise KgdistError(
                f"The run {self.folder} has no checkpoint of a whole epoch yet. Repeat its `kgdist train` command."
            )
        return found[0]

    def summary(self) -> dict[str, Any]:
        latest = self._finished()
        best = next(epoch for epoch in latest.history if epoch_name(epoch) == latest.chosen)
        summary = {"run": str(self.folder), "best": best, "history": latest.history}
        if self.folder.has(WARM_START):
            counts = self.folder.read_manifest(WARM_START, 1)
            summary["warm_start"] = {kind: counts[kind] for kind in ("entities", "relations")}
        return summary

    def require_types(self) -> None:
        if not self.types:
            raise KgdistError(f"The entities of {self.folder} have no types. Import a table of them with --entities.")

    def entity_types(self) -> np.ndarray:
        return read_types(self.folder, ENTITIES, self.types)

    def dataset(self) -> Dataset:
        """The dataset that the run was trained on."""
        if not Folder(self.data).names():
            raise KgdistError(f"The run's dataset is no longer at {self.data}. Say where it is with --data.")
        dataset = Dataset(self.data)
        if dataset.fingerprint != self.fingerprint:
            raise KgdistError(f"{self.data} now holds other data than the run saw. Name a dataset with --data.")
        return dataset

    def record(self, history: History) -> None:
        self.folder.publish(METRICS, "".join(json.dumps(epoch) + "\n" for epoch in history))
        if self.config.tensorboard:
            from kgdist.runs.tensorboard import event_file  # an extra

            self.folder.write(EVENTS, event_file(history))

    def tidy(self) -> None:
        """Keep the two latest checkpoints, in case one is damaged, and the best that each of them knows."""
        self._keep(self.survey()[0][:2])

    def rewind(self, latest: Checkpoint | None) -> None:
        """Drop all that came after a checkpoint, or was never finished."""
        self._keep([found for found in self.survey()[0] if latest and found.serial <= latest.serial][:2])
        self.record(latest.history if latest else [])

    def _keep(self, latest: list[Checkpoint]) -> None:
        bests = (best_validated(kept.history, self.config.validation.metric) for kept in latest)
        names = {name for kept in latest for name in (kept.name, kept.chosen)} | {epoch_name(e) for e in bests if e}
        for name in set(self.checkpoints.names()) - names:
            self.checkpoints.remove(f"{name}/{checkpoint.MANIFEST}")  # first, so that the rest never looks whole
            self.checkpoints.remove(name)


def _stored_settings(config: Config) -> dict[str, Any]:
    return config.settings() | {"warm.run": config.warm.run and without_secrets(config.warm.run)}
