"""Gives staged labels their ids, and derives a dataset's tables from them."""

import hashlib
from collections.abc import Iterable
from itertools import pairwise, product

import numpy as np
import pyarrow as pa

from kgdist.data.dataset import SPLITS
from kgdist.data.partitions import Partitions, default_partition_count
from kgdist.errors import KgdistError
from kgdist.importing.staging import BATCH_ROWS, Staging

MAX_ENTITIES = 2**31 - 1
MAX_TYPES = 4096
TRIPLES_AT_ONCE = 1 << 20


class Encoding:
    """It uses up the staged triples. An entity has a passing code at first, since its id depends on its degree."""

    def __init__(self, staging: Staging, partitions: int | None) -> None:
        self._db = staging
        self._find_labels()
        self.relations, count = staging.count("relations"), staging.count("labels")
        if count > MAX_ENTITIES:
            raise KgdistError(f"The graph has {count:,} entities, and the limit is {MAX_ENTITIES:,}.")
        self.partitions = Partitions(count, min(count, partitions or default_partition_count(count)))
        for split in SPLITS:
            staging.execute(f"ALTER TABLE raw_{split} RENAME TO {split}")
            self._look_up(split, head=("labels", "label", "code"), relation=("relations", "label", "id"))
            self._look_up(split, tail=("labels", "label", "code"))
        staging.execute("""
            CREATE OR REPLACE TABLE train AS
                SELECT head, relation, tail, max(weight) AS weight FROM train GROUP BY ALL
        """)
        self._assign()
        for split, end in product(SPLITS, ("head", "tail")):
            self._look_up(split, **{end: ("entities", "code", "id")})
        staging.execute("""
            CREATE OR REPLACE TABLE train AS FROM train ORDER BY partition_of(head);
            CREATE TABLE names (label TEXT, name TEXT, type TEXT)
        """)

    def _find_labels(self) -> None:
        self._db.execute("""
            CREATE TABLE relations AS
                SELECT label, row_number() OVER (ORDER BY label) - 1 AS id
                FROM (SELECT DISTINCT relation AS label FROM raw);
            CREATE TABLE labels AS
                SELECT label, row_number() OVER () - 1 AS code
                FROM (SELECT head AS label FROM raw UNION SELECT tail FROM raw);
            DROP VIEW raw
        """)

    def _look_up(self, split: str, **columns: tuple[str, str, str]) -> None:
        """Replace each column by way of a (table, key, value)."""
        values = ", ".join(f"{table}.{value}::INT AS {column}" for column, (table, _, value) in columns.items())
        joins = " ".join(f"JOIN {table} ON {table}.{key} = s.{column}" for column, (table, key, _) in columns.items())
        self._db.execute(f"CREATE OR REPLACE TABLE {split} AS SELECT s.* REPLACE ({values}) FROM {split} s {joins}")

    def _assign(self) -> None:
        """Assign the entities to the partitions round-robin, by falling degree."""
        count = self.partitions.count
        size, larger = divmod(self.partitions.entities, count)
        self._db.execute(f"""
            CREATE MACRO partition_of(id) AS greatest(id // {size + 1}, (id - {larger}) // {size})::INT;
            CREATE TABLE degrees AS
                SELECT code, count(*) AS degree
                FROM (SELECT head AS code FROM train UNION ALL SELECT tail FROM train) GROUP BY code;
            CREATE OR REPLACE TABLE labels AS
                SELECT label, code::INT AS code, coalesce(degree, 0) AS degree
                FROM labels LEFT JOIN degrees USING (code);
            DROP TABLE degrees;
            CREATE TABLE entities AS
                SELECT label, code, degree, (place % {count})::INT AS part,
                       (part * {size} + least(part, {larger}) + place // {count})::INT AS id
                FROM (SELECT *, row_number() OVER (ORDER BY degree DESC, md5_number(label), label) - 1 AS place
                      FROM labels);
            DROP TABLE labels
        """)

    def add_names(self, origin: str, batches: Iterable[pa.Table]) -> None:
        """Take in tables of label, name and type."""
        before = self._db.count("names")
        for batch in batches:
            self._db.insert("names", batch)
        if self._db.count("names SEMI JOIN entities USING (label)") == before:
            raise KgdistError(f"{origin} names no entity of the graph. It needs labels first, and then names.")
        for column in ("name", "type"):
            doubles = (
                f"SELECT label FROM names WHERE {column} <> '' GROUP BY label HAVING min({column}) <> max({column})"
            )
            if twice := self._db.value(f"SELECT min(label) FROM ({doubles})"):
                raise KgdistError(f"{origin} gives {twice!r} two different {column}s.")
        self._db.execute("""
            CREATE OR REPLACE TABLE names AS FROM names SEMI JOIN entities USING (label);
            CREATE OR REPLACE TABLE names AS
                SELECT label, nullif(max(name), '') AS name, nullif(max(type), '') AS type FROM names GROUP BY label
        """)

    def add_staged_types(self) -> None:
        """Take the types from the columns beside the triples."""
        self._db.execute(
            "INSERT INTO names SELECT DISTINCT label, NULL, type FROM typed SEMI JOIN entities USING (label)"
        )

    def types(self) -> list[str]:
        """The distinct entity types, sorted."""
        found = self._db.table(f"SELECT DISTINCT type FROM names WHERE type NOT NULL ORDER BY 1 LIMIT {MAX_TYPES + 1}")
        if len(found) > MAX_TYPES:
            raise KgdistError(f"The entities have over {MAX_TYPES:,} types. If that column is no type, use --names.")
        return found["type"].to_pylist()

    def is_weighted(self) -> bool:
        """Whether the training triples have weights."""
        return self._db.value("SELECT count(weight) > 0 FROM train")

    def fingerprint(self) -> str:
        """A hash of the labels, their ids and all triples, whatever the order of the rows."""
        # md5 and arithmetic, because DuckDB's own hash may change between its versions.
        triple = "((head::BIGINT * 1000003 + relation) % 4294967291 * 1000000007 + tail) % 4294967279"
        mixed = f"sum(({triple})::HUGEINT * ({triple}))"
        sums = [f"SELECT bit_xor(md5_number(id || ' ' || label)) FROM {name}" for name in ("entities", "relations")]
        sums += [f"SELECT {mixed} FROM train", "SELECT max(part) FROM entities"]
        sums += ["SELECT bit_xor(md5_number(id || ' ' || name)) FROM entities JOIN names USING (label)"]
        sums += [f"SELECT {mixed} FROM {split} WHERE {side} truth" for split in SPLITS[1:] for side in ("", "NOT")]
        if self.types():
            sums += ["SELECT bit_xor(md5_number(id || ' ' || type)) FROM entities JOIN names USING (label)"]
        if self.is_weighted():
            sums += ["SELECT bit_xor(md5_number(concat_ws(' ', head, relation, tail, weight))) FROM train"]
        return hashlib.sha256(repr([self._db.value(query) for query in sums]).encode()).hexdigest()

    def findings(self, split: str) -> dict[str, int]:
        """What may surprise in valid or test."""
        facts = f"(SELECT head, relation, tail FROM {split} WHERE truth)"
        unseen = "(SELECT id FROM entities WHERE degree = 0)"
        found = {
            "triples": self._db.count(facts),
            "false_rows": self._db.count(f"{split} WHERE NOT truth"),
            "repeats": self._db.count(facts) - self._db.count(f"(SELECT DISTINCT * FROM {facts})"),
            "with_unseen_entity": self._db.count(f"{facts} WHERE head IN {unseen} OR tail IN {unseen}"),
            "with_unseen_relation": self._db.count(
                f"{facts} WHERE relation NOT IN (SELECT DISTINCT relation FROM train)"
            ),
            "also_in_train": self._db.count(f"{facts} SEMI JOIN train USING (head, relation, tail)"),
        }
        if split == "test":
            found["also_in_valid"] = self._db.count(
                f"{facts} SEMI JOIN (FROM valid WHERE truth) USING (head, relation, tail)"
            )
        return found

    def entity_table(self) -> pa.RecordBatchReader:
        """The content of entities.parquet."""
        self._db.execute("CREATE TABLE described AS FROM entities LEFT JOIN names USING (label)")
        return self._db.sql("SELECT label, name, type, degree FROM described ORDER BY id").to_arrow_reader(BATCH_ROWS)

    def relation_table(self) -> pa.Table:
        """Counted for a few partitions at a time, among the triples that leave them and those that arrive."""
        self._db.execute("CREATE TABLE by_tail AS SELECT head, relation, tail FROM train ORDER BY partition_of(tail)")
        rows = {
            "triples": "leaving",
            "heads": "(SELECT DISTINCT relation, head FROM leaving)",
            "tails": "(SELECT DISTINCT relation, tail FROM arriving)",
            "mirrored": """leaving a SEMI JOIN (SELECT tail AS head, relation, head AS tail FROM arriving)
                           USING (head, relation, tail) WHERE head <> tail""",
            "loops": "leaving WHERE head = tail",
        }
        counts = {name: np.zeros(self.relations, dtype=np.int64) for name in rows}
        for first, stop in self._id_ranges():
            for name, source in rows.items():
                found = self._db.table(f"""
                    WITH leaving AS (FROM train WHERE head >= {first} AND head < {stop}),
                         arriving AS (FROM by_tail WHERE tail >= {first} AND tail < {stop})
                    SELECT relation, count(*) AS count FROM {source} GROUP BY relation
                """)
                counts[name][found["relation"].to_numpy()] += found["count"].to_numpy()
        self._db.execute("DROP TABLE by_tail")
        return pa.table({"label": self._db.table("SELECT label FROM relations ORDER BY id")["label"]} | counts)

    def _id_ranges(self) -> Iterable[tuple[int, int]]:
        """Runs of partitions with about TRIPLES_AT_ONCE triples, or single ones."""
        step = max(1, self.partitions.count * TRIPLES_AT_ONCE // self._db.count("train"))
        return pairwise([*self.partitions.starts[:-1:step].tolist(), self.partitions.entities])

    def bucket_table(self) -> pa.Table:
        """The content of buckets.parquet."""
        return self._db.table("""
            SELECT partition_of(head) AS head, partition_of(tail) AS tail, count(*) AS triples
            FROM train GROUP BY 1, 2 ORDER BY 1, 2
        """)

    def train_table(self, partition: int, is_weighted: bool) -> pa.Table:
        """The content of one partition's file of training triples."""
        return self._db.table(
            f"""SELECT head, relation, tail {", weight" * is_weighted} FROM train WHERE head >= ? AND head < ?
                ORDER BY partition_of(tail), head, relation, tail""",
            *self.partitions.starts[partition : partition + 2].tolist(),
        )

    def held_out_table(self, split: str) -> pa.Table:
        """The content of valid.parquet or test.parquet."""
        return self._db.table(f"SELECT head, relation, tail, truth FROM {split} ORDER BY ALL")
