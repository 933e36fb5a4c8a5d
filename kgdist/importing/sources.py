"""Turns files, folders, globs and in-memory tables into batches of rows."""

import codecs
import lzma
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from kgdist.errors import KgdistError
from kgdist.importing import openke
from kgdist.importing.columns import ReadOptions
from kgdist.importing.files import File, Files, is_location, list_files
from kgdist.importing.rdf import read_ntriples
from kgdist.importing.rows import Rows
from kgdist.importing.text import find_layout, read_rows
from kgdist.storage import masked, reading

Source = Any  # a path, URL, folder or glob; an Arrow table; a pandas or Polars frame

BATCH_ROWS = 1 << 18


@dataclass(frozen=True)
class Part:
    """One file or table."""

    origin: str
    first_row: list[str]  # the header, if there is one
    is_header: bool
    read: Callable[[list[int]], Iterator[Rows]]  # the columns at some positions, without the header
    skipped: Counter[str] = field(default_factory=Counter)  # what is no triple, by kind, once the part is read


def open_source(role: str, source: Source, options: ReadOptions) -> closing[Generator[Part]]:
    """The parts of a source, for a `with` block. Each must be read before the next is asked for.

    Arrow reads ahead in a thread of its own. If a traceback kept a reader alive, Python would hang at its exit.
    """
    return closing(_parts(role, source, options))


def _parts(role: str, source: Source, options: ReadOptions) -> Generator[Part]:
    if not is_location(source) and not isinstance(source, Files):
        table = _to_table(role, source)
        yield _typed_part(f"The {role} table", table.schema, table.to_batches(BATCH_ROWS))
        return
    files = source if isinstance(source, Files) else list_files(source)
    for listed in files.members:
        with listed.fetched() as file:
            yield from _file_part(file, options, files)


def source_name(source: Source, otherwise: str) -> str:
    """How messages name a source."""
    return source.name if isinstance(source, Files) else masked(source) if is_location(source) else otherwise


def _file_part(file: File, options: ReadOptions, among: Files) -> Iterator[Part]:
    if file.start(4) == b"PAR1":
        with file.open() as stream:
            stream.seek(-4, os.SEEK_END)
            if stream.read() == b"PAR1":
                parquet = pq.ParquetFile(stream)
                yield _typed_part(file.name, parquet.schema_arrow, parquet.iter_batches(BATCH_ROWS))
                return
    if openke.is_id_file(file):
        if len(among.members) > 1:
            raise KgdistError(f"{among.name} holds OpenKE's files. Name one, such as train2id.txt.")
        yield _triples_part(file.name, partial(openke.read_id_file, file), Counter())
    elif re.search(r"\.nt(\.\w+)?$", file.base_name, re.IGNORECASE):
        yield _triples_part(file.name, partial(_read_ntriples, file, skipped := Counter[str]()), skipped)
    else:
        yield from _text_part(file, options)


def _to_table(role: str, source: Source) -> pa.Table:
    try:
        return pa.table(source)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise KgdistError(f"The {role} source is neither a path nor a table of labels: {error}") from error


def _typed_part(origin: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Part:
    names = [name for name in schema.names if not name.startswith("__index_level_")]  # a pandas index

    def place(first: int, index: int) -> str:
        return f"{origin}, row {first + index}"

    def rows(positions: list[int]) -> Iterator[Rows]:
        first = 1
        with reading(origin):
            for batch in batches:
                yield Rows([batch.column(names[i]) for i in positions], partial(place, first))
                first += len(batch)

    if len(set(names)) < len(names):
        raise KgdistError(f"{origin} has two columns of one name: {', '.join(names)}.")
    return Part(origin, names, True, rows)


def _triples_part(origin: str, batches: Callable[[], Iterator[Rows]], skipped: Counter[str]) -> Part:
    """For a format that says itself which is the head, the relation and the tail."""

    def rows(positions: list[int]) -> Iterator[Rows]:
        return (Rows([columns[i] for i in positions], place) for columns, place in batches())

    return Part(origin, ["head", "relation", "tail"], True, rows, skipped)


def _read_ntriples(file: File, skipped: Counter[str]) -> Iterator[Rows]:
    with _open_text(file) as stream:
        start = stream.read(len(codecs.BOM_UTF8))
    with _open_text(file) as stream:
        stream.read(len(start) * (start == codecs.BOM_UTF8))
        yield from read_ntriples(file.name, stream, skipped)


def _text_part(file: File, options: ReadOptions) -> Iterator[Part]:
    def rows(positions: list[int]) -> Generator[Rows]:
        assert layout is not None
        with _open_text(file) as stream:
            yield from read_rows(file.name, stream, layout, positions)

    with _open_text(file) as stream:
        layout = find_layout(file.name, stream, options)
    if layout is not None:
        with ExitStack() as stack:
            yield Part(file.name, layout.first_row, layout.is_header, lambda p: stack.enter_context(closing(rows(p))))


@contextmanager
def _open_text(file: File) -> Iterator[IO[bytes]]:
    try:
        if file.base_name.endswith(".zip"):
            _require_one_member(file)
        if file.base_name.endswith(".zst"):  # fsspec would need another package
            with file.open() as stream, pa.CompressedInputStream(stream, "zstd") as plain:
                yield plain
        else:
            with file.open(fsspec.utils.infer_compression(file.base_name)) as stream:
                yield stream
    except (lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        raise KgdistError(f"Cannot decompress {file.name}: {error}") from error


def _require_one_member(file: File) -> None:
    """fsspec would read the first file of an archive and pass over the others."""
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
    if len(names) > 1:
        raise KgdistError(f"{file.name} holds {len(names)} files. Name one, as in zip://{names[-1]}::{file.name}")
