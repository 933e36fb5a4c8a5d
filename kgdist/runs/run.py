"""Opens, starts and tidies a run folder."""

import json

from kgdist.config import Config
from kgdist.data.dataset import ENTITIES, RELATIONS, Dataset
from kgdist.data.partitions import Partitions
from kgdist.errors import KgdistError
from kgdist.runs import checkpoint
from kgdist.runs.checkpoint import Checkpoint
from kgdist.runs.history import History, best_validated, epoch_name
from kgdist.storage import PARTIAL, Folder, Location

FORMAT = 1
MANIFEST = "run.json"
METRICS = "metrics.jsonl"

# Settings that may differ when a run is resumed: they say how long and where to train, not what.
_FREE = ("epochs", "workers", "threads", "device", "memory.", "checkpoint.", "validation.every", "validation.patience")


class Run:
    def __init__(self, location: Location) -> None:
        self.folder = Folder(location)
        if not self.folder.has(MANIFEST):
            problem = f"has no {MANIFEST}" if self.folder.fs.exists(self.folder.root) else "does not exist"
            raise KgdistError(f"The run {self.folder} {problem}. `kgdist train` makes one.")
        manifest = self.folder.read_manifest(MANIFEST, FORMAT)
        self.config = Config.from_settings(manifest["settings"])
        self.data: str = manifest["data"]
        self.fingerprint: str = manifest["fingerprint"]
        self.partitions = Partitions(manifest["entities"], manifest["partitions"])
        self.relations: int = manifest["relations"]
        self.checkpoints = self.folder / "checkpoints"

    @classmethod
    def start(cls, location: Location, dataset: Dataset, config: Config) -> "Run":
        """A new run, or the one that is there if it was training the same thing."""
        folder = Folder(location)
        names = set(folder.names()) - {MANIFEST + PARTIAL}
        if names and MANIFEST not in names:
            raise KgdistError(f"{folder} holds other files. Give --out a new or empty folder.")
        is_resumed = bool(names) and cls(location).latest() is not None
        if is_resumed:
            cls(location)._refuse_differences(dataset, config)
        manifest = {
            "data": dataset.folder.url,
            "fingerprint": dataset.fingerprint,
            "entities": dataset.partitions.entities,
            "partitions": dataset.partitions.count,
            "relations": dataset.relations,
            "settings": config.settings(),
        }
        folder.publish_manifest(MANIFEST, FORMAT, manifest)
        if not is_resumed:
            for vocabulary in (ENTITIES, RELATIONS):
                dataset.folder.copy_to(folder, vocabulary)
        run = cls(location)
        run.tidy()
        return run

    def _refuse_differences(self, dataset: Dataset, config: Config) -> None:
        old, new = self.config.settings(), config.settings()
        keys = [key for key in new if old[key] != new[key] and not key.startswith(_FREE)]
        if "model.name" in keys:
            keys = ["model.name"]  # the other differences are mostly that model's defaults
        differences = [f"{key} was {old[key]} and is now {new[key]}" for key in keys]
        if dataset.fingerprint != self.fingerprint:
            differences.insert(0, f"it was trained on other data, imported to {self.data}")
        if differences:
            raise KgdistError(f"{self.folder} holds another run: {'; '.join(differences)}. Give --out a new folder.")

    def latest(self) -> Checkpoint | None:
        folders = [self.checkpoints / name for name in self.checkpoints.names()]
        whole = [Checkpoint(folder) for folder in folders if folder.has(checkpoint.MANIFEST)]
        return max(whole, key=lambda candidate: len(candidate.history), default=None)

    def chosen(self) -> Checkpoint:
        """The run's result: its best epoch on valid, or its last if it was not validated."""
        if (latest := self.latest()) is None:
            raise KgdistError(f"The run {self.folder} has no checkpoint yet. Repeat its `kgdist train` command.")
        return Checkpoint(self.checkpoints / latest.chosen)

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

    def tidy(self) -> None:
        """Keep the latest checkpoint and the best, and make the metrics end where the latest does."""
        history = latest.history if (latest := self.latest()) else []
        kept = {
            epoch_name(epoch)
            for epoch in (*history[-1:], best_validated(history, self.config.validation.metric))
            if epoch
        }
        for name in set(self.checkpoints.names()) - kept:
            self.checkpoints.remove(f"{name}/{checkpoint.MANIFEST}")  # first, so that the rest never looks whole
            self.checkpoints.remove(name)
        self.record(history)
