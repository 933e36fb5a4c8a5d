"""`kgdist import`: from labelled triples to a dataset."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kgdist.data import dataset
from kgdist.data.partitions import MAX_PARTITIONS
from kgdist.errors import KgdistError
from kgdist.importing.benchmarks import fetch_benchmark
from kgdist.importing.encoding import Encoding
from kgdist.importing.entities import read_entities
from kgdist.importing.files import Files, group_by_split, is_location, list_files, unpacked
from kgdist.importing.options import Columns, ReadOptions
from kgdist.importing.plausibility import lookalikes, require_graph
from kgdist.importing.sources import Source, source_name
from kgdist.importing.staging import Staging, open_staging
from kgdist.storage import Location
from kgdist.storage.folder import manifest_bytes
from kgdist.storage.outputs import OutputFolder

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
    columns: Columns = None,
    header: bool | None = None,
    truth: str | None = None,
    types: Columns = None,
    ignore: Columns = None,
    format: str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    partitions: int | None = None,
) -> dict[str, Any]:
    """Make a dataset in the folder `out`, and return its counts and what was found in it.

    A source is a file, folder or glob at any fsspec URL, an Arrow table, a pandas or Polars frame, a NumPy array
    or a list of rows.
    If `train` is a folder of files named as splits, such as `split` writes, it gives valid and test too.
    `benchmark` names a standard graph to download in place of the three sources.
    `names` is a source with the entities' labels and readable names, and `entities` one with types too.
    `weight` is a column of train, by name or position, that multiplies each triple's loss.
    `columns` names the head, relation and tail columns, or gives their positions from 1. Two make an edge list.
    `header` says whether text files have one; by default their first row tells.
    `truth` is a column that marks rows as true or false. `types` are two columns with the types of the head and the
    tail, for ids that are unique only within a type. `ignore` lists columns that mean none of these things.
    `format`, `separator` and `encoding` say what a file's name and first lines do not.
    The result's `read` says how the input was understood.
    """
    sources = {split: s for split, s in zip(dataset.SPLITS, (train, valid, test), strict=True) if s is not None}
    if bool(sources) == bool(benchmark) or (sources and train is None):
        raise KgdistError("Give either --train, with --valid and --test if you have them, or a benchmark's name.")
    if benchmark:
        sources, header = fetch_benchmark(benchmark), False
    options = ReadOptions.parse(columns, header, weight, truth, types, ignore, format, separator, encoding)
    output = OutputFolder(out, "import", last=dataset.MANIFEST)
    if partitions is not None and not 1 <= partitions <= MAX_PARTITIONS:
        raise KgdistError(f"--partitions must be between 1 and {MAX_PARTITIONS}, and is {partitions}.")
    sources = {split: list_files(source) if is_location(source) else source for split, source in sources.items()}
    # Listed now, so that a missing file does not wait for train to be read.
    names, entities = (list_files(source) if is_location(source) else source for source in (names, entities))
    existing = dataset.Dataset(out) if output.folder.has(dataset.MANIFEST) else None
    if existing is None:
        output.check()

    with open_staging() as staging:
        with ExitStack() as archives:
            for split, source in _by_split(sources, archives).items():
                own = options if split == "train" else replace(options, weight=None, is_held_out=True)
                staging.add_source(split, source, own)
        if not (train_rows := staging.count("raw_train")):
            raise KgdistError(
                f"{source_name(train, 'Train')} holds no {'true ' * bool(staging.skipped['false rows'])}triples."
            )
        require_graph(staging)
        read, encoded = staging.how_read(), Encoding(staging, partitions)
        if types and entities is None:
            encoded.add_staged_types()
        for described, has_types in ((names, False), (entities, True)):
            if described is not None:
                origin = source_name(described, "The table of entities")
                encoded.add_names(origin, read_entities(described, has_types, options))
        read["lookalikes"] = {table: lookalikes(staging, table) for table in ("entities", "relations")}
        summary = _summarise(staging, encoded, train_rows)
        if existing is None:
            with output.replacing(keep_receipt=False):  # runs may need a dataset, so none is ever replaced
                _write(encoded, output, summary)
        elif existing.fingerprint != summary["fingerprint"]:
            raise KgdistError(f"{output.folder} holds another dataset, which runs may need. Give --out a new folder.")
    return summary | {"read": read}


def _by_split(given: dict[str, Source], archives: ExitStack) -> dict[str, Source]:
    """Each split's source. A folder, glob or archive of splits under --train gives them all, and is never one split."""
    sources = dict(given)
    for split in (split for split, source in given.items() if isinstance(source, Files)):
        sources[split] = archives.enter_context(unpacked(given[split]))
        if groups := group_by_split(files := sources[split]):
            if "train" not in groups or split != "train" or len(groups.keys() & given.keys()) > 1:
                raise KgdistError(
                    f"--{split} {files.name} holds files of several splits: {', '.join(groups)}. "
                    "Give it as --train alone, or name each split's own files."
                )
            sources |= groups
    return {split: sources[split] for split in dataset.SPLITS if split in sources}


def _summarise(staging: Staging, encoding: Encoding, train_rows: int) -> dict[str, Any]:
    findings = {split: encoding.findings(split) for split in dataset.SPLITS[1:]}
    triples = {"train": staging.count("train")} | {split: found.pop("triples") for split, found in findings.items()}
    return {
        "entities": encoding.partitions.entities,
        "relations": encoding.relations,
        "triples": triples,
        "partitions": encoding.partitions.count,
        "unseen_entities": staging.count("entities WHERE degree = 0"),
        "unseen_relations": staging.count("relations WHERE id NOT IN (SELECT DISTINCT relation FROM train)"),
        "named_entities": staging.count("names WHERE name NOT NULL"),
        "types": encoding.types(),
        "untyped_entities": encoding.partitions.entities - staging.count("names WHERE type NOT NULL"),
        "weighted": encoding.is_weighted(),
        "skipped": dict(staging.skipped),
        "findings": {"train": {"repeats": train_rows - triples["train"]}, **findings},
        "fingerprint": encoding.fingerprint(),
    }


def _write(encoding: Encoding, output: OutputFolder, summary: dict[str, Any]) -> None:
    mean_bucket = summary["triples"]["train"] // summary["partitions"] ** 2
    row_group_size = min(max(mean_bucket, SMALLEST_ROW_GROUP), LARGEST_ROW_GROUP)

    def write(name: str, content: pa.Table | pa.RecordBatchReader, rows: int | None = None) -> None:
        options = {"compression": "zstd", "write_page_checksum": True, "use_dictionary": ["relation"]}
        with output.create(name) as file, pq.ParquetWriter(file, content.schema, **options) as writer:
            for piece in [content] if isinstance(content, pa.Table) else content:
                writer.write(piece, rows)

    write(dataset.ENTITIES, encoding.entity_table())
    write(dataset.RELATIONS, encoding.relation_table())
    write(dataset.BUCKETS, encoding.bucket_table())
    for partition in range(summary["partitions"]):
        write(dataset.train_file(partition), encoding.train_table(partition, summary["weighted"]), row_group_size)
    for split in dataset.SPLITS[1:]:
        write(f"{split}.parquet", encoding.held_out_table(split))
    output.write(dataset.MANIFEST, manifest_bytes(dataset.FORMAT, summary | {"row_group_size": row_group_size}))
