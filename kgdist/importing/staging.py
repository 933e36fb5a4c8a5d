"""Labelled triples as they were read, in DuckDB, which spills to disk what memory cannot hold.

Users' text reaches DuckDB only as Arrow data and as bound parameters. A statement should hold one large join,
sort or grouping: DuckDB spills any one of them, but may run out of memory with several.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from kgdist import machine
from kgdist.data.dataset import COLUMNS, SPLITS
from kgdist.errors import KgdistError
from kgdist.importing.options import ReadOptions
from kgdist.importing.roles import assign_roles
from kgdist.importing.rows import Part
from kgdist.importing.sources import Source, open_source
from kgdist.importing.triples import read_triples

MOST_MB, FEWEST_MB, MB_PER_THREAD = 2000, 100, 250
RESERVED_MB = 400  # for Python, Arrow and the batches on their way
BATCH_ROWS = 1 << 16


class Reading(NamedTuple):
    """How one file or table was read."""

    split: str
    origin: str
    format: str
    columns: dict[str, str]  # by role
    guessed: frozenset[str]  # see `Roles`
    is_chosen: bool  # by --columns
    first_triple: tuple[str, ...]  # if that might have been a header
    guessed_header: tuple[str, ...]  # the names of the three roles, if they might have been a triple


def memory_mb() -> int:
    """DuckDB's limit: KGDIST_IMPORT_MB, or what suits the host or container. DuckDB overshoots it by some 25%."""
    if not (given := os.environ.get("KGDIST_IMPORT_MB")):
        return min(MOST_MB, max(FEWEST_MB, (machine.memory_bytes() // 10**6 - RESERVED_MB) * 6 // 10))
    if not (given.isdecimal() and FEWEST_MB <= int(given[:10]) < 10**9):
        raise KgdistError(f"KGDIST_IMPORT_MB must be a whole number of {FEWEST_MB} or more, and is {given!r}.")
    return int(given)


@contextmanager
def open_staging() -> Iterator[Staging]:
    """An empty database, which goes away afterwards."""
    config: dict[str, Any] = {
        "memory_limit": f"{memory_mb()}MB",
        "threads": max(1, min(machine.cores(), memory_mb() // MB_PER_THREAD)),
        "preserve_insertion_order": True,  # without it, DuckDB may hand over a sorted result out of order
        "autoinstall_known_extensions": False,
    }
    with tempfile.TemporaryDirectory(prefix="kgdist-import-") as folder:
        try:
            with duckdb.connect(config=config | {"temp_directory": folder}) as connection:
                try:
                    yield Staging(connection)
                except RuntimeError as error:
                    if str(error) != "Query interrupted":
                        raise
                    raise error.__cause__ or KeyboardInterrupt from None  # that is DuckDB's word for Ctrl-C
                finally:
                    connection.interrupt()  # or closing would wait for a query that nobody wants
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise KgdistError(
                f"The import ran out of room in {folder} or in memory: {str(error).splitlines()[0]} "
                "TMPDIR moves the folder, and KGDIST_IMPORT_MB sets the memory."
            ) from error


class Staging:
    """A DuckDB database with the tables raw_train, raw_valid and raw_test, and the view `raw` of them all."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._db = connection
        self.skipped = Counter[str]()
        self.readings: list[Reading] = []
        self._db.execute("SET enable_progress_bar = false")
        for split in SPLITS:
            self._db.execute(
                f"CREATE TABLE raw_{split} (head TEXT, relation TEXT, tail TEXT, truth BOOL, weight FLOAT)"
            )
        self._db.execute("CREATE TABLE typed (label TEXT, type TEXT)")  # as columns beside the triples say
        self._db.execute("CREATE VIEW raw AS FROM raw_train UNION ALL FROM raw_valid UNION ALL FROM raw_test")

    def add_source(self, split: str, source: Source, options: ReadOptions) -> None:
        """Read, check and append a source's triples to a split's table."""
        with open_source(split, source, options) as parts:
            for part in parts:
                self._add(split, part, options)
                self.skipped.update(part.skipped)

    def _add(self, split: str, part: Part, options: ReadOptions) -> None:
        roles, first = assign_roles(part, options), tuple[str, ...]()
        is_unsure = part.is_text and options.header is None and not options.by_name
        for batch in read_triples(part, roles, options):
            if is_unsure and not part.is_header and not first and len(batch):
                first = tuple(batch[name][0].as_py() for name in COLUMNS)
            for end in (end for end in ("head", "tail") if f"{end} type" in batch.column_names):
                self.insert("typed", batch.group_by([end, f"{end} type"]).aggregate([]).drop_null())
            if split == "train" and (false := pc.sum(pc.invert(batch["truth"])).as_py()):
                self.skipped["false rows"] += false
                batch = batch.filter(batch["truth"])
            self.insert(f"raw_{split}", batch.select([*COLUMNS, "truth", "weight"]))
        columns = roles.described(part)
        header = tuple(columns.get(role, "") for role in COLUMNS) if is_unsure and part.is_header else ()
        self.readings.append(
            Reading(split, part.origin, part.format, columns, roles.guessed, bool(options.columns), first, header)
        )

    def how_read(self) -> dict[str, Any]:
        """For a user to check: each way in which some files were read, and a few triples."""
        ways = Counter((r.format, tuple(sorted(r.columns.items()))) for r in self.readings)
        return {
            "sources": [{"format": name, "columns": dict(columns), "parts": n} for (name, columns), n in ways.items()],
            "examples": self.table("SELECT head, relation, tail FROM raw_train ORDER BY ALL LIMIT 3").to_pylist(),
        }

    def count(self, table: str) -> int:
        """The number of rows in what may follow FROM."""
        return self.value(f"SELECT count(*) FROM {table}")

    def insert(self, table: str, rows: pa.Table) -> None:
        """Append rows to a table."""
        self._db.from_arrow(rows).insert_into(table)

    def sql(self, query: str) -> duckdb.DuckDBPyRelation:
        """A query whose result can be streamed."""
        return self._db.sql(query)

    def execute(self, query: str, *parameters: object) -> None:
        """Run statements that have no result."""
        self._db.execute(query, parameters or None)

    def table(self, query: str, *parameters: object) -> pa.Table:
        """A query's whole result."""
        return self._db.sql(query, params=parameters).to_arrow_table()

    def value(self, query: str, *parameters: object) -> Any:
        """A query's one value."""
        return self._db.execute(query, parameters).fetchall()[0][0]
