"""Which columns of a table hold the head, the relation and the tail."""

from collections.abc import Sequence
from dataclasses import dataclass

from kgdist.errors import KgdistError

USUAL_NAMES = (("head", "subject", "source"), ("relation", "predicate"), ("tail", "object", "target"))


@dataclass(frozen=True)
class ReadOptions:
    columns: tuple[str, ...] | None = None  # names, or positions from 1
    header: bool | None = None  # None to tell from the first row
    has_truth: bool = False  # whether a fourth column may mark rows as true or false
    fewest_columns: int = 3

    @property
    def by_name(self) -> bool:
        return any(not column.isdecimal() for column in self.columns or ())


def parse_columns(columns: str | Sequence[str | int] | None) -> tuple[str, ...] | None:
    if columns is None:
        return None
    parts = tuple(str(part).strip() for part in (columns.split(",") if isinstance(columns, str) else columns))
    if len(set(parts)) != 3 or len(parts) != 3:
        raise KgdistError(f"--columns takes three different columns, HEAD,RELATION,TAIL, and got {columns!r}.")
    return parts


def usual_positions(names: Sequence[str]) -> list[int] | None:
    """Where a header of the usual names has the three columns. One other name beside them is the relation."""
    folded = [name.strip().casefold() for name in names]
    head, relation, tail = (next((folded.index(n) for n in usual if n in folded), -1) for usual in USUAL_NAMES)
    if min(head, tail) < 0:
        return None
    if relation < 0:
        relation = next((i for i in range(len(names)) if i not in (head, tail)), -1)
    return [head, relation, tail] if relation >= 0 else None


def choose_columns(origin: str, first_row: Sequence[str], is_header: bool, options: ReadOptions) -> list[int]:
    """The positions of the head, the relation, the tail and, if it may hold the truth, the fourth column."""
    width, found = len(first_row), ", ".join(repr(value[:40]) for value in first_row)
    if width < 3:
        raise KgdistError(f"{origin} needs columns for head, relation and tail, and has only: {found}.")
    fourth = options.has_truth and width == 4
    if options.columns:
        positions = [find_column(column, first_row if is_header else (), width) for column in options.columns]
        if -1 in positions:
            missing = options.columns[positions.index(-1)]
            raise KgdistError(f"{origin} has no column {missing!r}. Its {width} columns are: {found}.")
        if len(set(positions)) < 3:
            raise KgdistError(f"--columns names one column of {origin} twice.")
    elif width > 3 and not fourth:
        raise KgdistError(f"{origin} has {width} columns: {found}. Choose three with --columns HEAD,RELATION,TAIL.")
    else:
        positions = (usual_positions(first_row) if is_header else None) or [0, 1, 2]
    return positions + [i for i in range(4) if fourth and i not in positions]


def find_column(column: str, names: Sequence[str], width: int) -> int:
    if column.isdecimal():
        return int(column) - 1 if 1 <= int(column) <= width else -1
    if column in names:
        return names.index(column)
    folded = [name.strip().casefold() for name in names]
    return folded.index(column.casefold()) if column.casefold() in folded else -1
