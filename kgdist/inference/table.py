"""Answers as one table, with a row for each."""

import io
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kgdist.data.dataset import COLUMNS
from kgdist.errors import KgdistError
from kgdist.storage import Location
from kgdist.storage.outputs import split_file
from kgdist.storage.tables import write_csv

SCHEMA = pa.schema(
    dict.fromkeys(COLUMNS, pa.string())
    | {
        "rank": pa.int32(),
        "label": pa.string(),
        "name": pa.string(),
        "score": pa.float64(),
        "probability": pa.float64(),
    }
    | {"known": pa.bool_(), "error": pa.string()}
)


def to_table(questions: list[dict[str, Any]]) -> pa.Table:
    """For questions with their `answers`. One that has an `error` keeps a row."""
    rows = []
    for question in questions:
        rows += [question] * ("error" in question)
        for rank, answer in enumerate(question["answers"], 1):
            if "tail" in answer:  # one of a relation's new triples
                own = {"head": answer["head"], "label": answer["tail"], "name": answer.get("tail_name")}
            else:
                own = {"label": answer.get("entity", answer.get("relation")), "name": answer.get("name")}
            figures = {key: answer[key] for key in ("score", "probability")}
            rows.append(question | own | figures | {"rank": rank, "known": "known" in answer})
    return pa.Table.from_pylist(rows, SCHEMA)


class TableFile:
    """A new .csv or .parquet file."""

    def __init__(self, location: Location) -> None:
        self._folder, self._name = split_file(location, (".csv", ".parquet"))
        if self._folder.has(self._name) or self._folder.is_link(self._name):
            raise KgdistError(f"{self._folder}/{self._name} exists. Remove it, or give --out another name.")

    def write(self, table: pa.Table) -> None:
        """It appears whole."""
        (write_csv if self._name.lower().endswith(".csv") else pq.write_table)(table, file := io.BytesIO())
        self._folder.publish(self._name, file.getvalue())
