"""Turns files, folders, globs and in-memory tables into batches of rows."""

import codecs
import io
import lzma
import os
import re
import zlib
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, Any

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgdist.errors import KgdistError
from kgdist.importing import json_lines, openke
from kgdist.importing.files import File, Files, is_location, list_files, unpacked
from kgdist.importing.options import RDF_FORMATS, ReadOptions
from kgdist.importing.rdf import read_rdf
from kgdist.importing.rows import BATCH_ROWS, Part, Rows
from kgdist.importing.text import TextReader
from kgdist.importing.text_layout import find_layout
from kgdist.storage import masked, reading

Source = Any  # a path, URL, folder or glob; an Arrow table; a pandas or Polars frame; an array or a list of rows

_BY_EXTENSION = {name: name for name in RDF_FORMATS} | {"owl": "rdf", "xml": "rdf", "turtle": "ttl", "nquads": "nq"}
_BY_EXTENSION |= dict.fromkeys(("jsonl", "ndjson", "json"), "jsonl")


def open_source(role: str, source: Source, options: ReadOptions) -> closing[Generator[Part]]:
    """The parts of a source, for a `with` block. Each must be read before the next is asked for.

    Arrow reads ahead in a thread of its own. If a traceback kept a reader alive, Python would hang at its exit.
    """
    return closing(_parts(role, source, options))


def source_name(source: Source, otherwise: str) -> str:
    """How messages name a source."""
    return source.name if isinstance(source, Files) else masked(source) if is_location(source) else otherwise


def _parts(role: str, source: Source, options: ReadOptions) -> Generator[Part]:
    if not is_location(source) and not isinstance(source, Files):
        table, has_names = _to_table(role, source)
        part = _typed_part(f"The {role} table", "table", table.schema, table.to_batches(BATCH_ROWS))
        yield replace(part, is_header=has_names)
        return
    with unpacked(source if isinstance(source, Files) else list_files(source)) as files:
        for number, listed in enumerate(files.members):
            with listed.fetched() as file:
                for part in _file_part(file, options, files, f"@{role}{number}"):
                    yield replace(part, constants=file.constants(), is_false=file.is_named_as_false())


def _find_format(file: File) -> str:
    if file.start(4) == b"PAR1":
        with file.open() as stream:
            stream.seek(-4, os.SEEK_END)
            if stream.read() == b"PAR1":
                return "parquet"
    if openke.is_id_file(file):
        return "openke"
    extension = re.sub(r"\.(gz|bz2|xz|zst)$", "", file.base_name.lower()).rpartition(".")[2]
    with _open_text(file, None) as stream:
        is_json = re.match(rb'(\xef\xbb\xbf)?\s*(\{\s*"[^"]*"\s*:|\["[^\t\n]*\]\r?\n)', stream.read(1024))
    return _BY_EXTENSION.get(extension, "jsonl" if is_json else "text")


def _file_part(file: File, options: ReadOptions, among: Files, scope: str) -> Iterator[Part]:
    kind, skipped = options.format or _find_format(file), Counter[str]()
    opened = partial(_open_text, file, options.encoding)

    def streamed(read: Callable[[IO[bytes]], Iterator[Rows]]) -> Iterator[Rows]:
        def rows() -> Generator[Rows]:
            with opened() as stream:
                yield from read(stream)

        return stack.enter_context(closing(rows()))

    with ExitStack() as stack:
        if kind == "parquet":
            parquet = pq.ParquetFile(stack.enter_context(file.open()))
            yield _typed_part(file.name, "Parquet", parquet.schema_arrow, parquet.iter_batches(BATCH_ROWS))
        elif kind == "openke":
            if len(among.members) > 1:
                raise KgdistError(f"{among.name} holds OpenKE's files. Name one, such as train2id.txt.")
            yield _triples_part(file.name, "OpenKE", partial(openke.read_id_file, file), skipped)
        elif kind in RDF_FORMATS:
            statements = partial(streamed, lambda stream: read_rdf(file.name, stream, kind, scope, skipped))
            yield _triples_part(file.name, "RDF", statements, skipped)
        elif kind == "jsonl":
            with opened() as stream:
                keys = json_lines.find_keys(file.name, stream)

            def values(positions: list[int]) -> Iterator[Rows]:
                return streamed(
                    lambda stream: json_lines.read_json_lines(file.name, stream, [keys[p] for p in positions])
                )

            if keys:
                yield Part(file.name, "JSON lines", list(map(str, keys)), isinstance(keys[0], str), values)
        else:
            with opened() as stream:
                layout = find_layout(file.name, stream, options)
            if layout:
                reader = TextReader(file.name, layout, options, skipped)

                def fields(positions: list[int]) -> Iterator[Rows]:
                    return streamed(partial(reader.read, positions=positions))

                yield Part(file.name, f"{layout.name} text", layout.first_row, layout.is_header, fields, skipped, True)


def _to_table(role: str, source: Source) -> tuple[pa.Table, bool]:
    """Also returns whether its columns have names."""
    try:
        if not isinstance(source, list | tuple | np.ndarray):
            return pa.table(source), True
        if len(source) and isinstance(source[0], dict):
            return pa.Table.from_struct_array(pa.array(source)), True
        if any(isinstance(row, str) for row in source[:1]):
            raise TypeError("its rows are strings. For several files, give their folder or a glob")
        columns = source.T if isinstance(source, np.ndarray) and source.ndim == 2 else zip(*source, strict=True)
        return pa.table({str(number): pa.array(column) for number, column in enumerate(columns, 1)}), False
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise KgdistError(f"The {role} source is neither a path nor a table of labels: {error}") from error


def _typed_part(origin: str, format: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Part:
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
    return Part(origin, format, names, True, rows)


def _triples_part(origin: str, format: str, batches: Callable[[], Iterator[Rows]], skipped: Counter[str]) -> Part:
    """For a format that says itself which is the head, the relation and the tail."""

    def rows(positions: list[int]) -> Iterator[Rows]:
        return (Rows([columns[i] for i in positions], place) for columns, place in batches())

    return Part(origin, format, ["head", "relation", "tail"], True, rows, skipped)


@contextmanager
def _open_text(file: File, encoding: str | None) -> Iterator[IO[bytes]]:
    """As UTF-8 without a byte-order mark."""
    try:
        with ExitStack() as stack:
            name = file.base_name.lower()
            if name.endswith(".zst"):  # fsspec would need another package
                stream = stack.enter_context(pa.CompressedInputStream(stack.enter_context(file.open()), "zstd"))
            else:
                stream = stack.enter_context(file.open(fsspec.utils.infer_compression(name)))
            if encoding:
                stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
            text = io.BufferedReader(_Raw(stream))
            text.read(len(codecs.BOM_UTF8) * text.peek().startswith(codecs.BOM_UTF8))
            yield text
    except (lzma.LZMAError, zlib.error) as error:
        raise KgdistError(f"Cannot decompress {file.name}: {error}") from error
    except UnicodeError as error:
        raise KgdistError(f"{file.name} is not {encoding} text: {error}") from error


class _Raw(io.RawIOBase):
    """Any stream with `readinto`, as one that can be buffered."""

    def __init__(self, stream: Any) -> None:
        self.readinto = stream.readinto  # type: ignore[method-assign]

    def readable(self) -> bool:
        return True
