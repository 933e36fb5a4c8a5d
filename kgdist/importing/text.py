"""Reads separated text with pyarrow. Every field stays a string."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kgdist.errors import KgdistError
from kgdist.importing.options import ReadOptions
from kgdist.importing.rows import MAX_ROW_BYTES, Rows, as_text, first_true
from kgdist.importing.text_layout import COMMENT, Layout, too_long


class TextReader:
    """Reads one file once, and counts in `skipped` what it passes over."""

    def __init__(self, origin: str, layout: Layout, options: ReadOptions, skipped: Counter[str]) -> None:
        self._origin, self._layout, self._options, self._skipped = origin, layout, options, skipped
        self._passed_lines: list[int] = []
        self._short_rows: list[str] = []
        self._bad_row: pa.csv.InvalidRow | None = None
        self._names = [str(position) for position in range(layout.width)]
        skipped.update(["comment lines"] * layout.comments)

    def read(self, file: IO[bytes], positions: list[int]) -> Iterator[Rows]:
        """Batches of the chosen columns."""
        layout, first = self._layout, 0
        reading = partial(pa.csv.ReadOptions, use_threads=False, block_size=MAX_ROW_BYTES, column_names=self._names)
        parsing = pa.csv.ParseOptions(
            delimiter=layout.separator,
            quote_char='"' if layout.quoted else False,
            newlines_in_values=layout.quoted,
            ignore_empty_lines=False,  # so that rows can be counted as lines
            invalid_row_handler=self._on_bad_row,
        )
        converting = pa.csv.ConvertOptions(column_types=dict.fromkeys(self._names, pa.large_binary()))

        def padded() -> Iterator[Rows]:
            rows = [self._short_rows.pop() for _ in range(len(self._short_rows))]
            text = pa.BufferReader("\n".join(rows).encode())
            for batch in pa.csv.read_csv(text, reading(), parsing, converting).to_batches() if rows else ():
                yield self._checked(batch, positions, lambda _: self._origin)

        try:
            with pa.csv.open_csv(_Standardised(file, layout), reading(), parsing, converting) as reader:
                for batch in reader:
                    yield self._checked(batch, positions, partial(self._line, first))
                    first += len(batch)
                    yield from padded()
            yield from padded()
        except pa.ArrowInvalid as error:
            if row := self._bad_row:
                cause = "a quote is never closed" if "\n" in row.text.strip() else ""
                cause = cause or f"expected {row.expected_columns} {layout.name} columns and found {row.actual_columns}"
                line = layout.skipped_lines + row.number
                raise KgdistError(f"{self._origin}, line {line}: {cause}: {row.text[:100]!r}") from error
            if "straddl" in str(error):
                raise too_long(self._origin) from error
            if "Empty CSV" not in str(error):
                raise
        finally:
            reader = None  # stops its thread now, though a traceback may keep this frame

    def _on_bad_row(self, row: pa.csv.InvalidRow) -> str:
        separator, missing = self._layout.separator, row.expected_columns - row.actual_columns
        if row.text.startswith("#") and (row.actual_columns == 1 or re.match(COMMENT, row.text)):
            self._skipped["comment lines"] += 1
        elif self._options.is_ragged and missing > 0 and "\n" not in row.text:
            self._short_rows.append(row.text + separator * missing)
        elif row.text.strip(f" \t{separator}"):
            self._bad_row = row
            return "error"
        self._passed_lines.append(self._layout.skipped_lines + row.number)
        return "skip"

    def _line(self, first: int, index: int) -> str:
        number = self._layout.skipped_lines + first + index + 1
        for passed in self._passed_lines:
            number += passed <= number
        return f"{self._origin}, line {number}"

    def _checked(self, batch: pa.RecordBatch, positions: list[int], place: Callable[[int], str]) -> Rows:
        layout, mark = self._layout, re.escape(self._layout.separator)
        for column in batch.columns[len(layout.first_row) :]:
            if (row := first_true(pc.match_substring_regex(column, r"\S"))) is not None:
                raise KgdistError(f"{place(row)} has more columns than the rows above it.")
        if self._options.is_prose:
            return Rows([batch.column(position) for position in positions], place)
        whole_row = rf"\n([^\n{mark}]*{mark}){{{min(layout.width - 1, 999)}}}[^\n{mark}]*(\n|$)"
        for column in batch.columns if layout.quoted else ():
            has_breaks = b"\n" in column.buffers()[2].to_pybytes()
            if has_breaks and (row := first_true(pc.match_substring_regex(column, whole_row))) is not None:
                raise KgdistError(f"{place(row)}: a quote opens, and takes in the rows below it.")
        texts = [pc.utf8_trim(as_text(batch.column(position), place), " \N{NO-BREAK SPACE}") for position in positions]
        if layout.comments and (is_comment := pc.match_substring_regex(batch.column(0), f"^{COMMENT}")).true_count:
            self._skipped["comment lines"] += is_comment.true_count
            texts = [pc.if_else(is_comment, "", text) for text in texts]
        return Rows(texts, place)


class _Standardised:
    """A file's rows as standard CSV: with no spaces that line up columns, and with quotes doubled and not escaped."""

    closed = False

    def __init__(self, file: IO[bytes], layout: Layout) -> None:
        self._file, self._layout, self._rest, self._ready = file, layout, b"", b""
        self._above = re.compile(rb"([^\r\n]*(\r\n?|\n|$)){%d}" % layout.skipped_lines)
        mark = re.escape(layout.separator.encode())
        field = rb'(?<![^\r\n%s])"(%s)"(?![^\r\n%s])'
        self._escaped = re.compile(field % (mark, rb'[^"\\\r\n]*+(?:\\.[^"\\\r\n]*+)++', mark))
        self._doubled = re.compile(field % (mark, rb'[^"\t\r\n]*+(?:""[^"\t\r\n]*+)++', mark))
        gap = rb"^ +| +(?=\r?$)|(?<= ) +" if layout.separator == " " else rb'(?<![^\r\n%s]) +(?=")' % mark
        self._gaps = re.compile(rb'((?<![^\r\n %s])"(?:[^"]|"")*+")|%s' % (mark, gap), re.MULTILINE)

    def read(self, size: int) -> bytes:
        while len(self._ready) < size and (block := self._whole_lines(size)):
            self._ready += self._standardised(block)
        block, self._ready = self._ready[:size], self._ready[size:]
        return block

    def _whole_lines(self, size: int) -> bytes:
        block = self._rest + (new := self._file.read(size))
        end = (block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1 or len(block)) if new else len(block)
        block, self._rest = block[:end], block[end:]
        return block

    def _standardised(self, block: bytes) -> bytes:
        if above := self._above.match(block):
            block, self._above = block[above.end() :], re.compile(b"")
        if b'\\"' in block:
            block = self._escaped.sub(self._unescaped, block)
        elif not self._layout.quoted and b'""' in block:  # as a spreadsheet saves a label that has quotes
            block = self._doubled.sub(lambda found: found[1].replace(b'""', b'"'), block)
        signs = (b"  ", b" \n", b" \r", b"\n ") if self._layout.separator == " " else (b' "',) * self._layout.quoted
        if block.startswith(b" ") or any(sign in block for sign in signs):
            block = self._gaps.sub(rb"\1", block) if signs else block
        return block

    def _unescaped(self, found: re.Match[bytes]) -> bytes:
        if b'\\"' not in found[1]:
            return found[0]
        label = re.sub(rb'\\(["\\])', rb"\1", found[1])
        return b'"%s"' % label.replace(b'"', b'""') if self._layout.quoted else label
