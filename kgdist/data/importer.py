"""`kgdist import`: from labelled triples to a dataset."""

import os
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kgdist.data import dataset
from kgdist.data.benchmarks import fetch_benchmark
from kgdist.data.columns import ReadOptions, parse_columns
from kgdist.data.encoding import Encoding
from kgdist.data.entities import read_entities
from kgdist.data.partitions import MAX_PARTITIONS
from kgdist.data.sources import Source, list_files, source_name
from kgdist.data.staging import Staging, open_staging
from kgdist.errors import KgdistError, occupied
from kgdist.storage import Folder, Location, writing

SMALLEST_ROW_GROUP, LARGEST_ROW_GROUP = 1 << 12, 1 << 18


def import_triples(
    train: Source = None,
    *,
    out: Location,
    valid: Source = None,
    test: Source = None,
    benchmark: str | None = None,
    names: Source = None,
    entities: Source = None,
    weight: str | None = None,
    columns: str | Sequence[str | int] | None = None,
    header: bool | None = None,
    partitions: int | None = None,
) -> dict[str, Any]:
    """Make a dataset in the folder `out`, and return its counts and what was found in it.

    A source is a file, folder or glob at any fsspec URL, an Arrow table, or a pandas or Polars frame.
    `benchmark` names a standard graph to download in place of the three sources.
    `names` is a source with the entities' labels and readable names, and `entities` one with types too.
    `weight` is a column of train, by name or position, that multiplies each triple's loss.
    `columns` names the head, relation and tail columns, or gives their positions from 1.
    `header` says whether text files have one; by default their first row tells.
    """
    sources = {split: s for split, s in zip(dataset.SPLITS, (train, valid, test), strict=True) if s is not None}
    if bool(sources) == bool(benchmark) or (sources and train is None):
        raise KgdistError("Give either --train, with --valid and --test if you have them, or a benchmark's name.")
    if benchmark:
        sources, header = fetch_benchmark(benchmark), False
    chosen, folder = parse_columns(columns), Folder(out)
    if partitions is not None and not 1 <= partitions <= MAX_PARTITIONS:
        raise KgdistError(f"--partitions must be between 1 and {MAX_PARTITIONS}, and is {partitions}.")
    for source in (*sources.values(), names, entities):
        if isinstance(source, str | os.PathLike):
            list_files(source)  # so that a missing test file does not wait for train to be read
    if (held := folder.names()) and not {dataset.MANIFEST, dataset.INCOMPLETE} & set(held):
        raise occupied(folder)

    with open_staging() as staging:
        for split, source in sources.items():
            is_train = split == "train"
            staging.add_source(
                split, source, ReadOptions(chosen, header, not is_train, weight=weight if is_train else None)
            )
        if not (train_rows := staging.count("raw_train")):
            raise KgdistError(f"{source_name(train, 'Train')} holds no triples.")
        staging.refuse_hidden_headers()
        encoding = Encoding(staging, partitions)
        for described, has_types in ((names, False), (entities, True)):
            if described is not None:
                encoding.add_names(source_name(described, "The table of entities"), read_entities(described, has_types))
        summary = _summarise(staging, encoding, train_rows)
        if not folder.has(dataset.MANIFEST):
            with writing(str(folder)):
                _write(encoding, folder, summary)
        elif dataset.Dataset(out).fingerprint != summary["fingerprint"]:
            raise KgdistError(f"{folder} holds another dataset, which runs may need. Give --out a new folder.")
    return summary


def _summarise(staging: Staging, encoding: Encoding, train_rows: int) -> dict[str, Any]:
    findings = {split: encoding.findings(split) for split in dataset.SPLITS[1:]}
    triples = {"train": staging.count("train")} | {split: found.pop("triples") for split, found in findings.items()}
    return {
        "entities": encoding.partitions.entities,
        "relations": encoding.relations,
        "triples": triples,
        "partitions": encoding.partitions.count,
        "unseen_entities": staging.count("entities WHERE degree = 0"),
        "named_entities": staging.count("names WHERE name NOT NULL"),
        "types": encoding.types(),
        "untyped_entities": encoding.partitions.entities - staging.count("names WHERE type NOT NULL"),
        "weighted": encoding.is_weighted(),
        "skipped": dict(staging.skipped),
        "findings": {"train": {"repeats": train_rows - triples["train"]}, **findings},
        "fingerprint": encoding.fingerprint(),
    }


def _write(encoding: Encoding, folder: Folder, summary: dict[str, Any]) -> None:
    """The manifest goes last, so a dataset that has one is whole."""
    mean_bucket = summary["triples"]["train"] // summary["partitions"] ** 2
    row_group_size = min(max(mean_bucket, SMALLEST_ROW_GROUP), LARGEST_ROW_GROUP)

    def write(name: str, content: pa.Table | pa.RecordBatchReader, rows: int | None = None) -> None:
        options = {"compression": "zstd", "write_page_checksum": True, "use_dictionary": ["relation"]}
        with folder.create(name) as file, pq.ParquetWriter(file, content.schema, **options) as writer:
            for piece in [content] if isinstance(content, pa.Table) else content:
                writer.write(piece, rows)

    folder.write(dataset.INCOMPLETE, b"An import is writing this folder, or did not finish.\n")
    folder.remove("train")
    write(dataset.ENTITIES, encoding.entity_table())
    write(dataset.RELATIONS, encoding.relation_table())
    write(dataset.BUCKETS, encoding.bucket_table())
    for partition in range(summary["partitions"]):
        write(dataset.train_file(partition), encoding.train_table(partition, summary["weighted"]), row_group_size)
    for split in dataset.SPLITS[1:]:
        write(f"{split}.parquet", encoding.held_out_table(split))
    folder.publish_manifest(dataset.MANIFEST, dataset.FORMAT, summary | {"row_group_size": row_group_size})
    folder.remove(dataset.INCOMPLETE)
