"""Turns files, folders, globs and in-memory tables into batches of rows."""

import codecs
import lzma
import os
import posixpath
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from kgdist.data import openke
from kgdist.data.columns import ReadOptions
from kgdist.data.rdf import read_ntriples
from kgdist.data.rows import Rows
from kgdist.data.text import find_layout, read_rows
from kgdist.errors import KgdistError
from kgdist.storage import reading, resolve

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


def open_source(role: str, source: Source, options: ReadOptions) -> Iterator[Part]:
    """The parts of a source. Each must be read before the next is asked for."""
    if not isinstance(source, str | os.PathLike):
        table = _to_table(role, source)
        yield _typed_part(f"The {role} table", table.schema, table.to_batches(BATCH_ROWS))
        return
    fs, paths = list_files(source)
    for path in paths:
        with reading(path), fs.open(path, "rb") as file:
            is_parquet = file.read(4) == b"PAR1" and b"PAR1" in fs.cat_file(path, -4)
            if is_parquet:
                parquet = pq.ParquetFile(file)
                yield _typed_part(path, parquet.schema_arrow, parquet.iter_batches(BATCH_ROWS))
            is_openke = not is_parquet and openke.is_id_file(fs, path)
        if is_openke:
            if len(paths) > 1:
                raise KgdistError(f"{source} holds OpenKE's files. Name one, such as train2id.txt.")
            yield _triples_part(path, partial(openke.read_id_file, fs, path), Counter())
        elif re.search(r"\.nt(\.\w+)?$", path, re.IGNORECASE) and not is_parquet:
            yield _triples_part(path, partial(_read_ntriples, fs, path, skipped := Counter[str]()), skipped)
        elif not is_parquet:
            yield from _text_part(fs, path, options)


def source_name(source: Source, otherwise: str) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else otherwise


def list_files(source: Source) -> tuple[fsspec.AbstractFileSystem, list[str]]:
    """The files that a path names. Markers and hidden files in a folder, such as _SUCCESS, are left out."""
    fs, root = resolve(source)
    with reading(str(source)):
        if fs.isfile(root):
            return fs, [root]
        matches = [root] if fs.isdir(root) else fs.glob(root)
        paths = [
            path
            for match in matches
            for path in fs.find(match)
            if path == match or not any(name[0] in "._" for name in posixpath.relpath(path, match).split("/"))
        ]
    if not paths:
        raise KgdistError(f"{source} holds no files." if matches else f"{source} does not exist.")
    return fs, sorted(set(paths))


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


def _read_ntriples(fs: fsspec.AbstractFileSystem, path: str, skipped: Counter[str]) -> Iterator[Rows]:
    with _open_text(fs, path) as file:
        start = file.read(len(codecs.BOM_UTF8))
    with _open_text(fs, path) as file:
        file.read(len(start) * (start == codecs.BOM_UTF8))
        yield from read_ntriples(path, file, skipped)


def _text_part(fs: fsspec.AbstractFileSystem, path: str, options: ReadOptions) -> Iterator[Part]:
    def rows(positions: list[int]) -> Iterator[Rows]:
        assert layout is not None
        with _open_text(fs, path) as file:
            yield from read_rows(path, file, layout, positions)

    with _open_text(fs, path) as file:
        layout = find_layout(path, file, options)
    if layout is not None:
        yield Part(path, layout.first_row, layout.is_header, rows)


@contextmanager
def _open_text(fs: fsspec.AbstractFileSystem, path: str) -> Iterator[IO[bytes]]:
    try:
        with reading(path):
            if path.endswith(".zip"):
                _require_one_member(fs, path)
            if path.endswith(".zst"):  # fsspec would need another package
                file = pa.CompressedInputStream(fs.open(path, "rb"), "zstd")
            else:
                file = fs.open(path, "rb", compression=fsspec.utils.infer_compression(path))
            with file:
                yield file
    except (lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        raise KgdistError(f"Cannot decompress {path}: {error}") from error


def _require_one_member(fs: fsspec.AbstractFileSystem, path: str) -> None:
    """fsspec would read the first file of an archive and pass over the others."""
    with fs.open(path, "rb") as file, zipfile.ZipFile(file) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
    if len(names) > 1:
        raise KgdistError(f"{path} holds {len(names)} files. Name one, as in zip://{names[-1]}::{path}")
