"""Reads triples to score, and questions to answer, as tables of labels."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgdist.data.dataset import COLUMNS
from kgdist.errors import KgdistError, require_text
from kgdist.importing import triples
from kgdist.importing.files import is_location
from kgdist.importing.names import ENTITY, ENTITY_NAME, find_named
from kgdist.importing.options import Columns, ReadOptions
from kgdist.importing.roles import USUAL, assign_roles
from kgdist.importing.rows import as_text
from kgdist.importing.sources import Source, open_source, source_name
from kgdist.storage import masked

ASKED = "?"


def read_triples(source: Source, columns: Columns, header: bool | None) -> pa.Table:
    """A fourth column of 1 and -1 is allowed, so that a test file can be scored as it is."""
    options, tables = replace(ReadOptions.parse(columns, header), is_held_out=True), []
    with open_source("triples", source, options) as parts:
        for part in parts:
            roles = replace(assign_roles(part, options), unused=[])  # every row is scored, true or not
            tables += [table.select(COLUMNS) for table in triples.read_triples(part, roles, options)]
    return _joined(tables, source, "triples")


def read_queries(source: Source, header: bool | None) -> pa.Table:
    """Null marks what is asked for. In the source that is `?`, an empty field, or a column that the header lacks."""
    options, tables = ReadOptions(header=header), []
    with open_source("queries", source, options) as parts:
        for part in parts:
            named = [find_named(usual, part.names) for usual in USUAL.values()]
            if named.count(None) == 1 and part.width == 2:
                positions = named
            elif part.width == 2:
                raise KgdistError(
                    f"{part.origin} has two columns. Head them with two of head, relation and tail, or put {ASKED} "
                    "where the answer belongs."
                )
            else:
                positions = list(map(assign_roles(part, options).positions.get, COLUMNS))
            for columns, place in part.read([position for position in positions if position is not None]):
                texts = (as_text(column, place) for column in columns)
                labels = [pa.nulls(len(columns[0]), pa.large_string()) if p is None else next(texts) for p in positions]
                labels = [pc.if_else(pc.is_in(text, pa.array(["", ASKED])), None, text) for text in labels]
                gaps = np.sum([text.is_null().to_numpy(zero_copy_only=False) for text in labels], axis=0)
                if len(wrong := np.flatnonzero((gaps != 1) & (gaps != 3))):
                    raise KgdistError(f"{place(int(wrong[0]))}: a query needs two labels, and {ASKED} for the third.")
                tables.append(pa.table(labels, names=COLUMNS).filter(gaps == 1))
    return _joined(tables, source, "queries")


def _joined(tables: list[pa.Table], source: Source, what: str) -> pa.Table:
    if not sum(map(len, tables)):
        raise KgdistError(f"{source_name(source, 'The table')} holds no {what}.")
    return pa.concat_tables(tables)


def read_labels(source: Source) -> pa.Array:
    """A list of labels, a file with one on each line, or a table's column of ids or else its first."""
    if isinstance(source, list | tuple | set | np.ndarray):
        return pa.array([require_text("A candidate", str(label)) for label in source], pa.large_string())
    # In any other text only tabs part columns, since a name may well have commas or spaces.
    options, arrays = ReadOptions(header=False, separator=None if _is_csv(source) else "\t"), []
    with open_source("candidates", source, options) as parts:
        for part in parts:
            column = find_named([*ENTITY, *ENTITY_NAME], part.first_row)
            texts = [as_text(own, place) for [own], place in part.read([column or 0])]
            arrays += pa.chunked_array(texts, pa.large_string())[int(part.is_text and column is not None) :].chunks
    labels = pa.chunked_array(arrays, pa.large_string()).combine_chunks()
    return labels.filter(pc.not_equal(labels, ""))


def _is_csv(source: Source) -> bool:
    return is_location(source) and ".csv" in masked(source).lower()
