"""`kgdist split`: a seeded split into train, valid and test, out of core."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgdist.data.dataset import SPLITS
from kgdist.errors import KgdistError, unknown
from kgdist.importing.cover import small_cover
from kgdist.importing.files import require_outside
from kgdist.importing.options import Columns, ReadOptions
from kgdist.importing.plausibility import require_graph
from kgdist.importing.sources import Source, source_name
from kgdist.importing.staging import BATCH_ROWS, Staging, open_staging
from kgdist.storage import Location
from kgdist.storage.outputs import OutputFolder

MOST_TWINS = 32  # relations of one pair that are tried as twins, or the work would be quadratic in them
TWIN_SHARE = 0.8  # of a relation's pairs that another must have, to count as its repeat or its inverse


def split(
    source: Source,
    *,
    out: Location,
    valid: float = 0.05,
    test: float = 0.05,
    relations: Sequence[str] = (),
    seed: int = 0,
    columns: Columns = None,
    header: bool | None = None,
    weight: str | None = None,
    truth: str | None = None,
    types: Columns = None,
    ignore: Columns = None,
    format: str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Write train.parquet, valid.parquet and test.parquet into the folder `out`, and report what leaks.

    `valid` and `test` are shares below 1, or else numbers of triples. With `relations`, only triples of those are
    held out, and the shares are of them. Every entity and relation keeps a triple in train. The result does not
    depend on the order of the rows. The other arguments are those of `import_triples`.
    """
    sizes, output = {"valid": valid, "test": test}, OutputFolder(out, "split", last="train.parquet")
    for name, size in sizes.items():
        if not (0 <= size < 1 or (size >= 1 and float(size).is_integer())):
            raise KgdistError(f"--{name} must be a share below 1 or a whole number, and is {size}.")
    options = ReadOptions.parse(columns, header, weight, truth, types, ignore, format, separator, encoding)
    require_outside(output.folder, source)
    output.check()
    with open_staging() as staging:
        staging.add_source("train", source, options)
        if not (rows := staging.count("raw_train")):
            raise KgdistError(f"{source_name(source, 'The table')} holds no triples.")
        require_graph(staging)
        read = staging.how_read()
        _assign(staging, sizes, [relations] if isinstance(relations, str) else list(relations), seed)
        report = {
            "out": str(output.folder),
            "triples": {name: staging.count(f"assigned WHERE split = {number}") for number, name in enumerate(SPLITS)},
            "repeats_dropped": rows - staging.count("assigned"),
            "read": read,
            "skipped": dict(staging.skipped),
            **_leakage(staging),
        }
        with output.replacing():
            for name in SPLITS:
                _write(staging, name, bool(weight) and name == "train", output)
    return report


def _write(staging: Staging, split: str, has_weights: bool, output: OutputFolder) -> None:
    batches = staging.sql(f"""
        SELECT head, relation, tail {", weight" * has_weights} FROM assigned WHERE split = {SPLITS.index(split)}
        ORDER BY sort_key, head, relation, tail
    """).to_arrow_reader(BATCH_ROWS)
    with (
        output.create(f"{split}.parquet") as file,
        pq.ParquetWriter(file, batches.schema, compression="zstd") as writer,
    ):
        for batch in batches:
            writer.write(batch)


def _assign(staging: Staging, sizes: dict[str, float], relations: list[str], seed: int) -> None:
    """Each triple gets a seeded hash as its sort key. The highest of each entity and relation stays in train, and the
    lowest of the others are held out. Triples that may not be held out rank above all others."""
    known = [label for (label,) in staging.sql("SELECT DISTINCT relation FROM raw_train ORDER BY 1").fetchall()]
    for relation in set(relations) - set(known):
        raise unknown("relation", relation, known)
    staging.execute(
        """CREATE TABLE keyed AS
           SELECT head, relation, tail, max(weight) AS weight,
                  len($1::TEXT[]) = 0 OR list_contains($1, relation) AS is_eligible,
                  (md5_number(concat_ws(' ', $2, md5(head), md5(relation), md5(tail))) >> 66)::BIGINT
                  + (NOT is_eligible)::BIGINT * (1::BIGINT << 62) AS sort_key
           FROM raw_train GROUP BY head, relation, tail""",
        relations,
        str(seed),
    )
    staging.execute("""
        DROP VIEW raw;
        DROP TABLE raw_train;
        CREATE TABLE spare AS
            FROM (SELECT sort_key FROM keyed WHERE is_eligible) ANTI JOIN (
            SELECT max(sort_key) AS sort_key
            FROM (SELECT unnest([head, tail]) AS entity, sort_key FROM keyed) GROUP BY entity
            UNION ALL SELECT max(sort_key) FROM keyed GROUP BY relation
        ) USING (sort_key)
    """)
    eligible, spare = staging.count("keyed WHERE is_eligible"), staging.count("spare")
    valid, test = (round(size * eligible) if size < 1 else int(size) for size in sizes.values())
    if valid + test > spare and (spare := _spare_more(staging)) < valid + test:
        raise KgdistError(
            f"{valid + test:,} triples are to be held out, but only {spare:,} of {eligible:,} were found that can be "
            "while every entity and relation keeps one in train. Lower --valid and --test."
        )
    staging.execute(f"""
        CREATE TABLE assigned AS SELECT keyed.*, coalesce(split, 0) AS split FROM keyed LEFT JOIN (
            SELECT sort_key, if(row_number() OVER (ORDER BY sort_key) <= {test}, 2, 1) AS split
            FROM (SELECT DISTINCT sort_key FROM spare ORDER BY sort_key LIMIT {valid + test})
        ) USING (sort_key);
        DROP TABLE keyed
    """)


def _spare_more(staging: Staging) -> int:
    """Choose the table `spare` with more care, in memory, and return its size."""
    table = staging.table("""
        WITH codes AS (SELECT label, row_number() OVER (ORDER BY label) AS code
                       FROM (SELECT head AS label FROM keyed UNION SELECT tail FROM keyed))
        SELECT h.code AS head, dense_rank() OVER (ORDER BY relation) AS relation, t.code AS tail, is_eligible, sort_key
        FROM keyed JOIN codes h ON h.label = head JOIN codes t ON t.label = tail ORDER BY sort_key
    """)
    *columns, is_eligible, keys = (column.to_numpy() for column in table.columns)
    staging.execute("DELETE FROM spare")
    staging.insert("spare", pa.table({"sort_key": keys[~small_cover(np.stack(columns, axis=1), ~is_eligible)]}))
    return staging.count("spare")


def _leakage(staging: Staging) -> dict[str, Any]:
    """A held-out triple leaks if train has its pair in a relation that nearly always repeats or reverses its own."""
    staging.execute(f"""
        CREATE TABLE crowded AS SELECT head, tail, min(relation, {MOST_TWINS})[-1] AS last
            FROM assigned SEMI JOIN (SELECT head, tail FROM assigned GROUP BY ALL HAVING count(*) > {MOST_TWINS})
            USING (head, tail) GROUP BY ALL;
        CREATE VIEW tried AS SELECT head, relation, tail FROM assigned LEFT JOIN crowded USING (head, tail)
            WHERE split = 0 AND coalesce(relation <= last, true);
        CREATE VIEW matches AS
            SELECT a.*, b.relation AS twin, 'repeat' AS kind FROM assigned a JOIN tried b
                ON (a.head, a.tail) = (b.head, b.tail) AND a.relation <> b.relation
            UNION ALL SELECT a.*, b.relation, 'inverse' FROM assigned a JOIN tried b
                ON a.head = b.tail AND a.tail = b.head WHERE a.head <> a.tail;
        CREATE TABLE twins AS
            SELECT relation, twin, kind, pairs / triples AS share
            FROM (SELECT relation, twin, kind, count(*) AS pairs FROM matches GROUP BY ALL)
            JOIN (SELECT relation, count(*) AS triples FROM assigned GROUP BY ALL) USING (relation)
            JOIN (SELECT relation AS twin, avg((split = 0)::INT) AS kept FROM assigned GROUP BY ALL) USING (twin)
            WHERE pairs >= {TWIN_SHARE} * triples * kept;
        CREATE TABLE leaks AS
            SELECT DISTINCT split, kind, sort_key FROM matches SEMI JOIN twins USING (relation, twin, kind)
            WHERE split > 0
    """)
    return {
        "leakage": {
            name: {
                kind: staging.count(f"leaks WHERE split = {number} AND kind = '{kind}'")
                for kind in ("repeat", "inverse")
            }
            for number, name in enumerate(SPLITS[1:], 1)
        },
        "twins": staging.table("FROM twins ORDER BY relation, twin, kind").to_pylist(),
    }
