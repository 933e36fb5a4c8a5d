"""`kgdist add`: fits new entities to a run, and leaves all that it knows unchanged."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from kgdist.data.dataset import COLUMNS, ENTITIES, HEAD, RELATION, RELATIONS, TAIL, Dataset, Triples
from kgdist.data.vocabulary import find_ids, translate
from kgdist.distributed.process_group import ProcessGroup
from kgdist.errors import KgdistError
from kgdist.importing.options import Columns, ReadOptions
from kgdist.importing.plausibility import require_graph
from kgdist.importing.sources import Source, source_name
from kgdist.importing.staging import open_staging
from kgdist.isolation import torch_defaults
from kgdist.kernels.spec import NONE
from kgdist.models.base import Model
from kgdist.models.parameters import Parameters
from kgdist.models.registry import ModelChoice
from kgdist.rules.model import PathModel
from kgdist.runs import checkpoint
from kgdist.runs.checkpoint import Checkpoint
from kgdist.runs.history import epoch_name
from kgdist.runs.run import DATASET, Run
from kgdist.runs.saver import open_saver
from kgdist.scoring.known_graph import KnownGraph
from kgdist.scoring.trained_model import TrainedModel
from kgdist.storage import Folder, Location, lease
from kgdist.storage.folder import is_litter
from kgdist.tables import FROZEN, Tables
from kgdist.training.merging import import_with
from kgdist.training.new_entities import NEGATIVES, fit_new_rows
from kgdist.training.settings import resolve_model
from kgdist.training.warm_start import WarmStart


@torch_defaults()
def add(
    run: Location,
    triples: Source,
    *,
    out: Location,
    entities: Source = None,
    columns: Columns = None,
    header: bool | None = None,
    data: Location | None = None,
    model: ModelChoice | None = None,
) -> dict[str, Any]:
    """Write a new run that also knows some more triples, and has vectors for their new entities and relations.

    All old vectors stay as they are. `entities` gives the new ones names and types. The new run holds its own dataset,
    with the old and the new triples. `data` is the old run's dataset, if it has moved.
    Returns the numbers of `new_entities`, `new_relations` and `triples`, and the new entities that touch no old one.
    """
    old, folder = Run(run, model), Folder(out)
    before = old.dataset() if data is None else Dataset(data)
    if before.fingerprint != old.fingerprint:
        raise KgdistError(f"{before.folder} is not the dataset that {old.folder} was trained on.")
    if not all(map(is_litter, folder.names())):
        raise KgdistError(f"{folder} holds other files. Give --out a new or empty folder.")
    given = {"warm.run": old.folder.url, "warm.freeze": True, "epochs": 1} | ({"model.name": model} if model else {})
    built, new = resolve_model(given), _read(triples, ReadOptions.parse(columns, header))
    _require_contact(old, new, source_name(triples, "The triples"))
    with lease.hold(folder) as held:
        try:
            import_with(before, new, entities, (folder / DATASET).url)
            dataset = Dataset((folder / DATASET).url)
            warm = WarmStart(built, dataset, lambda _: None)
            start = warm.write(added := Run.start(folder, dataset, built), held)
            ids = np.stack(
                [
                    find_ids(folder, RELATIONS if c == "relation" else ENTITIES, new[c].combine_chunks())
                    for c in COLUMNS
                ],
                1,
            )
            counts = _fit_and_save(built, added, dataset, start, ids, held)
            _carry_paths(old, added)
        except BaseException:  # the folder was empty, and half a run would only be in the way
            for name in set(folder.names()) - {lease.LOCKS}:
                (folder.remove_tree if folder.fs.isdir(folder.path(name)) else folder.remove_file)(name)
            raise
    return {"run": str(folder), "triples": len(new), **counts}


def _read(source: Source, options: ReadOptions) -> pa.Table:
    with open_staging() as staging:
        staging.add_source("train", source, options)
        if not staging.count("raw_train"):
            raise KgdistError(f"{source_name(source, 'The table')} holds no triples.")
        require_graph(staging)
        return staging.table("SELECT DISTINCT head, relation, tail FROM raw_train ORDER BY ALL")


def _require_contact(run: Run, new: pa.Table, origin: str) -> None:
    ends = pa.concat_arrays([*new["head"].chunks, *new["tail"].chunks])
    if (find_ids(run.folder, ENTITIES, ends) == NONE).all():
        raise KgdistError(
            f"{origin} has no entity of {run.folder}, so nothing places the new ones. Give labels, not names."
        )


def _fit_and_save(
    model: Model, run: Run, dataset: Dataset, start: Checkpoint, triples: Triples, held: lease.Lease
) -> dict[str, int]:
    """Only the triples' own entities, and a sample of others as negatives, are in memory together."""
    began, world, parameters, rng = time.perf_counter(), ProcessGroup(), Parameters(model), np.random.default_rng(0)
    count, starts = run.partitions.entities, run.partitions.starts
    ids = np.union1d(triples[:, [HEAD, TAIL]], rng.choice(count, min(count, NEGATIVES), replace=False))
    own = list(map(slice, ids.searchsorted(starts[:-1]), ids.searchsorted(starts[1:])))
    parts = [
        {name: table[ids[rows] - starts[number]] for name, table in start.entities(parameters.entities, number).items()}
        for number, rows in enumerate(own)
    ]
    entities = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    relations, local = start.relations(parameters.relations), triples.copy()
    local[:, [HEAD, TAIL]] = ids.searchsorted(triples[:, [HEAD, TAIL]])
    is_new = entities[FROZEN].numpy() == 0
    types = dataset.entity_types[ids] if dataset.types else None
    loss, queries = fit_new_rows(model, dataset, entities, relations, local, types)

    def files() -> Iterator[tuple[str, Tables]]:
        yield checkpoint.RELATIONS, relations
        for number, rows in enumerate(own):
            tables = start.entities(parameters.entities, number)
            for name, table in tables.items():
                table[ids[rows] - starts[number]] = entities[name][rows]
            yield checkpoint.entity_file(number), tables

    history = [
        {"stage": model.name, "epoch": 1, "loss": loss, "seconds": time.perf_counter() - began, "queries": queries}
    ]
    with open_saver(run, held, world, start.serial) as saver:
        saver.save(epoch_name(history[0]), files(), history, epoch_name(history[0]))
        saver.record(history)
    ends = local[:, [HEAD, TAIL]]
    fresh, placed = np.unique(ends[is_new[ends]]), ends[~is_new[ends].all(axis=1)]
    return {
        "new_entities": len(fresh),
        "new_relations": int(np.count_nonzero(relations[FROZEN].numpy()[np.unique(triples[:, RELATION])] == 0)),
        "without_old_neighbours": len(np.setdiff1d(fresh, placed)),
    }


def _carry_paths(old: Run, new: Run) -> None:
    if paths := PathModel.load(old, TrainedModel(old, ProcessGroup(), "cpu"), warns=False):
        moved = paths.moved(translate(old.folder, new.folder, RELATIONS), new, KnownGraph(new, None))
        moved.save(TrainedModel(new, ProcessGroup(), "cpu"))
