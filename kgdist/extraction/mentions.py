"""Reads a table of entity pairs and the sentences that mention them."""

from dataclasses import replace
from typing import NamedTuple

from kgdist.errors import KgdistError, unknown
from kgdist.importing.names import HEAD, RELATION, TAIL, find_column
from kgdist.importing.options import ReadOptions
from kgdist.importing.rows import Part, as_text
from kgdist.importing.sources import Source, open_source

NO_RELATION = "NA"
ROLES = {
    **dict(zip(("head", "relation", "tail"), (HEAD[:3], RELATION[:2], TAIL[:3]), strict=True)),
    "sentence": ("sentence", "text"),
    "head_name": ("head_name",),
    "tail_name": ("tail_name",),
}
REQUIRED = ("head", "tail", "sentence")


class Mention(NamedTuple):
    """A sentence about two entities, and the relation that it states if that is known."""

    head: str
    tail: str
    sentence: str
    relation: str | None = None
    head_name: str | None = None  # as the sentence spells it; by default, the label
    tail_name: str | None = None


def parse_roles(columns: str | None) -> dict[str, str]:
    """`head=1,sentence=text` as a dictionary."""
    roles = {}
    for assignment in columns.split(",") if columns else ():
        role, equals, column = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise KgdistError(f"--columns takes ROLE=COLUMN, such as head=1,tail=2,sentence=3, and got {columns!r}.")
        if role not in ROLES:
            raise unknown("role", role, ROLES)
        roles[role] = column
    return roles


def read_mentions(name: str, source: Source, roles: dict[str, str], header: bool | None) -> list[Mention]:
    """Columns are found by `roles`, or else by their usual names in a header."""
    options = ReadOptions(tuple(roles.values()), header, is_prose=True)
    if header is None and not all(roles.get(role, "").isdecimal() for role in REQUIRED):
        options = replace(options, header=True)
    mentions = []
    with open_source(name, source, options) as parts:
        for part in parts:
            positions = _find_roles(part, roles)
            for columns, place in part.read(list(positions.values())):
                for index, values in enumerate(
                    zip(*(as_text(column, place).to_pylist() for column in columns), strict=True)
                ):
                    row = {
                        role: value for role, value in zip(positions, values, strict=True) if value and value.strip()
                    }
                    if row and (empty := positions.keys() & {*REQUIRED, "relation"} - row.keys()):
                        raise KgdistError(f"{place(index)}: the {min(empty)} is empty.")
                    mentions += [Mention(**row)] if row else []
    if not mentions:
        raise KgdistError(f"The {name} source holds no sentences.")
    return mentions


def _find_roles(part: Part, roles: dict[str, str]) -> dict[str, int]:
    header, width, positions = part.first_row if part.is_header else (), len(part.first_row), {}
    for role, usual in ROLES.items():
        found = [find_column(column, header, width) for column in ([roles[role]] if role in roles else usual)]
        if (position := next((own for own in found if own is not None), None)) is not None:
            positions[role] = position
        elif role in REQUIRED or (role in roles and role != "relation"):
            raise KgdistError(
                f"{part.origin} has no column for the {role}. Its first row is "
                f"{', '.join(repr(value[:30]) for value in part.first_row)}. "
                f"Say which it is with --columns {role}=COLUMN."
            )
    if len(set(positions.values())) < len(positions):
        raise KgdistError(f"--columns gives one column of {part.origin} two roles.")
    return positions
