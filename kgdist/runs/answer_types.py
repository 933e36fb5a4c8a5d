"""The entity types that each relation joins. A model trained with `negatives.by_type` cannot tell them itself."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgdist.data.dataset import HEAD, RELATION, TAIL, Dataset, Triples, read_table
from kgdist.storage import Folder

FILE = "answer-types.parquet"
_COLUMNS = ("relation", "is_head", "type")


def find(facts: Iterable[Triples], entity_types: np.ndarray, relations: int, types: int) -> np.ndarray:
    """bool [relations, 2, types + 1] whether the relation has a tail (0) or a head (1) of that type."""
    seen = np.zeros((relations, 2, types + 1), dtype=bool)
    for triples in facts:
        for is_head, end in enumerate((TAIL, HEAD)):
            seen[triples[:, RELATION], is_head, entity_types[triples[:, end]]] = True
    return seen


def write(run: Folder, dataset: Dataset) -> None:
    """Store in a run what `find` gives for its dataset."""
    seen = find(dataset.facts("train"), dataset.entity_types, dataset.relations, len(dataset.types))
    pq.write_table(pa.table(list(seen.nonzero()), names=_COLUMNS), content := pa.BufferOutputStream())
    run.publish(FILE, content.getvalue().to_pybytes())


def read(run: Folder, relations: int, types: int) -> np.ndarray:
    """What `write` has stored."""
    table, seen = read_table(run, FILE), np.zeros((relations, 2, types + 1), dtype=bool)
    seen[tuple(table[name].to_numpy() for name in _COLUMNS)] = True
    return seen
