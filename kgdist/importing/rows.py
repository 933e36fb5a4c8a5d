"""A source's rows, whatever its format."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgdist.errors import KgdistError

MAX_ROW_BYTES = 1 << 22
BATCH_ROWS = 1 << 15  # so that long labels, too, take little memory


class Rows(NamedTuple):
    """A batch of a source's rows, by column."""

    columns: list[pa.Array]
    place: Callable[[int], str]  # says where a row stands in its source


@dataclass(frozen=True)
class Part:
    """One file or table."""

    origin: str
    format: str
    first_row: list[str]  # the header, if there is one
    is_header: bool
    read_own: Callable[[list[int]], Iterator[Rows]]  # see `read`
    skipped: Counter[str] = field(default_factory=Counter)  # what is no triple, by kind, once the part is read
    is_text: bool = False  # so that only its first row tells whether it has a header
    constants: dict[str, str] = field(default_factory=dict)  # more columns, from folders such as relation=treats
    is_false: bool = False  # by its name, a file of false triples

    @property
    def width(self) -> int:
        """The number of its own columns."""
        return len(self.first_row)

    @property
    def names(self) -> list[str]:
        """Of its own columns, which are empty without a header, and then of the constants."""
        return [*(self.first_row if self.is_header else [""] * self.width), *self.constants]

    def column_name(self, position: int) -> str:
        """What a user would type for a column."""
        return self.names[position] or str(position + 1)

    def listed(self) -> str:
        """The first row, for a message."""
        return ", ".join(repr(value[:40]) for value in self.first_row)

    def read(self, positions: list[int]) -> Iterator[Rows]:
        """The columns at some positions, without the header."""
        own, values = [position for position in positions if position < self.width], list(self.constants.values())
        for columns, place in self.read_own(own):
            found, count = dict(zip(own, columns, strict=True)), len(columns[0])
            yield Rows([found[p] if p in found else pa.repeat(values[p - self.width], count) for p in positions], place)


def as_text(column: pa.Array, place: Callable[[int], str]) -> pa.Array:
    """A column of text, bytes or numbers as UTF-8 text. `place` names a row for errors."""
    if pa.types.is_floating(column.type):
        return _floats_as_text(column, place)
    try:
        return column.cast(pa.large_string())
    except pa.ArrowNotImplementedError as error:
        raise KgdistError(f"{place(0)}: a column holds {column.type}, and labels are text or numbers.") from error
    except pa.ArrowInvalid as error:
        values = (value or b"" for value in column.to_pylist())
        row = next(row for row, value in enumerate(values) if value.decode(errors="replace").encode() != value)
        raise KgdistError(
            f"{place(row)}: the text is not UTF-8. Save the file as UTF-8, or import it with --encoding."
        ) from error


def _floats_as_text(column: pa.Array, place: Callable[[int], str]) -> pa.Array:
    """pandas turns a column of ids into floats if one is missing, and marks that one as NaN."""
    values = column.to_numpy(zero_copy_only=False)
    if len(rounded := np.flatnonzero(np.abs(values) >= 2 ** (np.finfo(values.dtype).nmant + 1))):
        raise KgdistError(
            f"{place(rounded[0])}: {values[rounded[0]]} is stored as a float, which has lost its last digits. "
            "Save the column as integers or text."
        )
    whole = pa.array(np.nan_to_num(values).astype(np.int64)).cast(pa.large_string())
    return pc.if_else(values % 1 == 0, whole, pa.array(values, from_pandas=True).cast(pa.large_string()))


def first_true(mask: pa.Array) -> int | None:
    """The first row where a condition holds."""
    return pc.index(mask, True).as_py() if mask.true_count else None
