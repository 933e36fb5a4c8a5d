"""Reads separated text. Every field stays a string."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kgdist.errors import KgdistError
from kgdist.importing.columns import ReadOptions, usual_positions
from kgdist.importing.rows import MAX_ROW_BYTES, Rows

SAMPLE_LINES = 200
SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar", " ": "space"}


@dataclass(frozen=True)
class Layout:
    """How a text file separates and quotes its fields, and where its rows begin."""

    separator: str
    quoted: bool
    first_row: list[str]  # the header, if there is one
    width: int  # with the empty columns that a separator at the end of each row makes
    is_header: bool
    skipped_lines: int  # the header and what stands above it


def find_layout(origin: str, file: IO[bytes], options: ReadOptions) -> Layout | None:
    """How a file is laid out, going by its first lines. None if it has no rows."""
    start = file.read(MAX_ROW_BYTES)
    if len(start) == MAX_ROW_BYTES:
        start = start[: max(start.rfind(b"\n"), start.rfind(b"\r")) + 1]
        if not start.strip():
            raise _too_long(origin)
    if b"\0" in start[:1024]:
        raise KgdistError(f"{origin} is neither UTF-8 text nor Parquet. Save it as UTF-8.")
    # Bad bytes are reported later, with their line.
    text = io.StringIO(start.decode("utf-8-sig", errors="replace"), newline=None).read()
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not (lines := list(islice(lines, SAMPLE_LINES))):
        return None

    separator = _find_separator(origin, [line for _, line in lines], options.fewest_columns)
    # In tab-separated text a quote is part of the label, unless the writer has quoted every field.
    quoted = separator != "\t" or all(_all_quoted(line.split("\t")[:3]) for _, line in lines[-2:])
    rows = [(number, _split(line, separator, quoted)) for number, line in lines]
    number, row = next(((n, row) for n, row in rows if sum(map(bool, row)) >= options.fewest_columns), rows[0])
    is_header = options.header if options.header is not None else options.by_name or bool(usual_positions(row))
    spaced = [field.startswith(" ") for _, fields in rows for field in fields[1:]]
    if len(rows) > 1 and 2 * sum(spaced) > len(spaced):
        raise KgdistError(
            f"{origin} has spaces after its {SEPARATORS[separator]}s, which would become part of the labels. "
            "Remove those spaces."
        )
    used = max(
        options.fewest_columns,
        min(len(row), 3),
        *(position for _, fields in rows for position, field in enumerate(fields, 1) if field),
    )
    return Layout(separator, quoted, row[:used], len(row), is_header, number if is_header else 0)


def read_rows(origin: str, file: IO[bytes], layout: Layout, positions: list[int]) -> Iterator[Rows]:
    """Batches of the chosen columns, as bytes."""
    blank_lines: list[int] = []
    bad_rows: list[pa.csv.InvalidRow] = []

    def on_bad_row(row: pa.csv.InvalidRow) -> str:
        if row.text.strip(f" \t{layout.separator}"):
            bad_rows.append(row)
            return "error"
        blank_lines.append(row.number)
        return "skip"

    def place(first: int) -> Callable[[int], str]:
        def line(index: int) -> str:
            number = layout.skipped_lines + first + index + 1
            for blank in blank_lines:
                number += blank <= number
            return f"{origin}, line {number}"

        return line

    names = [str(position) for position in range(layout.width)]
    unused = names[len(layout.first_row) :]
    reading = pa.csv.ReadOptions(
        use_threads=False, block_size=MAX_ROW_BYTES, skip_rows=layout.skipped_lines, column_names=names
    )
    parsing = pa.csv.ParseOptions(
        delimiter=layout.separator,
        quote_char='"' if layout.quoted else False,
        newlines_in_values=layout.quoted,
        ignore_empty_lines=False,  # so that rows can be counted as lines
        invalid_row_handler=on_bad_row,
    )
    converting = pa.csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.large_binary()), include_columns=[names[i] for i in positions] + unused
    )
    first = 0
    try:
        with pa.csv.open_csv(file, reading, parsing, converting) as reader:
            for batch in reader:
                for name in unused:
                    if len(filled := np.flatnonzero(pc.binary_length(batch[name]))):
                        raise KgdistError(f"{place(first)(filled[0])} has more columns than the rows above it.")
                yield Rows(batch.columns[: len(positions)], place(first))
                first += len(batch)
    except pa.ArrowInvalid as error:
        if bad_rows:
            row = bad_rows[0]
            raise KgdistError(
                f"{origin}, line {row.number}: expected {row.expected_columns} {SEPARATORS[layout.separator]}-"
                f"separated columns and found {row.actual_columns}: {row.text[:100]!r}"
            ) from error
        if "straddl" in str(error):
            raise _too_long(origin) from error
        if "Empty CSV" not in str(error):
            raise
    finally:
        reader = None  # stops its thread now, though a traceback may keep this frame


def _find_separator(origin: str, lines: list[str], fewest: int) -> str:
    """The separator that cuts the most lines into equally many fields, `fewest` or more. A tab comes first."""

    def agreement(separator: str) -> int:
        widths = Counter(len(_split(line, separator, separator != "\t")) for line in lines)
        return max((count for width, count in widths.items() if width >= fewest), default=0)

    if 2 * sum("\t" in line for line in lines) >= len(lines):
        return "\t"
    marks = [",", ";", "|"]
    scores = np.array([agreement(mark) for mark in marks])
    best = [mark for mark, score in zip(marks, scores, strict=True) if score == scores.max()]
    has_no_mark = 2 * scores.max() < len(lines) and not any(all(mark in line for line in lines) for mark in marks)
    if has_no_mark and all(line.count(" ") in (2, 3) for line in lines):
        return " "
    if scores.max() == 0:
        return max([*marks, "\t"], key=lambda mark: sum(mark in line for line in lines))
    if len(best) > 1:
        names = " or by ".join(SEPARATORS[mark] for mark in best)
        raise KgdistError(f"{origin} could be separated by {names}. Save it with tabs, or quote its labels.")
    return best[0]


def _split(line: str, separator: str, quoted: bool) -> list[str]:
    """The fields of a line. `csv` would need a higher limit on their size, which is a setting of the whole process."""
    if not quoted:
        return line.split(separator)
    mark = re.escape(separator)
    fields = re.findall(rf'{mark}(?:"((?:[^"]++|"")*+)"?)?([^{mark}]*)', separator + line)
    return [inside.replace('""', '"') + rest for inside, rest in fields]


def _all_quoted(fields: list[str]) -> bool:
    return all(len(field) > 1 and field[0] == field[-1] == '"' for field in fields)


def _too_long(origin: str) -> KgdistError:
    return KgdistError(f"{origin} has a row of over {MAX_ROW_BYTES >> 20} MiB, or a quote that is never closed.")
