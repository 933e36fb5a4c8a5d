"""Finds how separated text is laid out, from its first lines."""

import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import IO

from kgdist.errors import KgdistError
from kgdist.importing import names
from kgdist.importing.options import ReadOptions
from kgdist.importing.rows import MAX_ROW_BYTES

SAMPLE_LINES = 200
SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar", " ": "space"}
COMMENT = r"(#|%)([ #%]|$)"  # as opposed to a label such as #tag


@dataclass(frozen=True)
class Layout:
    """How a text file separates and quotes its fields, and where its rows begin."""

    separator: str
    quoted: bool
    first_row: list[str]  # the header, if there is one
    width: int  # with the empty columns that a separator at the end of each row makes
    is_header: bool
    skipped_lines: int  # the header and what stands above the rows
    comments: int  # among those

    @property
    def name(self) -> str:
        """Such as `comma-separated`."""
        return f"{SEPARATORS.get(self.separator, repr(self.separator))}-separated"


def find_layout(origin: str, file: IO[bytes], options: ReadOptions) -> Layout | None:
    """None if the file has no rows."""
    if not (lines := _first_lines(origin, file)):
        return None
    comments = next((i for i, (_, line) in enumerate(lines) if not re.match(COMMENT, line)), len(lines))
    above = lines[comments - 1][0] if comments else 0
    if not (
        lines := [pair for pair in lines[comments:] if not (comments and re.match(COMMENT, pair[1]))][:SAMPLE_LINES]
    ):
        return None
    separator = options.separator or {"csv": ",", "tsv": "\t"}.get(options.format or "")
    separator = separator or _find_separator(origin, [line for _, line in lines])
    # In tab-separated text a quote is part of the label, unless the writer has quoted every field.
    quoted = separator != "\t" or all(_all_quoted(line.split("\t")[:3]) for _, line in lines[-2:])
    rows = [(number, _split(line, separator, quoted)) for number, line in lines]
    usual = Counter(sum(map(bool, row)) for _, row in rows if any(row)).most_common(1)
    fewest = 2 if options.is_ragged or not usual or usual[0][0] < 3 else 3
    number, row = next(((n, row) for n, row in rows if sum(map(bool, row)) >= fewest), rows[0])
    used = max(min(len(row), 3), *(i for _, fields in rows for i, field in enumerate(fields, 1) if field), 0)
    width = max(len(fields) for _, fields in rows) if options.is_ragged else len(row)
    row = (row + [""] * width)[: min(used, width)]
    is_header = options.header if options.header is not None else options.by_name or names.is_header(row)
    if options.is_ragged:  # what stands above its first row names no entity
        above = number - 1
    return Layout(separator, quoted, row, width, is_header, number if is_header else above, comments)


def too_long(origin: str) -> KgdistError:
    """The error for a row that does not end."""
    return KgdistError(f"{origin} has a row of over {MAX_ROW_BYTES >> 20} MiB, or a quote that is never closed.")


def _first_lines(origin: str, file: IO[bytes]) -> list[tuple[int, str]]:
    start = file.read(MAX_ROW_BYTES)
    if len(start) == MAX_ROW_BYTES:
        start = start[: max(start.rfind(b"\n"), start.rfind(b"\r")) + 1]
        if not start.strip():
            raise too_long(origin)
    if b"\0" in start[:1024]:
        raise KgdistError(
            f"{origin} is not UTF-8 text. Save it as UTF-8, or import it with --encoding, such as utf-16, or --format."
        )
    text = io.StringIO(start.decode("utf-8-sig", errors="replace"), newline=None)  # bad bytes are reported later
    lines = ((number, line.rstrip("\n")) for number, line in enumerate(text, 1) if line.strip())
    return list(islice(lines, 10 * SAMPLE_LINES))


def _find_separator(origin: str, lines: list[str]) -> str:
    """The separator that cuts the most lines into equally many fields, three or more if any does. Tabs come first."""
    if 2 * sum("\t" in line for line in lines) >= len(lines):
        return "\t"
    marks, rows = [",", ";", "|"], {mark: [_split(line, mark, True) for line in lines] for mark in ",;| "}

    def agreement(mark: str, fewest: int) -> int:
        widths = Counter(map(len, rows[mark]))
        return max((count for width, count in widths.items() if width >= fewest), default=0)

    def relations(mark: str) -> int:
        return len({row[1] for row in rows[mark] if len(row) > 1})

    # Spaces beside a mark belong to it.
    by_spaces = all(len(row) in (3, 4) and not any(f.strip(",;|") != f for f in row) for row in rows[" "])
    for fewest in (3, 2):
        most = max(agreement(mark, fewest) for mark in marks)
        best = [mark for mark in marks if agreement(mark, fewest) == most]
        if 2 * most >= len(lines):
            best += [" "] * (by_spaces and (fewest == 2 or relations(" ") < relations(best[0])) and len(lines) > 2)
            if len(best) > 1:
                listed = " or by ".join(SEPARATORS[mark] for mark in best)
                raise KgdistError(
                    f"{origin} could be separated by {listed}. Import it with --separator, or save it with tabs."
                )
            return best[0]
    if 2 * agreement(" ", 2) > len(lines) and not any(all(mark in line for line in lines) for mark in marks):
        return " "
    return max([*marks, "\t"], key=lambda mark: sum(mark in line for line in lines))


def _split(line: str, separator: str, quoted: bool) -> list[str]:
    """The fields of a line. `csv` would need a higher limit on their size, which is a setting of the whole process."""
    if not quoted:
        return [field.strip(" ") for field in line.split(separator)]
    mark, line = re.escape(separator), line.strip(" ")
    fields = re.findall(rf'{mark} *(?:"((?:[^"\\]++|""|\\"(?!{mark}|$)|\\)*+)"?)?([^{mark}]*)', separator + line)
    return [(inside.replace('""', '"') + rest).strip(" ") for inside, rest in fields]


def _all_quoted(fields: list[str]) -> bool:
    return all(len(field) > 1 and field[0] == field[-1] == '"' for field in fields)
