"""`kgdist export`: a run's parameters as Parquet, by label, with the formula that scores them."""

import inspect
import logging
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgdist.data import vocabulary
from kgdist.data.dataset import ENTITIES, RELATIONS, read_table
from kgdist.distributed.process_group import ProcessGroup
from kgdist.errors import KgdistError
from kgdist.isolation import torch_defaults
from kgdist.kernels.spec import Formula, Tables
from kgdist.models.registry import ModelChoice
from kgdist.runs.run import Run
from kgdist.scoring.trained_model import TrainedModel
from kgdist.storage import Folder, Location
from kgdist.storage.folder import manifest_bytes
from kgdist.storage.outputs import OutputFolder

FORMAT = 1
MANIFEST = "model.json"
FLOATS_PER_GROUP = 1 << 22
NOTES = {
    "vectors": "Vectors are rows, and matrices multiply them from the right. M_r is `matrix`. "
    "A higher score is more plausible.",
    "distance": "|x| is the sum of |x_k| for l1, the Euclidean length for l2, and its square for squared_l2.",
    "complex": "A complex vector holds its real parts, and then its imaginary ones.",
    "components": "`components` has all of a relation's vectors, and `weight` is 0 for an unused one. "
    "`vector` is the heaviest.",
    "untrained": "An entity of `degree` 0, or a relation of 0 `triples`, was not in train. Unless a warm start "
    "brought its vector, that is random.",
    "reciprocal": "Heads are ranked by score(t, r', h), where r' has the columns `reciprocal_*`. "
    "A triple's score is the mean of the two directions.",
}


logger = logging.getLogger(__name__)


@torch_defaults()
def export(run: Location, *, out: Location, model: ModelChoice | None = None) -> dict[str, Any]:
    """Write entities.parquet, relations.parquet and model.json into the folder `out`, and return what the last says."""
    opened, output = Run(run, model), OutputFolder(out, "export", last=MANIFEST, recognise=_export_without_receipt)
    trained = TrainedModel(opened, ProcessGroup(), "cpu")
    for warning in trained.warnings:
        logger.warning(warning)
    has = {"complex": trained.model.is_complex, "reciprocal": opened.config.model.reciprocal}
    description = {
        "model": trained.model.name,
        "epoch": trained.epoch["epoch"],
        "entities": opened.partitions.entities,
        "relations": opened.relations,
        "formula": inspect.getdoc(trained.model),
        "notes": [note for topic, note in NOTES.items() if has.get(topic, True)],
        "settings": opened.config.model.model_dump(),
    }
    with output.replacing():
        _write(output, ENTITIES, _entity_rows(opened, trained))
        _write(output, RELATIONS, _relation_rows(opened, trained))
        output.write(MANIFEST, manifest_bytes(FORMAT, description))
    return {"out": str(output.folder), **description}


def _export_without_receipt(folder: Folder) -> list[str]:
    """The files of an export by 0.2.0 or 0.3.0, if the manifest has exactly its keys and the tables their sizes."""
    try:
        manifest = folder.read_manifest(MANIFEST, FORMAT)
        is_export = manifest.keys() == {
            "format",
            "model",
            "epoch",
            "entities",
            "relations",
            "formula",
            "notes",
            "settings",
        }
        for name in (ENTITIES, RELATIONS):
            with folder.parquet(name) as file:
                is_export &= file.metadata.num_rows == manifest.get(name.removesuffix(".parquet"))
    except KgdistError:
        return []
    return [ENTITIES, RELATIONS, MANIFEST] if is_export else []


def _entity_rows(run: Run, trained: TrainedModel) -> Iterator[pa.Table]:
    batches = (batch for _, batch in vocabulary.scan(run.folder, ENTITIES, "label", "name", "type", "degree"))
    waiting = pa.Table.from_batches([next(batches)])
    for _, tables in trained.shards.held():
        count = len(tables["vector"])
        while len(waiting) < count:
            waiting = pa.concat_tables([waiting, pa.Table.from_batches([next(batches)])])
        yield from _with_parameters(waiting[:count], _arrays(tables))
        waiting = waiting[count:]


def _relation_rows(run: Run, trained: TrainedModel) -> Iterator[pa.Table]:
    arrays, declared, columns = _arrays(trained.relations), trained.relation_schema.declared, {}
    rows, formula = len(arrays["weight"]), trained.model.ranking_formula
    if "vector" not in declared:  # readers may count on the column
        arrays["vector"] = arrays[formula.table] if isinstance(formula, Formula) else np.zeros((rows, 0), np.float32)
    elif declared["vector"].components:
        arrays["components"] = arrays["vector"]
        arrays["vector"] = arrays["components"][np.arange(rows), arrays["weight"].argmax(axis=1)]
    for name, array in arrays.items():
        if trained.relation_schema.is_shared(name):
            columns[name] = np.broadcast_to(array, (run.relations, *array.shape[1:]))
        else:
            columns |= dict(zip((name, f"reciprocal_{name}"), np.split(array, rows // run.relations), strict=False))
    return _with_parameters(read_table(run.folder, RELATIONS, "label", "triples"), columns)


def _arrays(tables: Tables) -> dict[str, np.ndarray]:
    return {name: table.numpy() for name, table in tables.items()}


def _with_parameters(labels: pa.Table, arrays: dict[str, np.ndarray]) -> Iterator[pa.Table]:
    size = max(1, FLOATS_PER_GROUP // sum(array[0].size for array in arrays.values()))
    for first in range(0, len(labels), size):
        own = labels[first : first + size]
        columns = {
            name: _nested(arrays[name][first : first + size])
            for name in sorted(arrays, key=lambda n: (n != "vector", n))
        }
        yield pa.table(dict(zip(own.column_names, own.columns, strict=True)) | columns)


def _nested(array: np.ndarray) -> pa.Array:
    """A list, or a list of lists, for each row."""
    values = pa.array(np.ascontiguousarray(array).ravel())
    for depth in range(array.ndim - 1, 0, -1):
        offsets = np.arange(np.prod(array.shape[:depth]) + 1, dtype=np.int32) * array.shape[depth]
        values = pa.ListArray.from_arrays(offsets, values)
    return values


def _write(output: OutputFolder, name: str, tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    with (
        output.create(name) as file,
        pq.ParquetWriter(
            file, first.schema, use_dictionary=["type"], compression="none", write_statistics=False
        ) as writer,
    ):
        for table in chain([first], tables):
            writer.write(table)
