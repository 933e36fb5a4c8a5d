"""Between labels and ids, in vocabularies that need not fit in memory."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgdist.arrays import NONE
from kgdist.storage import Folder

BATCH_ROWS = 1 << 16
LABELS_AT_ONCE = 1 << 21


def scan(folder: Folder, name: str, *columns: str, rows: int = BATCH_ROWS) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Batches of those columns that the file has, each with the id of its first row."""
    first = 0
    with folder.parquet(name, pre_buffer=False, buffer_size=1 << 22) as file:
        for batch in file.iter_batches(rows, columns=[c for c in columns if c in file.schema_arrow.names]):
            yield first, batch
            first += len(batch)


def find_ids(folder: Folder, name: str, labels: pa.Array) -> np.ndarray:
    """[n] the id of each label, or NONE."""
    encoded = labels.cast(pa.large_string()).dictionary_encode()
    ids = np.full(len(encoded.dictionary), NONE, dtype=np.int32)
    for first, batch in scan(folder, name, "label", rows=max(BATCH_ROWS, len(ids))):
        places = pc.index_in(batch["label"], value_set=encoded.dictionary).fill_null(NONE).to_numpy()
        found = np.flatnonzero(places != NONE)
        ids[places[found]] = first + found
    return ids[encoded.indices.to_numpy()]


def translate(source: Folder, target: Folder, name: str) -> np.ndarray:
    """For each id of the source's vocabulary, the id that its label has in the target's, or NONE."""
    batches = scan(source, name, "label", rows=LABELS_AT_ONCE)
    return np.concatenate([find_ids(target, name, batch["label"]) for _, batch in batches])


def describe(folder: Folder, name: str, ids: np.ndarray, *columns: str) -> pa.Table:
    """Those columns for each of the ids, in their order."""
    distinct, position = np.unique(ids, return_inverse=True)
    parts = [
        batch.take(distinct[slice(*distinct.searchsorted([first, first + len(batch)]))] - first)
        for first, batch in scan(folder, name, *columns)
    ]
    return pa.Table.from_batches(parts).take(position.ravel())


def read_types(folder: Folder, name: str, types: list[str]) -> np.ndarray:
    """int32 [entities] each one's place in `types`. Entities with no type have len(types)."""
    choices = pa.array(types, pa.large_string())
    batches = scan(folder, name, "type")
    return np.concatenate([pc.index_in(b["type"], value_set=choices).fill_null(len(types)) for _, b in batches])


def absent_from_train(folder: Folder, name: str) -> np.ndarray:
    """The ascending ids of the entities or relations that only valid or test has."""
    batches = scan(folder, name, "degree", "triples")  # entities have the one, and relations the other
    return np.concatenate([first + np.flatnonzero(batch.column(0).to_numpy() == 0) for first, batch in batches])
