"""Reads JSON lines. pyarrow would take an id such as 2020-01-01 for a time, and miss keys that come late."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import batched
from typing import IO, Any

import pyarrow as pa

from kgdist.errors import KgdistError
from kgdist.importing.rows import BATCH_ROWS, Rows

MOST_KEYS = 10_000
_decode = json.JSONDecoder(parse_int=str, parse_float=str).decode  # numbers stay as they are written


def find_keys(origin: str, file: IO[bytes]) -> list[str | int]:
    """Those of all the objects, in the order in which they first come. A list's are its positions."""
    keys: dict[str | int, None] = {}
    for _, record in _records(origin, file):
        if len(keys := keys if record.keys() <= keys.keys() else keys | dict.fromkeys(record)) > MOST_KEYS:
            raise KgdistError(f"{origin} has over {MOST_KEYS:,} keys. Each line should be one triple.")
    return list(keys)


def read_json_lines(origin: str, file: IO[bytes], keys: list[str | int]) -> Iterator[Rows]:
    """The values of some keys, as text."""
    for batch in batched(_records(origin, file), BATCH_ROWS, strict=False):
        columns = [_column([record.get(key) for _, record in batch]) for key in keys]
        yield Rows(columns, partial(_place, origin, [number for number, _ in batch]))


def _place(origin: str, lines: list[int], row: int) -> str:
    return f"{origin}, line {lines[row]}"


def _column(values: list[Any]) -> pa.Array:
    """A list of one value, as in KGX's categories, is that value. Other nested values are no labels."""
    values = [value[0] if isinstance(value, list) and len(value) == 1 else value for value in values]
    if any(isinstance(value, list | dict) for value in values):
        return pa.nulls(len(values), pa.list_(pa.string()))
    return pa.array(
        [json.dumps(value) if isinstance(value, bool | float) else value for value in values], pa.large_string()
    )


def _records(origin: str, file: IO[bytes]) -> Iterator[tuple[int, dict[Any, Any]]]:
    for number, line in enumerate(file, 1):
        if not line.strip():
            continue
        try:
            record = _decode(line.decode("utf-8-sig"))
        except ValueError:
            record = None
        if not isinstance(record, dict | list):
            raise KgdistError(
                f"{origin}, line {number}: this is no JSON object on one line. If the file is not JSON lines, "
                "import it with --format."
            )
        yield number, record if isinstance(record, dict) else dict(enumerate(record))
