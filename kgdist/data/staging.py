"""Labelled triples on their way into a dataset, in DuckDB, which spills to disk what memory cannot hold.

Users' text reaches DuckDB only as Arrow data and as bound parameters.
"""

import hashlib
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from kgdist.data.columns import ReadOptions, choose_columns
from kgdist.data.dataset import COLUMNS, SPLITS
from kgdist.data.partitions import Partitions
from kgdist.data.rows import check_rows
from kgdist.data.sources import Part, Source, open_source
from kgdist.errors import KgdistError

MEMORY_LIMIT = "2GB"
MAX_TYPES = 4096
BATCH_ROWS = 1 << 18


@contextmanager
def open_staging() -> Iterator["Staging"]:
    config: dict[str, Any] = {
        "memory_limit": MEMORY_LIMIT,
        "preserve_insertion_order": True,  # without it, DuckDB may hand over a sorted result out of order
        "autoinstall_known_extensions": False,
    }
    with tempfile.TemporaryDirectory(prefix="kgdist-import-") as folder:
        try:
            with duckdb.connect(config=config | {"temp_directory": folder}) as connection:
                yield Staging(connection)
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise KgdistError(f"The import ran out of room in {folder} (TMPDIR moves it): {error}") from error


class Staging:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._db = connection
        self.skipped = Counter[str]()
        self._suspects: list[tuple[str, str, list[str]]] = []  # split, origin, first row
        self._db.execute("SET enable_progress_bar = false")
        for split in SPLITS:
            self._db.execute(
                f"CREATE TABLE raw_{split} (head TEXT, relation TEXT, tail TEXT, truth BOOL, weight FLOAT)"
            )
        self._db.execute("CREATE TABLE names (label TEXT, name TEXT, type TEXT)")
        self._db.execute("CREATE VIEW raw AS FROM raw_train UNION ALL FROM raw_valid UNION ALL FROM raw_test")

    def add_source(self, split: str, source: Source, options: ReadOptions) -> None:
        for part in open_source(split, source, options):
            self._add(split, part, options)
            self.skipped.update(part.skipped)

    def _add(self, split: str, part: Part, options: ReadOptions) -> None:
        positions = choose_columns(part.origin, part.first_row, part.is_header, options)
        may_be_header = options.header is None and not part.is_header
        for batch in check_rows(part.read(positions), options):
            if may_be_header and len(batch):
                self._suspects.append((split, part.origin, [batch[name][0].as_py() for name in COLUMNS]))
                may_be_header = False
            self._db.from_arrow(batch).insert_into(f"raw_{split}")

    def add_names(self, origin: str, batches: Iterable[pa.Table]) -> None:
        before = self.count("names")
        for batch in batches:
            self._db.from_arrow(batch).insert_into("names")
        if self.count("names SEMI JOIN entities USING (label)") == before:
            raise KgdistError(f"{origin} names no entity of the graph. It needs labels first, and then names.")
        for column in ("name", "type"):
            doubles = (
                f"SELECT label FROM names WHERE {column} <> '' GROUP BY label HAVING min({column}) <> max({column})"
            )
            if twice := self._value(f"SELECT min(label) FROM ({doubles})"):
                raise KgdistError(f"{origin} gives {twice!r} two different {column}s.")
        self._db.execute("""
            CREATE OR REPLACE TABLE names AS
            SELECT label, nullif(max(name), '') AS name, nullif(max(type), '') AS type
            FROM names SEMI JOIN entities USING (label) GROUP BY label
        """)

    def types(self) -> list[str]:
        found = self._table(f"SELECT DISTINCT type FROM names WHERE type NOT NULL ORDER BY 1 LIMIT {MAX_TYPES + 1}")
        if len(found) > MAX_TYPES:
            raise KgdistError(f"The entities have over {MAX_TYPES:,} types. If that column is no type, use --names.")
        return found["type"].to_pylist()

    def is_weighted(self) -> bool:
        return self._value("SELECT count(weight) > 0 FROM train")

    def count(self, table: str) -> int:
        return self._value(f"SELECT count(*) FROM {table}")

    def refuse_hidden_headers(self) -> None:
        """A first row looks like a header if only other first rows have its values, while relations recur."""
        firsts = [row for _, _, row in self._suspects]
        rows = self.count("raw") - len(firsts)
        for row in dict.fromkeys(map(tuple, firsts)):
            uses = self._value("SELECT count(*) FROM raw WHERE relation = ?", row[1])
            if uses > sum(first[1] == row[1] for first in firsts):
                continue
            uses = self._value("SELECT count(*) FROM raw WHERE head IN ($1, $2) OR tail IN ($1, $2)", *row[::2])
            if uses > firsts.count(list(row)):
                continue
            if rows >= 2 * max(1, self._value("SELECT count(DISTINCT relation) FROM raw WHERE relation <> ?", row[1])):
                origin = self._suspects[firsts.index(list(row))][1]
                raise KgdistError(
                    f"The first row of {origin}, {', '.join(repr(value[:40]) for value in row)}, looks like a "
                    "header. Pass --header if it is one, and --no-header if it is a triple."
                )

    def find_vocabularies(self) -> tuple[int, int]:
        """Drop repeats from train, and return the numbers of entities and relations."""
        self._db.execute("""
            CREATE TABLE unique_train AS SELECT head, relation, tail, max(weight) AS weight FROM raw_train GROUP BY ALL;
            CREATE TABLE relations AS
                SELECT label, (row_number() OVER (ORDER BY label) - 1)::INT AS id
                FROM (SELECT DISTINCT relation AS label FROM raw);
            DROP VIEW raw;
            DROP TABLE raw_train;
            CREATE TABLE degrees AS
                SELECT label, sum(degree)::BIGINT AS degree FROM (
                    SELECT head AS label, 1 AS degree FROM unique_train
                    UNION ALL SELECT tail, 1 FROM unique_train
                    UNION ALL SELECT unnest([head, tail]), 0 FROM (FROM raw_valid UNION ALL FROM raw_test)
                ) GROUP BY label
        """)
        return self.count("degrees"), self.count("relations")

    def encode(self, partitions: Partitions) -> None:
        """Deal the entities to the partitions like cards, by falling degree, and replace labels with ids."""
        self._db.execute(
            """
            CREATE TABLE entities AS
                SELECT label, degree, (place % $count)::INT AS part,
                       (part * $size + least(part, $larger) + place // $count)::INT AS id
                FROM (SELECT *, row_number() OVER (ORDER BY degree DESC, md5_number(label), label) - 1 AS place
                      FROM degrees)
            """,
            dict(zip(("size", "larger"), divmod(partitions.entities, partitions.count), strict=True))
            | {"count": partitions.count},
        )
        ids = "h.id AS head, r.id AS relation, t.id AS tail"
        joins = """JOIN entities h ON h.label = s.head JOIN relations r ON r.label = s.relation
                   JOIN entities t ON t.label = s.tail"""
        self._db.execute(f"""
            DROP TABLE degrees;
            CREATE TABLE train AS
                SELECT {ids}, h.part AS head_part, t.part AS tail_part, weight
                FROM unique_train s {joins} ORDER BY h.part;
            DROP TABLE unique_train;
            CREATE TABLE valid AS SELECT {ids}, truth FROM raw_valid s {joins};
            CREATE TABLE test AS SELECT {ids}, truth FROM raw_test s {joins};
        """)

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
        return hashlib.sha256(repr([self._value(query) for query in sums]).encode()).hexdigest()

    def findings(self, split: str) -> dict[str, int]:
        """What may surprise in valid or test."""
        facts = f"(SELECT head, relation, tail FROM {split} WHERE truth)"
        unseen = "(SELECT id FROM entities WHERE degree = 0)"
        found = {
            "triples": self.count(facts),
            "false_rows": self.count(f"{split} WHERE NOT truth"),
            "repeats": self.count(facts) - self.count(f"(SELECT DISTINCT * FROM {facts})"),
            "with_unseen_entity": self.count(f"{facts} WHERE head IN {unseen} OR tail IN {unseen}"),
            "also_in_train": self.count(f"{facts} SEMI JOIN train USING (head, relation, tail)"),
        }
        if split == "test":
            found["also_in_valid"] = self.count(
                f"{facts} SEMI JOIN (FROM valid WHERE truth) USING (head, relation, tail)"
            )
        return found

    def entity_table(self) -> pa.RecordBatchReader:
        return self._db.sql(
            "SELECT label, name, type, degree FROM entities LEFT JOIN names USING (label) ORDER BY id"
        ).to_arrow_reader(BATCH_ROWS)

    def relation_table(self) -> pa.Table:
        def distinct(columns: str, name: str) -> str:
            return f"""LEFT JOIN (SELECT relation AS id, count(*) AS {name}
                FROM (SELECT DISTINCT relation, {columns} FROM train) GROUP BY relation) USING (id)"""

        return self._table(f"""
            SELECT label, coalesce(triples, 0) AS triples, coalesce(heads, 0) AS heads, coalesce(tails, 0) AS tails,
                   coalesce(2 * (triples - pairs), 0) AS mirrored, coalesce(loops, 0) AS loops
            FROM relations
            LEFT JOIN (SELECT relation AS id, count(*) AS triples, count(*) FILTER (head = tail) AS loops
                       FROM train GROUP BY relation) USING (id)
            {distinct("head", "heads")} {distinct("tail", "tails")}
            {distinct("least(head, tail), greatest(head, tail)", "pairs")}
            ORDER BY id
        """)

    def bucket_table(self) -> pa.Table:
        return self._table(
            "SELECT head_part AS head, tail_part AS tail, count(*) AS triples FROM train GROUP BY 1, 2 ORDER BY 1, 2"
        )

    def train_table(self, partition: int, is_weighted: bool) -> pa.Table:
        columns = "head, relation, tail" + ", weight" * is_weighted
        query = f"SELECT {columns} FROM train WHERE head_part = ? ORDER BY tail_part, head, relation, tail"
        return self._table(query, partition)

    def held_out_table(self, split: str) -> pa.Table:
        return self._table(f"FROM {split} ORDER BY ALL")

    def sql(self, query: str) -> duckdb.DuckDBPyRelation:
        return self._db.sql(query)

    def execute(self, query: str, *parameters: object) -> None:
        self._db.execute(query, parameters or None)

    def _table(self, query: str, *parameters: object) -> pa.Table:
        return self._db.sql(query, params=parameters).to_arrow_table()

    def _value(self, query: str, *parameters: object) -> Any:
        return self._db.execute(query, parameters).fetchall()[0][0]
