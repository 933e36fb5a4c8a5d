"""Checks the rows of a source, whatever its format."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from kgdist.data.dataset import COLUMNS
from kgdist.errors import KgdistError
from kgdist.importing.columns import USUAL_NAMES, ReadOptions

MAX_ROW_BYTES = 1 << 22
_TRUE, _FALSE = ["1", "+1", "1.0"], ["-1", "-1.0"]
_CASES = (str.lower, str.title, str.upper)


class Rows(NamedTuple):
    """A batch of a source's rows, by column."""

    columns: list[pa.Array]  # head, relation, tail and perhaps a fourth
    place: Callable[[int], str]  # says where a row stands in its source


def check_rows(batches: Iterable[Rows], options: ReadOptions) -> Iterator[pa.Table]:
    """Tables of head, relation, tail, truth and weight. Blank rows are left out, and any other flaw is an error."""
    has_false, stray = False, None
    for columns, place in batches:
        texts = [as_text(column, place) for column in columns]
        blank = [pc.or_kleene(pc.utf8_is_space(text), pc.equal(text, "")).fill_null(True) for text in texts]
        filled = pc.invert(reduce(pc.and_, blank))
        for text in texts:
            if (row := _first(pc.greater(pc.binary_length(text), MAX_ROW_BYTES))) is not None:
                raise KgdistError(f"{place(row)}: a label has over {MAX_ROW_BYTES >> 20} MiB.")
        for name, is_blank in zip(COLUMNS, blank, strict=False):
            if (row := _first(pc.and_(is_blank, filled))) is not None:
                raise KgdistError(f"{place(row)}: the {name} is empty.")
        if options.header is not False and (row := _first(_is_header(texts))) is not None:
            raise KgdistError(f"{place(row)}: a header stands among the triples. Remove it, or pass --no-header.")

        truth, weights = pa.repeat(True, len(filled)), pa.nulls(len(filled), pa.float32())
        if options.weight:
            weights = _weights(texts[3], filled, place)
        elif len(texts) == 4:
            marks = pc.utf8_trim_whitespace(texts[3])
            truth = pc.invert(pc.is_in(marks, pa.array(_FALSE)))
            has_false |= truth.false_count > 0
            row = _first(pc.and_(filled, pc.invert(pc.is_in(marks, pa.array(_TRUE + _FALSE)))))
            if stray is None and row is not None:
                stray = f"{place(row)}: the fourth column must be 1 or -1, and is {texts[3][row].as_py()!r}."
            # Once --columns has chosen three, a fourth of other values is no concern of ours.
            if stray and (has_false or not options.columns):
                raise KgdistError(stray + ("" if has_false else " To ignore it, pass --columns."))
        yield pa.table([*texts[:3], truth, weights], names=[*COLUMNS, "truth", "weight"]).filter(filled)


def _weights(text: pa.Array, filled: pa.Array, place: Callable[[int], str]) -> pa.Array:
    numbers = pc.utf8_trim_whitespace(text)
    is_number = pc.match_substring_regex(numbers, r"^\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$").fill_null(False)
    weights = pc.if_else(is_number, numbers, "inf").cast(pa.float64()).cast(pa.float32())
    if (row := _first(pc.and_(filled, pc.is_inf(weights)))) is not None:
        raise KgdistError(
            f"{place(row)}: a weight must be a number of 0 or more, such as 0.5, and is {text[row].as_py()!r}."
        )
    return weights


def as_text(column: pa.Array, place: Callable[[int], str]) -> pa.Array:
    """A column of text, bytes or numbers as UTF-8 text. `place` names a row for errors."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)  # pandas' mark for a missing value
    try:
        return column.cast(pa.large_string())
    except pa.ArrowNotImplementedError as error:
        raise KgdistError(f"{place(0)}: a column holds {column.type}, and labels are text or numbers.") from error
    except pa.ArrowInvalid as error:
        values = (value or b"" for value in column.to_pylist())
        row = next(row for row, value in enumerate(values) if value.decode(errors="replace").encode() != value)
        raise KgdistError(f"{place(row)}: the text is not UTF-8. Save the file as UTF-8.") from error


def _is_header(texts: list[pa.Array]) -> pa.Array:
    words = ([case(name) for name in names for case in _CASES] for names in USUAL_NAMES)
    return reduce(pc.and_, (pc.is_in(text, pa.array(usual)) for text, usual in zip(texts, words, strict=False)))


def _first(mask: pa.Array) -> int | None:
    return pc.index(mask, True).as_py() if mask.true_count else None
