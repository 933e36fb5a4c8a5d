"""Starts a run from an older one's result, label by label."""

import pickle
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from kgdist.arrays import groups
from kgdist.config import Config
from kgdist.data.dataset import ENTITIES, RELATIONS, Dataset
from kgdist.data.vocabulary import translate
from kgdist.distributed.process_group import ProcessGroup
from kgdist.errors import KgdistError
from kgdist.kernels.spec import NONE
from kgdist.models.base import Model
from kgdist.models.parameters import Parameters
from kgdist.runs import checkpoint
from kgdist.runs.checkpoint import Checkpoint
from kgdist.runs.recovery import open_result
from kgdist.runs.run import WARM_START, WARM_START_FORMAT, Run
from kgdist.runs.saver import open_saver
from kgdist.storage import scratch_folder, writing
from kgdist.storage.lease import Lease
from kgdist.tables import FROZEN, Tables
from kgdist.training import inheritance
from kgdist.training.initialisation import random_entities, random_relations

# Settings that decide which tables there are, or what their numbers mean.
_SHAPING = (
    "name",
    "dim",
    "distance",
    "reciprocal",
    "max_components",
    "weights",
    "variances",
    "slices",
    "similarity",
    "scales",
)


def require_same_model(old: Run, config: Config) -> None:
    """Refuse to start from a run whose tables mean something else, or that has no result."""
    pairs = {key: (getattr(old.config.model, key), getattr(config.model, key)) for key in _SHAPING}
    if old.config.model.name != config.model.name:
        pairs = {"name": pairs["name"]}  # the other differences are mostly that model's defaults
    if differences := [f"model.{key} is {was} there and {now} here" for key, (was, now) in pairs.items() if was != now]:
        raise KgdistError(f"Cannot start from {old.folder}: {'; '.join(differences)}.")
    old.chosen()


class WarmStart:
    """Holds one old and one new partition in memory at a time."""

    def __init__(self, model: Model, dataset: Dataset, say: Callable[[str], None]) -> None:
        self._dataset, self._say, self._config, self._parameters = dataset, say, model.whole_config, Parameters(model)
        self._old = Run(str(self._config.warm.run))
        self._source = open_result(self._old, ProcessGroup())
        self._ids, self._report = {}, {}  # the new id of each old one, and the counts, by vocabulary
        totals = {"entities": (ENTITIES, dataset.partitions.entities), "relations": (RELATIONS, dataset.relations)}
        for kind, (name, total) in totals.items():
            ids, untrained = translate(self._old.folder, dataset.folder, name), self._old.untrained(name)
            ids[untrained] = NONE  # nothing was learned about those, and they must not be frozen
            kept, self._ids[name] = int(np.count_nonzero(ids != NONE)), ids
            self._report[kind] = {"kept": kept, "new": total - kept, "dropped": len(ids) - len(untrained) - kept}
        self._refuse_losses()

    def _refuse_losses(self) -> None:
        if not self._report["entities"]["kept"]:
            raise KgdistError(f"{self._old.folder} has no entity of this graph, so there is nothing to start from.")
        for kind, counts in self._report.items():
            if counts["dropped"] > counts["kept"] and not self._config.warm.allow_drop:
                raise KgdistError(
                    f"The new data lacks {counts['dropped']:,} of the {counts['dropped'] + counts['kept']:,} {kind} of "
                    f"{self._old.folder}, which the new run would drop. Train on the old and the new triples "
                    "together, or add --set warm.allow_drop=true."
                )

    def write(self, run: Run, lease: Lease) -> Checkpoint:
        """Give the run a checkpoint to begin with."""
        for kind, counts in self._report.items():
            self._say(f"{kind.title()}: " + ", ".join(f"{count:,} {what}" for what, count in counts.items()))
        has_all = inheritance.write(self._old, run, self._dataset, self._ids)
        run.folder.publish_manifest(WARM_START, WARM_START_FORMAT, self._report | {"has_all_triples": has_all})
        with open_saver(run, lease, ProcessGroup(), serial=-1) as saver:  # the first trained checkpoint is number 1
            saver.save(checkpoint.WARM_START, self._files(), history=[])
        return Checkpoint(run.checkpoints / checkpoint.WARM_START)

    def _files(self) -> Iterator[tuple[str, Tables]]:
        yield checkpoint.RELATIONS, self._relations()
        partitions = self._dataset.partitions
        with scratch_folder(self._config.memory.spill_dir) as scratch:
            with writing(str(scratch)):
                pieces = self._assign(Path(scratch.root))
            for partition in range(partitions.count):
                tables = random_entities(self._parameters, self._config, self._dataset, partition)
                with Path(scratch.path(str(partition))).open("ab+") as file:
                    file.seek(0)
                    for _ in range(pieces[partition]):
                        rows, arrays = pickle.load(file)  # several times as quick as np.load, for so many small pieces
                        for name, array in arrays.items():
                            tables[name].numpy()[rows] = array
                yield checkpoint.entity_file(partition), tables

    def _assign(self, folder: Path) -> np.ndarray:
        """Append each old partition's rows to the files of their new partitions. Returns each file's pieces."""
        old_starts, starts = self._old.partitions.starts, self._dataset.partitions.starts
        pieces = np.zeros(len(starts) - 1, dtype=np.int64)
        for old_partition in range(self._old.partitions.count):
            tables = self._inherited(self._source.entities(self._parameters.entities, old_partition))
            ids = self._ids[ENTITIES][slice(*old_starts[old_partition : old_partition + 2])]
            for partition, rows in groups(starts.searchsorted(ids, side="right") - 1):
                if partition != NONE:
                    pieces[partition] += 1
                    with (folder / str(partition)).open("ab") as file:
                        arrays = {name: table.numpy()[rows] for name, table in tables.items()}
                        pickle.dump((ids[rows] - starts[partition], arrays), file)
        return pieces

    def _relations(self) -> Tables:
        schema, ids = self._parameters.relations, self._ids[RELATIONS]
        tables, old = (
            random_relations(self._parameters, self._config, self._dataset),
            self._inherited(self._source.relations(schema)),
        )
        kept = np.flatnonzero(ids != NONE)
        for direction in range(1 + self._config.model.reciprocal):
            rows, old_rows = ids[kept] + direction * self._dataset.relations, kept + direction * len(ids)
            for name, table in tables.items():
                if schema.is_shared(name):
                    table[:] = old[name]
                else:
                    table[rows] = old[name][old_rows]
        return tables

    def _inherited(self, tables: Tables) -> Tables:
        """The optimiser's state comes along, or its first steps would undo what was learned."""
        return tables | ({FROZEN: torch.ones_like(tables[FROZEN])} if FROZEN in tables else {})
