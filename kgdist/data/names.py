"""Reads a table of entities' readable names."""

from collections.abc import Iterator

import pyarrow as pa

from kgdist.data.columns import ReadOptions, find_column
from kgdist.data.rows import as_text
from kgdist.data.sources import Source, open_source
from kgdist.errors import KgdistError


def read_names(source: Source) -> Iterator[pa.Table]:
    """Tables of label and name: the column headed `name`, or else the second, and the first of the others.

    A text file's header comes along as a row, and names no entity.
    """
    for part in open_source("names", source, ReadOptions(header=False, fewest_columns=2)):
        if len(part.first_row) < 2:
            raise KgdistError(f"{part.origin} needs a column of labels and a column of names.")
        name = find_column("name", part.first_row, len(part.first_row))
        positions = [int(name == 0), 1 if name < 0 else name]
        for columns, place in part.read(positions):
            yield pa.table([as_text(column, place) for column in columns], names=["label", "name"])
