"""Reads OpenKE's id files. Each starts with its number of rows, and a triple is `head tail relation`."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kgdist.errors import KgdistError
from kgdist.importing.files import File
from kgdist.importing.rows import Rows

VOCABULARIES = ("entity2id.txt", "relation2id.txt")


def is_id_file(file: File) -> bool:
    """Whether it starts with a count, and has the vocabularies beside it or a name like theirs."""
    if not re.match(rb"(\xef\xbb\xbf)?\d+ *[\r\n]", file.start(32)):
        return False
    return file.base_name.lower().endswith("2id.txt") or file.fs.exists(file.beside(VOCABULARIES[0]).path)


def read_id_file(file: File) -> Iterator[Rows]:
    """Head, relation and tail, by the labels in the vocabularies."""
    entities, relations = (_read(file.beside(name), r"^(?P<label>.*?)[\t ]+(?P<id>\d+)\s*$") for name in VOCABULARIES)
    rows = _read(file, r"^\s*(?P<head>\d+)\s+(?P<tail>\d+)\s+(?P<relation>\d+)\s*$")
    columns = []
    for name, vocabulary in (("head", entities), ("relation", relations), ("tail", entities)):
        places = pc.index_in(rows[name], value_set=vocabulary["id"])
        if places.null_count:
            row = pc.index(places.is_null(), True).as_py()
            raise KgdistError(f"{file.name}, line {rows['line'][row]}: the vocabulary has no {name} {rows[name][row]}.")
        columns.append(vocabulary["label"].take(places))
    yield Rows(columns, lambda row: f"{file.name}, line {rows['line'][row]}")


def _read(file: File, pattern: str) -> dict[str, pa.Array]:
    """The pattern's groups in each row, and its `line`. Rows are read whole, since tabs and spaces both occur."""
    with file.open() as stream:
        lines = pa.csv.read_csv(
            stream,
            pa.csv.ReadOptions(column_names=["text"], use_threads=False),
            pa.csv.ParseOptions(delimiter="\x1f", quote_char=False, ignore_empty_lines=False),
            pa.csv.ConvertOptions(column_types={"text": pa.large_string()}),
        )["text"].combine_chunks()
    filled = pc.indices_nonzero(pc.utf8_length(pc.utf8_trim_whitespace(lines)))
    count = lines[0].as_py().strip()
    filled = filled[count.isdecimal() :]
    if count.isdecimal() and int(count) != len(filled):
        raise KgdistError(f"{file.name} says that it has {int(count):,} rows, and has {len(filled):,}.")
    found, numbers = pc.extract_regex(lines.take(filled), pattern), pc.add(filled, 1)
    if found.null_count:
        line = numbers[pc.index(found.is_null(), True).as_py()].as_py()
        raise KgdistError(f"{file.name}, line {line}: {lines[line - 1].as_py()[:100]!r} is no row of an OpenKE file.")
    columns = dict(zip((field.name for field in found.type), found.flatten(), strict=True))
    for name in ("label", "id") if "label" in columns else ():
        values, counts = columns[name].value_counts().flatten()
        if len(values) < len(found):
            raise KgdistError(f"{file.name} has the {name} {values[counts.to_numpy().argmax()].as_py()!r} twice.")
    return columns | {"line": numbers}
