"""Reads a table of entities' readable names and types."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from kgdist.errors import KgdistError
from kgdist.importing import names
from kgdist.importing.options import ReadOptions
from kgdist.importing.rows import Part, as_text
from kgdist.importing.sources import Source, open_source
from kgdist.importing.triples import in_id_space, qualify

FEWEST_TO_JUDGE = 20  # rows


def read_entities(source: Source, has_types: bool, of_triples: ReadOptions) -> Iterator[pa.Table]:
    """Tables of label, name and type. The labels are qualified as the triples' are."""
    options = ReadOptions(header=False, encoding=of_triples.encoding, is_ragged=True)
    with open_source("entities", source, options) as parts:
        for part in parts:
            if part.width < 2:
                raise KgdistError(f"{part.origin} needs a column of labels and a column of names or types.")
            roles, is_named = _find_roles(part, has_types)
            for number, (columns, place) in enumerate(part.read(list(roles.values()))):
                texts = {role: as_text(column, place) for role, column in zip(roles, columns, strict=True)}
                if not number and not is_named:
                    _refuse_types_as_names(part, texts["name"])
                texts["label"] = in_id_space(part.first_row[roles["label"]], texts["label"])
                if of_triples.types and "type" in texts:
                    texts["label"] = qualify(texts["type"], texts["label"])
                nothing = pa.nulls(len(columns[0]), pa.large_string())
                table = pa.table({role: texts.get(role, nothing) for role in ("label", "name", "type")})
                yield table[int(part.is_text and is_named and not number) :]  # without the header


def _find_roles(part: Part, has_types: bool) -> tuple[dict[str, int], bool]:
    """Columns go by their headers, if those give a name or a type. Else the labels come first, and then those."""
    usual = {"name": names.ENTITY_NAME, "type": names.ENTITY_TYPE, "label": names.ENTITY}
    found = {role: names.find_named(own, part.first_row) for role, own in usual.items()}
    roles = {role: place for role, place in found.items() if place is not None}
    if len(roles) == 1 and part.width > 2 and not part.is_header and "name" not in roles and "label" not in roles:
        roles = {}  # a first row whose type is a word such as `class`
    is_named = bool(roles.keys() & ({"name", "type"} if has_types else {"name"}))
    missing = [role for role in (["label"] if is_named else ["label", "name", "type"]) if role not in roles]
    roles |= zip(missing, (place for place in range(part.width) if place not in roles.values()), strict=False)
    if "label" not in roles:  # the graph's labels are the names
        roles["label"] = roles["name"]
    if not has_types and "name" not in roles:
        raise KgdistError(f"{part.origin} has no column of names. Pass a table of types with --entities.")
    return {role: place for role, place in roles.items() if has_types or role != "type"}, is_named


def _refuse_types_as_names(part: Part, column: pa.Array) -> None:
    filled = column.filter(pc.not_equal(column, ""))
    if len(filled) >= FEWEST_TO_JUDGE and 4 * (count := len(filled.unique())) <= len(filled):
        raise KgdistError(
            f"The column of {part.origin} that was taken for names has only {count:,} values, such as "
            f"{filled[-1].as_py()[:40]!r}, so it may hold types. Head the columns with id, name and type."
        )
