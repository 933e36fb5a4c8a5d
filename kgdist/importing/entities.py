"""Reads a table of entities' readable names and types."""

from collections.abc import Iterator

import pyarrow as pa

from kgdist.errors import KgdistError
from kgdist.importing.columns import ReadOptions, find_column
from kgdist.importing.rows import as_text
from kgdist.importing.sources import Source, open_source

TYPE_HEADERS = ("type", "kind", "category", "class")
LABEL_HEADERS = ("id", "label", "entity")


def read_entities(source: Source, has_types: bool) -> Iterator[pa.Table]:
    """Tables of label, name and type. A text file's header comes along as a row, and describes no entity."""
    with open_source("entities", source, ReadOptions(header=False, fewest_columns=2)) as parts:
        for part in parts:
            if len(part.first_row) < 2:
                raise KgdistError(f"{part.origin} needs a column of labels and a column of names or types.")
            roles = _find_roles(part.first_row, has_types)
            for columns, place in part.read(list(roles.values())):
                texts = {role: as_text(column, place) for role, column in zip(roles, columns, strict=True)}
                nothing = pa.nulls(len(columns[0]), pa.large_string())
                yield pa.table({role: texts.get(role, nothing) for role in ("label", "name", "type")})


def _find_roles(first_row: list[str], has_types: bool) -> dict[str, int]:
    """Columns go by their headers. Failing that, the labels come first, and then the names and the types."""

    def headed(*headers: str) -> int:
        return next((found for h in headers if (found := find_column(h, first_row, len(first_row))) >= 0), -1)

    found = {"name": headed("name")} | (
        {"type": headed(*TYPE_HEADERS), "label": headed(*LABEL_HEADERS)} if has_types else {}
    )
    roles = {role: place for role, place in found.items() if place >= 0}
    missing = ["label"] if roles.keys() & {"name", "type"} else ["label", "name", "type"][: 2 + has_types]
    others = (place for place in range(len(first_row)) if place not in roles.values())
    return roles | dict(zip((role for role in missing if role not in roles), others, strict=False))
