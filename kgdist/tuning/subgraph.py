"""The graph that trials are trained on: no test split, and only part of a large graph."""

import numpy as np
import pyarrow as pa

from kgdist.data.dataset import HEAD, RELATION, RELATIONS, TAIL, Dataset, read_table
from kgdist.importing.importer import import_triples

MOST_TRIPLES = 1_000_000


def write_subgraph(dataset: Dataset, out: str) -> Dataset:
    """Import train and valid among a random share of the entities, which their ids then label."""
    share = min(1, (MOST_TRIPLES / dataset.triples["train"]) ** 0.5)
    is_kept = np.random.default_rng(0).random(dataset.partitions.entities) < share
    relations = read_table(dataset.folder, RELATIONS, "label")["label"]

    def table(split: str) -> pa.Table:
        triples = np.concatenate([t[is_kept[t[:, HEAD]] & is_kept[t[:, TAIL]]] for t in dataset.facts(split)])
        return pa.table(
            {"head": triples[:, HEAD], "relation": relations.take(triples[:, RELATION]), "tail": triples[:, TAIL]}
        )

    kept = np.flatnonzero(is_kept)
    entities = pa.table({"id": kept, "type": dataset.entity_types[kept]}) if dataset.types else None
    import_triples(table("train"), valid=table("valid"), entities=entities, out=out)
    return Dataset(out)
