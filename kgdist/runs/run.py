"""Opens, starts and tidies a run folder."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from kgdist.config import Config, Settings
from kgdist.data import vocabulary
from kgdist.data.dataset import ENTITIES, RELATIONS, Dataset, Triples, read_table, to_triples
from kgdist.data.dataset import MANIFEST as DATASET_MANIFEST
from kgdist.data.partitions import Partitions
from kgdist.errors import Damaged, KgdistError
from kgdist.models.base import Model
from kgdist.models.registry import ModelChoice, find_model, load_model
from kgdist.runs import answer_types, checkpoint
from kgdist.runs.checkpoint import Checkpoint, Pruned
from kgdist.runs.history import History, best_validated, epoch_name, epochs_done, has_stopped_early
from kgdist.storage import Folder, Location, lease, masked, outputs
from kgdist.storage.folder import is_litter
from kgdist.storage.locations import has_masked_secrets

FORMAT = 3
MANIFEST = "run.json"
METRICS = "metrics.jsonl"
DIVERGED = "diverged.json"
WARM_START, WARM_START_FORMAT = "warm-start.json", 2
INHERITED = "inherited"  # a folder that says what a warm start's older runs were trained on, and this one is not
INHERITED_TRIPLES = f"{INHERITED}/triples.parquet"
DATASET = "dataset"  # where `train` imports to, if it is given triples
PATHS = "paths.safetensors"
CALIBRATION = "calibration.json"
EVENTS = "tensorboard/events.out.tfevents.kgdist"

# Settings that describe the machine. Each command has its own, and never takes them from a run.
MACHINE_SETTINGS = ("workers", "threads", "device", "kernels", "memory.")
# Settings that may differ when a run is resumed: they say how long and where to train, not what.
_FREE = (
    *MACHINE_SETTINGS,
    "epochs",
    "checkpoint.",
    "validation.every",
    "validation.patience",
    "precision",
    "timeout",
    "restarts",
    "tensorboard",
    "mlflow",
    "warm.allow_drop",
)
# What a run did that was stored before one of these settings existed, whatever its default is now.
_IMPLIED: Settings = {
    "adapt": False,
    "model.scales": False,
    "optimizer.floor": 0.0,
    "negatives.by_type": False,
    "optimizer.decay": 1.0,
    "optimizer.decay_after": 10,
}


class Run:
    """A run's folder, with its `config` and the sizes of its graph. `model` is the user's word on a class to load."""

    def __init__(self, location: Location, model: ModelChoice | None = None) -> None:
        self.folder, self._kind = Folder(location), None if model is None else load_model(model)
        if not self.folder.has(MANIFEST):
            problem = f"has no {MANIFEST}" if self.folder.exists() else "does not exist"
            raise KgdistError(f"The run {self.folder} {problem}. `kgdist train` makes one.")
        manifest = self.folder.read_manifest(MANIFEST, FORMAT, "settings", "data", "fingerprint", "partitions")
        self.config = Config.from_settings(_without_secrets(_IMPLIED | manifest["settings"]), manifest["settings"])
        self._model_class: str = manifest.get("model_class", "MODULE:CLASS")  # only ever shown
        self._data: str = (self.folder / DATASET).url if manifest["data"] == DATASET else manifest["data"]
        self.data = masked(self._data)
        self.fingerprint: str = manifest["fingerprint"]
        self.partitions = Partitions(manifest["entities"], manifest["partitions"])
        self.relations: int = manifest["relations"]
        self.types: list[str] = manifest.get("types", [])
        self.checkpoints = self.folder / "checkpoints"

    def model_class(self) -> type[Model]:
        """The class of the run's model: the one that the user has named, or else one that is installed."""
        name = self.config.model.name
        if (kind := self._kind or find_model(name)) is None:
            raise KgdistError(
                f"The run {self.folder} was trained with the model {name!r}, which is not installed. If you trust its "
                f"code, name it with --model {self._model_class}"
            )
        if kind.name != name:
            raise KgdistError(f"The run {self.folder} was trained with the model {name!r}, and not {kind.name!r}.")
        return kind

    @staticmethod
    def require_own_folder(folder: Folder) -> None:
        """Refuse a folder that holds anything but a run, or what `train` writes before the manifest."""
        names = [name for name in folder.names() if not is_litter(name)]
        for name in () if MANIFEST in names else names:
            if name == DATASET and any(folder.has(f"{DATASET}/{mark}") for mark in (DATASET_MANIFEST, outputs.PRIVATE)):
                continue
            if name != lease.LOCKS or not all(map(lease.is_lock, (folder / name).names())):
                raise outputs.occupied(folder, name)

    @classmethod
    def require_fit(cls, folder: Folder, dataset: Dataset, config: Config) -> bool:
        """Refuse a folder that holds anything but this run. Returns whether there is something to resume."""
        cls.require_own_folder(folder)
        if not folder.has(MANIFEST) or not (run := cls(folder.url)).has_checkpoints():
            return False
        run._refuse_differences(dataset, config)
        return True

    @classmethod
    def start(cls, folder: Folder, dataset: Dataset, model: Model) -> "Run":
        """A new run, or the one that is there if it was training the same thing."""
        is_resumed = cls.require_fit(folder, dataset, config := model.whole_config)
        manifest = {
            "data": DATASET if dataset.folder.url == (folder / DATASET).url else str(dataset.folder),
            "fingerprint": dataset.fingerprint,
            "entities": dataset.partitions.entities,
            "partitions": dataset.partitions.count,
            "relations": dataset.relations,
            "types": dataset.types,
            "model_class": f"{type(model).__module__}:{type(model).__qualname__}",
            "settings": _without_secrets(config.settings()),
        }
        folder.publish_manifest(MANIFEST, FORMAT, manifest)
        if not is_resumed:
            for name in (ENTITIES, RELATIONS):
                dataset.folder.copy_to(folder, name)
        if config.negatives.by_type and not (is_resumed and folder.has(answer_types.FILE)):
            answer_types.write(folder, dataset)
        return cls(folder.url)

    def _refuse_differences(self, dataset: Dataset, config: Config) -> None:
        old, new = self.config.settings(), _without_secrets(config.settings())
        keys = [key for key in new if old.get(key) != new[key] and not key.startswith(_FREE)]
        if "model.name" in keys:
            keys = ["model.name"]  # the other differences are mostly that model's defaults
        differences = [f"{key} was {old.get(key)} and is now {new[key]}" for key in keys]
        if dataset.fingerprint != self.fingerprint:
            differences.insert(0, f"it was trained on other data, imported to {self.data}")
        if differences:
            raise KgdistError(f"{self.folder} holds another run: {'; '.join(differences)}. Give --out a new folder.")

    def has_checkpoints(self) -> bool:
        """Whether there is anything to resume from, whole or damaged."""
        return any(self.survey())

    def survey(self) -> tuple[list[Checkpoint], list[str]]:
        """The finished checkpoints, latest first, and what is wrong with those whose manifests are damaged."""
        found, problems, names = [], [], self._checkpoint_names()
        for name in names:
            try:
                if not (candidate := Checkpoint(self.checkpoints / name)).is_a_copy:
                    found.append(candidate)
            except Pruned:
                continue  # or still being written
            except Damaged as error:
                problems.append(str(error))
        if not found and names != self._checkpoint_names():  # a job has moved on meanwhile
            return self.survey()
        return sorted(found, key=lambda candidate: -candidate.serial), problems

    def _checkpoint_names(self) -> list[str]:
        return list(filter(checkpoint.NAME.fullmatch, self.checkpoints.names()))

    def chosen(self, any_stage: bool = False) -> Checkpoint:
        """The run's result: its best epoch on valid, or its last if it was not validated.

        A run that has diverged has none. Nor has one that is short of its last stage, unless `any_stage` will do.
        """
        latest, model = self._finished(), self.config.model.name
        last = latest.history[-1]
        if self.folder.has(DIVERGED):
            keep = f", or accept the epochs before that by repeating it with --epochs {last['epoch']}"
            raise KgdistError(
                f"The run {self.folder} diverged after epoch {last['epoch']} of {last['stage']}. Train into a new "
                f"folder with a lower optimizer.learning_rate{keep * (last['stage'] == model)}."
            )
        if last["stage"] != model and not any_stage:
            raise KgdistError(
                f"The run {self.folder} is not finished: it has reached epoch {last['epoch']} of its stage "
                f"{last['stage']}, and no epoch of {model}. Repeat its `kgdist train` command."
            )
        return Checkpoint(self.checkpoints / str(latest.chosen))

    def unfinished(self) -> str | None:
        """A sentence for the user, if the run has epochs left to train."""
        history, config = self._finished().history, self.config
        done = epochs_done(history, config.model.name)
        if done >= config.epochs or has_stopped_early(history, config.validation):
            return None
        return f"The run {self.folder} is not finished: it has {done} of its {config.epochs} epochs."

    def is_being_trained(self) -> bool:
        """Whether a job holds the run's lease, or held it when it was killed."""
        return any(map(lease.is_lock, (self.folder / lease.LOCKS).names()))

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
        """The `history`, the `best` epoch in it, and the counts of a `warm_start`."""
        latest = self._finished()
        best = next(epoch for epoch in latest.history if epoch_name(epoch) == latest.chosen)
        summary = {"run": str(self.folder), "best": best, "history": latest.history}
        if self.folder.has(WARM_START):
            counts = self.folder.read_manifest(WARM_START, WARM_START_FORMAT)
            summary["warm_start"] = {kind: counts[kind] for kind in ("entities", "relations")}
        return summary

    def require_types(self) -> None:
        """Refuse a run whose entities have no types."""
        if not self.types:
            raise KgdistError(f"The entities of {self.folder} have no types. Import a table of them with --entities.")

    def entity_types(self) -> np.ndarray:
        """int32 [entities] each one's place in `types`, or len(types) for none."""
        return vocabulary.read_types(self.folder, ENTITIES, self.types)

    def untrained(self, name: str) -> np.ndarray:
        """The ascending ids of the entities or relations (by the vocabulary's `name`) that no training has met."""
        ids = vocabulary.absent_from_train(self.folder, name)
        if len(ids) and self.folder.has(f"{INHERITED}/{name}"):
            return np.setdiff1d(ids, read_table(self.folder, f"{INHERITED}/{name}")["id"].to_numpy())
        return ids

    def inherited_triples(self) -> Iterator[Triples]:
        """What the older runs of a warm start were trained on, and this run's own train lacks."""
        if self.config.warm.run and self.folder.has(INHERITED_TRIPLES):
            with self.folder.parquet(INHERITED_TRIPLES) as file:
                yield from map(to_triples, file.iter_batches(1 << 20))

    def knows_its_inheritance(self) -> bool:
        """Whether `inherited_triples` has them all. It does not if an older run's dataset was gone."""
        if not self.folder.has(WARM_START):
            return True
        return self.folder.read_manifest(WARM_START, WARM_START_FORMAT).get("has_all_triples", False)

    def dataset(self) -> Dataset:
        """The dataset that the run was trained on."""
        if has_masked_secrets(self._data):
            raise KgdistError(f"The run does not store the secret in {self.data}. Give that address with --data.")
        if not Folder(self._data).has(DATASET_MANIFEST):
            raise KgdistError(f"The run's dataset is no longer at {self.data}. Say where it is with --data.")
        dataset = Dataset(self._data)
        if dataset.fingerprint != self.fingerprint:
            raise KgdistError(f"{self.data} now holds other data than the run saw. Name a dataset with --data.")
        return dataset

    def dataset_if_there(self) -> Dataset | None:
        """The same, or None if it has moved or cannot be read."""
        try:
            return self.dataset()
        except KgdistError:
            return None

    def mark_diverged(self, has_diverged: bool) -> None:
        """Record whether the run's last attempt diverged."""
        if has_diverged:
            self.folder.publish_manifest(DIVERGED, 1, {})
        elif self.folder.has(DIVERGED):
            self.folder.remove_file(DIVERGED)

    def record(self, history: History) -> None:
        """Write metrics.jsonl, and the TensorBoard file if one is wanted."""
        self.folder.publish(METRICS, "".join(json.dumps(epoch) + "\n" for epoch in history).encode())
        if self.config.tensorboard:
            from kgdist.runs.tensorboard import event_file  # an extra

            self.folder.write(EVENTS, event_file(history))

    def tidy(self) -> None:
        """Keep the two latest checkpoints, in case one is damaged, and the best that each of them knows."""
        self._keep(found := self.survey()[0], found[:2])

    def rewind(self, latest: Checkpoint | None) -> None:
        """Drop all that came after a checkpoint, or was never finished."""
        found = self.survey()[0]
        self._keep(found, [own for own in found if latest and own.serial <= latest.serial][:2])
        self.record(latest.history if latest else [])

    def _keep(self, found: list[Checkpoint], latest: list[Checkpoint]) -> None:
        """Remove the run's other checkpoints, finished or not. Files and folders that a user put there stay."""
        bests = (best_validated(kept.history, self.config.validation.metric) for kept in latest)
        needed = {name for kept in latest for name in (kept.name, kept.chosen)} | {epoch_name(e) for e in bests if e}
        stages = {self.config.model.name, *(epoch["stage"] for own in found for epoch in own.history)}
        for name in set(self._checkpoint_names()) - needed:
            if name in (own.name for own in found) or self._is_abandoned(name, stages):
                files = filter(checkpoint.FILE.fullmatch, (self.checkpoints / name).names())
                self.checkpoints.remove_file(
                    f"{name}/{checkpoint.MANIFEST}"
                )  # first, so that the rest never looks whole
                self.checkpoints.remove_files([f"{name}/{file}" for file in files])
                self.checkpoints.remove_if_empty(name)

    def _is_abandoned(self, name: str, stages: set[str]) -> bool:
        """Whether a folder is a checkpoint of one of these stages that was cut off or damaged."""
        match = checkpoint.NAME.fullmatch(name)
        if (
            not match
            or match["stage"] not in (None, *stages)
            or not self.checkpoints.fs.isdir(self.checkpoints.path(name))
        ):
            return False
        try:
            Checkpoint(self.checkpoints / name)
        except (Pruned, Damaged):
            return not self.checkpoints.is_link(name)
        return False


def _without_secrets(settings: Settings) -> Settings:
    return settings | {"warm.run": settings.get("warm.run") and masked(settings["warm.run"])}
