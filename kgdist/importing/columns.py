"""Which columns of a table hold the head, the relation and the tail."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kgdist.errors import KgdistError

USUAL_NAMES = (("head", "subject", "source"), ("relation", "predicate"), ("tail", "object", "target"))


@dataclass(frozen=True)
class ReadOptions:
    """What the user, or the command, says about a source's columns."""

    columns: tuple[str, ...] | None = None  # names, or positions from 1
    header: bool | None = None  # None to tell from the first row
    has_truth: bool = False  # whether a fourth column may mark rows as true or false
    fewest_columns: int = 3
    weight: str | None = None  # a column, which then comes fourth

    @property
    def by_name(self) -> bool:
        """Whether a column is given by name, so that there must be a header."""
        return any(not column.isdecimal() for column in (*(self.columns or ()), self.weight or "1"))


def parse_columns(columns: str | Sequence[str | int] | None) -> tuple[str, ...] | None:
    """The three columns of `--columns`."""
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
    if len(names) == 2 and (head, relation, tail).count(-1) == 1:
        return [head, relation, tail]  # questions for the third
    if min(head, tail) < 0:
        return None
    if relation < 0:
        relation = next((i for i in range(len(names)) if i not in (head, tail)), -1)
    return [head, relation, tail] if relation >= 0 else None


def choose_columns(origin: str, first_row: Sequence[str], is_header: bool, options: ReadOptions) -> list[int]:
    """The positions of the head, the relation, the tail and, if there is one, the weight or the truth."""
    width, found = len(first_row), _listed(first_row)
    if width < 3:
        raise KgdistError(f"{origin} needs columns for head, relation and tail, and has only: {found}.")
    if options.weight:
        weight = _require_column(origin, options.weight, first_row, is_header)
        others = [position for position in range(width) if position != weight]
        if options.columns:
            positions = choose_columns(origin, first_row, is_header, replace(options, weight=None))
        else:
            rest = [first_row[position] for position in others]
            positions = [others[i] for i in choose_columns(origin, rest, is_header, replace(options, weight=None))]
        if weight in positions:
            raise KgdistError(f"--weight and --columns name the same column of {origin}.")
        return [*positions, weight]
    fourth = options.has_truth and width == 4
    if options.columns:
        positions = [_require_column(origin, column, first_row, is_header) for column in options.columns]
        if len(set(positions)) < 3:
            raise KgdistError(f"--columns names one column of {origin} twice.")
    elif width > 3 and not fourth:
        raise KgdistError(f"{origin} has {width} columns: {found}. Choose three with --columns HEAD,RELATION,TAIL.")
    else:
        positions = (usual_positions(first_row) if is_header else None) or [0, 1, 2]
    return positions + [i for i in range(4) if fourth and i not in positions]


def _require_column(origin: str, column: str, first_row: Sequence[str], is_header: bool) -> int:
    if (position := find_column(column, first_row if is_header else (), len(first_row))) < 0:
        raise KgdistError(f"{origin} has no column {column!r}. Its {len(first_row)} columns are: {_listed(first_row)}.")
    return position


def _listed(row: Sequence[str]) -> str:
    return ", ".join(repr(value[:40]) for value in row)


def find_column(column: str, names: Sequence[str], width: int) -> int:
    """The position from 0 of a column that is given by name or by number, or -1."""
    if column.isdecimal():
        return int(column) - 1 if 1 <= int(column) <= width else -1
    if column in names:
        return names.index(column)
    folded = [name.strip().casefold() for name in names]
    return folded.index(column.casefold()) if column.casefold() in folded else -1
