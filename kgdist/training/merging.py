"""A dataset with more training triples."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kgdist.data import dataset as layout
from kgdist.data.dataset import COLUMNS, ENTITIES, RELATIONS, Dataset, read_table
from kgdist.importing.entities import read_entities
from kgdist.importing.importer import import_triples
from kgdist.importing.options import ReadOptions
from kgdist.importing.sources import Source
from kgdist.storage import scratch_folder


def import_with(old: Dataset, new: pa.Table, entities: Source, out: str) -> dict[str, Any]:
    """Import all that a dataset has, by label, with some triples more and their entities' names and types."""
    known = read_table(old.folder, ENTITIES)
    labels = known["label"].combine_chunks(), read_table(old.folder, RELATIONS, "label")["label"].combine_chunks()

    def labelled(table: pa.Table) -> pa.Table:
        for place, name in enumerate(COLUMNS):
            table = table.set_column(place, name, labels[name == "relation"].take(table[name]))
        return table

    described = known.select([name for name in ("label", "name", "type") if name in known.column_names])
    if entities is not None:  # what the dataset says of an entity stays
        more = pa.concat_tables(read_entities(entities, True, ReadOptions()))
        more = more.filter(pc.invert(pc.is_in(more["label"], known["label"].filter(_is_described(known)))))
        described = pa.concat_tables([described, more], promote_options="permissive")
    described = described.filter(_is_described(described)).rename_columns({"label": "id"})
    with scratch_folder() as scratch:
        weighted = new.append_column("weight", pa.array(np.ones(len(new), np.float32))) if old.is_weighted else new
        with scratch.create("parts/new.parquet") as file:
            pq.write_table(weighted, file)
        for partition in range(old.partitions.count):
            with scratch.create(f"parts/{partition}.parquet") as file:
                pq.write_table(labelled(read_table(old.folder, layout.train_file(partition))), file)
        held_out = {split: labelled(read_table(old.folder, f"{split}.parquet")) for split in ("valid", "test")}
        return import_triples(
            scratch.path("parts"),
            valid=held_out["valid"],
            test=held_out["test"],
            entities=described if len(described) else None,
            weight="weight" if old.is_weighted else None,
            columns=COLUMNS,
            header=False,
            partitions=old.partitions.count,
            out=out,
        )


def _is_described(entities: pa.Table) -> np.ndarray:
    columns = [entities[name].is_valid().to_numpy() for name in ("name", "type") if name in entities.column_names]
    return np.any([np.zeros(len(entities), bool), *columns], axis=0)
