"""An imported dataset. `docs/formats.md` describes its files."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from kgdist.data.partitions import Partitions
from kgdist.data.vocabulary import read_types, scan
from kgdist.errors import KgdistError, unknown
from kgdist.storage import Folder, Location, outputs

FORMAT = 3
MANIFEST = "dataset.json"
ENTITIES = "entities.parquet"
RELATIONS = "relations.parquet"
BUCKETS = "buckets.parquet"
SPLITS = ("train", "valid", "test")
COLUMNS = ("head", "relation", "tail")
HEAD, RELATION, TAIL = range(3)

Triples = np.ndarray  # int32 [n, 3]


def train_file(partition: int) -> str:
    """The file of the training triples whose heads are in a partition."""
    return f"train/{partition:05d}.parquet"


def to_triples(table: pa.Table | pa.RecordBatch) -> Triples:
    """The columns head, relation and tail as one array."""
    return np.stack([table[column].to_numpy() for column in COLUMNS], axis=1)


def reverse(triples: Triples, relations: int) -> Triples:
    """(t, r', h), where r' is the row of the reciprocal of r."""
    return triples[:, ::-1] + np.array([0, relations, 0], dtype=np.int32)


def relabel(triples: Triples, entity_ids: np.ndarray, relation_ids: np.ndarray) -> Triples:
    """The triples in another vocabulary, given the new id of each old one."""
    return np.stack([entity_ids[triples[:, HEAD]], relation_ids[triples[:, RELATION]], entity_ids[triples[:, TAIL]]], 1)


def fan_outs(relations: pa.Table) -> np.ndarray:
    """[2, relations] tails per head and heads per tail in train; 1 for a relation that it lacks."""
    triples, heads, tails = (relations[name].to_numpy().clip(min=1) for name in ("triples", "heads", "tails"))
    return np.stack([triples / heads, triples / tails])


def read_table(folder: Folder, name: str, *columns: str) -> pa.Table:
    """A Parquet file's columns, by default all."""
    with folder.parquet(name) as file:
        return file.read(list(columns) or None, use_threads=False)


class Dataset:
    """A folder that `kgdist import` wrote: its counts, and its triples as ids."""

    def __init__(self, location: Location) -> None:
        self.folder = Folder(location)
        if not self.folder.has(MANIFEST):
            raise KgdistError(self._why_missing())
        manifest = self.folder.read_manifest(MANIFEST, FORMAT, "fingerprint", "triples", "row_group_size", "findings")
        self.fingerprint: str = manifest["fingerprint"]
        self.relations: int = manifest["relations"]
        self.triples: dict[str, int] = manifest["triples"]
        self.partitions = Partitions(manifest["entities"], manifest["partitions"])
        self.row_group_size: int = manifest["row_group_size"]
        self.is_weighted: bool = manifest.get("weighted", False)
        self.findings: dict[str, dict[str, int]] = manifest["findings"]  # the import's, for each split
        self.types: list[str] = manifest.get("types", [])

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Dataset, (self.folder.url,)

    def _why_missing(self) -> str:
        if self.folder.has(outputs.LOCKS):
            return f"The import into {self.folder} is under way, or did not finish. Run it again."
        if not self.folder.exists():
            return f"The dataset {self.folder} does not exist. `kgdist import` makes one."
        return f"{self.folder} is not a dataset: it has no {MANIFEST}. `kgdist import` makes one."

    @cached_property
    def bucket_sizes(self) -> np.ndarray:
        """[head partition, tail partition] training triples."""
        table = read_table(self.folder, BUCKETS)
        sizes = np.zeros((self.partitions.count,) * 2, dtype=np.int64)
        sizes[table["head"].to_numpy(), table["tail"].to_numpy()] = table["triples"].to_numpy()
        return sizes

    @cached_property
    def entity_types(self) -> np.ndarray:
        """int32 [entities] each one's place in `types`, or len(types) for none."""
        return read_types(self.folder, ENTITIES, self.types)

    def degrees(self) -> Iterator[tuple[int, np.ndarray]]:
        """The entities' degrees in train, in batches that each come with their first id."""
        return (
            (first, batch["degree"].to_numpy()) for first, batch in scan(self.folder, ENTITIES, "degree", rows=1 << 20)
        )

    @cached_property
    def _relation_table(self) -> pa.Table:
        return read_table(self.folder, RELATIONS)

    def relation_counts(self, column: str) -> np.ndarray:
        """[relations] a count over train: `triples`, distinct `heads` or `tails`, `mirrored` or `loops`."""
        return self._relation_table[column].to_numpy()

    def fan_outs(self) -> np.ndarray:
        """[2, relations] tails per head and heads per tail in train."""
        return fan_outs(self._relation_table)

    def facts(self, split: str) -> Iterator[Triples]:
        """The true triples of a split, a file at a time."""
        if split == "train":
            for partition in range(self.partitions.count):
                yield to_triples(read_table(self.folder, train_file(partition), *COLUMNS))
        else:
            table = read_table(self.folder, f"{split}.parquet")
            yield to_triples(table.filter(table["truth"]))

    def false_triples(self, split: str) -> Triples:
        """The triples of valid or test that are marked false."""
        table = read_table(self.folder, f"{split}.parquet")
        return to_triples(table)[~table["truth"].to_numpy()]

    def sample(self, split: str, limit: int | None, relations: Sequence[str] = ()) -> Triples:
        """The true triples of a split, or of some relations in it: all, or `limit` that are the same at every call."""
        if relations:
            labels = self._relation_table["label"].to_pylist()
            for label in sorted(set(relations) - set(labels)):
                raise unknown("relation", label, labels)
            ids = list(map(labels.index, relations))
            own = np.concatenate([triples[np.isin(triples[:, RELATION], ids)] for triples in self.facts(split)])
            if not len(own):
                raise KgdistError(f"The {split} split of {self.folder} has no triples of {', '.join(relations)}.")
            return own[np.sort(np.random.default_rng(0).permutation(len(own))[:limit])]
        total = self.triples[split]
        if limit is None or limit >= total:
            return np.concatenate(list(self.facts(split)))
        chosen = np.sort(np.random.default_rng(0).choice(total, limit, replace=False))
        first, parts = 0, []
        for triples in self.facts(split):
            parts.append(triples[chosen[slice(*chosen.searchsorted([first, first + len(triples)]))] - first])
            first += len(triples)
        return np.concatenate(parts)
