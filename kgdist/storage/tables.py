"""Writes tables for people and their programs."""

from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv


def write_csv(table: pa.Table, file: IO[bytes]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    columns = [
        pc.replace_substring_regex(column, r"^(\s*[=+\-@]|[\t\r])", r"'\1") if column.type == pa.string() else column
        for column in table.columns
    ]
    pa.csv.write_csv(pa.table(columns, names=table.column_names), file)
