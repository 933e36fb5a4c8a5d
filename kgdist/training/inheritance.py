"""Records what a warm start has learned from older runs alone, so that leaks into valid and test can be told."""

from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgdist.arrays import NONE, groups
from kgdist.data import vocabulary
from kgdist.data.dataset import COLUMNS, ENTITIES, HEAD, RELATIONS, Dataset, relabel
from kgdist.kernels.cpu.membership import is_among
from kgdist.runs.run import INHERITED, INHERITED_TRIPLES, Run
from kgdist.storage import scratch_folder, writing


def write(old: Run, new: Run, dataset: Dataset, ids: dict[str, np.ndarray]) -> bool:
    """Store the labels and triples that the old run was trained on and `dataset`'s train lacks, in the new ids.

    `ids` has the new id of each old one, by vocabulary. Returns whether all those triples could be found.
    """
    for name, kept in ids.items():
        with new.folder.create(f"{INHERITED}/{name}") as file:
            pq.write_table(pa.table({"id": np.intersect1d(kept, vocabulary.absent_from_train(new.folder, name))}), file)

    source = dataset if dataset.fingerprint == old.fingerprint else old.dataset_if_there()
    schema = pa.schema([(column, pa.int32()) for column in COLUMNS])
    with scratch_folder(new.config.memory.spill_dir) as scratch, writing(scratch.url):
        # Sorted by the head's new partition, they can be compared with train one file at a time.
        for original in chain(source.facts("train") if source else (), old.inherited_triples()):
            triples = relabel(original, ids[ENTITIES], ids[RELATIONS])
            triples = triples[(triples != NONE).all(axis=1)]
            for partition, rows in groups(dataset.partitions.starts.searchsorted(triples[:, HEAD], side="right") - 1):
                with Path(scratch.path(str(partition))).open("ab") as spill:
                    spill.write(triples[rows].tobytes())
        with new.folder.create(INHERITED_TRIPLES) as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
            for partition, train in enumerate(dataset.facts("train")):
                triples = np.frombuffer(scratch.read_if_there(str(partition)) or b"", np.int32).reshape(-1, 3).copy()
                writer.write(pa.table(list(triples[~is_among(triples, [train])].T), schema=schema))
    return source is not None and old.knows_its_inheritance()
