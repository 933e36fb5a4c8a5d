"""Turns a part's rows into checked triples, given the roles of its columns."""

from collections.abc import Callable, Iterator
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from kgdist.data.dataset import COLUMNS
from kgdist.errors import KgdistError
from kgdist.importing import names
from kgdist.importing.files import SPLIT_WORDS
from kgdist.importing.options import ReadOptions
from kgdist.importing.roles import ONE_RELATION, TYPES, USUAL, Roles
from kgdist.importing.rows import MAX_ROW_BYTES, Part, as_text, first_true

TRUE = ("1", "+1", "1.0", "true", "t", "yes", "y", "positive", "pos")
FALSE = ("-1", "-1.0", "0", "0.0", "false", "f", "no", "n", "negative", "neg")
_CASES = (str.lower, str.title, str.upper)


def read_triples(part: Part, roles: Roles, options: ReadOptions) -> Iterator[pa.Table]:
    """Tables of head, relation, tail, truth, weight and any of head type and tail type, without blank rows."""
    truth, marks = _Truth(part, roles, options), _UnusedColumns(part, roles.unused)
    for columns, place in part.read([*roles.positions.values(), *roles.unused]):
        given = dict(zip(roles.positions, columns, strict=False))
        texts = {role: as_text(column, place) for role, column in given.items() if role != "weight"}
        filled = _require_labels({role: texts[role] for role in COLUMNS if role in texts}, place, options)
        marks.look_at(columns[len(given) :])
        count = len(filled)
        weights = _weights(given["weight"], filled, place) if "weight" in given else pa.nulls(count, pa.float32())
        table = {
            "head": _qualified("head", texts, part, roles, options),
            "relation": texts["relation"] if "relation" in texts else _repeated(ONE_RELATION, count),
            "tail": _qualified("tail", texts, part, roles, options),
            "truth": truth.of(texts, filled, place),
            "weight": weights,
        }
        result = pa.table(table | {role: texts[role] for role in TYPES if role in texts})
        yield result.filter(filled) if filled.false_count else result
    marks.require_harmless()


def qualify(types: pa.Array, labels: pa.Array) -> pa.Array:
    """The labels `type:id`, for ids that are unique only within a type."""
    return pc.coalesce(pc.binary_join_element_wise(types, labels, pa.scalar(":", pa.large_string())), labels)


def in_id_space(column_name: str, labels: pa.Array) -> pa.Array:
    """The labels of a column, qualified if its name says that they are unique only within a group."""
    return qualify(_repeated(space, len(labels)), labels) if (space := names.id_space(column_name)) else labels


def _qualified(end: str, texts: dict[str, pa.Array], part: Part, roles: Roles, options: ReadOptions) -> pa.Array:
    if options.types:
        return qualify(texts[f"{end} type"], texts[end])
    return in_id_space(part.names[roles.positions[end]], texts[end])


def _repeated(text: str, count: int) -> pa.Array:
    return pa.repeat(pa.scalar(text, pa.large_string()), count)


def _require_labels(texts: dict[str, pa.Array], place: Callable[[int], str], options: ReadOptions) -> pa.Array:
    """Returns which rows are not blank."""
    blank = {role: pc.or_kleene(pc.utf8_is_space(t), pc.equal(t, "")).fill_null(True) for role, t in texts.items()}
    filled = pc.invert(reduce(pc.and_, blank.values()))
    for role, text in texts.items():
        if (row := first_true(pc.greater(pc.binary_length(text), MAX_ROW_BYTES))) is not None:
            raise KgdistError(f"{place(row)}: a label has over {MAX_ROW_BYTES >> 20} MiB.")
        if (row := first_true(pc.and_(blank[role], filled))) is not None:
            raise KgdistError(f"{place(row)}: the {role} is empty.")
    words = {role: pa.array([case(name) for name in USUAL[role][:5] for case in _CASES]) for role in texts}
    may_have_header = options.header is not False and pc.is_in(texts["head"], words["head"]).true_count
    matches = (pc.is_in(texts[role], words[role]) for role in texts)
    if may_have_header and (row := first_true(reduce(pc.and_, matches))) is not None:
        raise KgdistError(f"{place(row)}: a header stands among the triples. Remove it, or pass --no-header.")
    return filled


def _weights(column: pa.Array, filled: pa.Array, place: Callable[[int], str]) -> pa.Array:
    text = column.cast(pa.string()) if pa.types.is_floating(column.type) else as_text(column, place)
    numbers = pc.utf8_trim_whitespace(text)
    is_number = pc.match_substring_regex(numbers, r"^\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$").fill_null(False)
    weights = pc.if_else(is_number, numbers, "inf").cast(pa.float64()).cast(pa.float32())
    if (row := first_true(pc.and_(filled, pc.is_inf(weights)))) is not None:
        raise KgdistError(
            f"{place(row)}: a weight must be a number of 0 or more, such as 0.5, and is {text[row].as_py()!r}."
        )
    return weights


def _folded(text: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_trim_whitespace(text)).fill_null("")


class _Truth:
    """Reads which rows are true. A fourth column that is only a guess may turn out to hold something else."""

    def __init__(self, part: Part, roles: Roles, options: ReadOptions) -> None:
        self._part, self._roles, self._has_false, self._stray = part, roles, False, ""
        self._may_be_other = "truth" in roles.guessed and (bool(options.columns) or not roles.guessed & USUAL.keys())

    def of(self, texts: dict[str, pa.Array], filled: pa.Array, place: Callable[[int], str]) -> pa.Array:
        truth = pa.repeat(not self._part.is_false, len(filled))
        for role, (true, false) in {"truth": (TRUE, FALSE), "negation": ((*FALSE, ""), TRUE)}.items():
            if role not in texts:
                continue
            marks, column = _folded(texts[role]), self._part.column_name(self._roles.positions[role])
            is_false = pc.is_in(marks, pa.array(false))
            truth, self._has_false = pc.and_not(truth, is_false), self._has_false or is_false.true_count > 0
            row = first_true(pc.and_not(filled, pc.is_in(marks, pa.array([*true, *false]))))
            if row is not None and not self._stray:
                self._stray = (
                    f"{place(row)}: column {column} marks rows as true or false, by 1 and -1, 1 and 0, or true and "
                    f"false, and is {texts[role][row].as_py()!r}. If it holds something else, pass --ignore {column}."
                )
        if self._stray and (self._has_false or not self._may_be_other):
            raise KgdistError(self._stray)
        return truth


class _UnusedColumns:
    """Watches for a column without a role that says which rows are false, or which are held out."""

    def __init__(self, part: Part, positions: list[int]) -> None:
        self._part, self._positions = part, positions
        self._values = {position: set[str]() for position in positions}  # until another kind of value shows

    def look_at(self, columns: list[pa.Array]) -> None:
        for position, column in zip(self._positions, columns, strict=True):
            if position not in self._values or pa.types.is_nested(column.type):
                continue
            values = column.unique()[: len(TRUE + FALSE)].to_pylist()
            texts = (v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values if v is not None)
            self._values[position] |= {text.strip().lower() for text in texts} - {""}
            if not self._values[position] <= {*TRUE, *FALSE, *SPLIT_WORDS}:
                del self._values[position]

    def require_harmless(self) -> None:
        for position, values in self._values.items():
            column, listed = self._part.column_name(position), ", ".join(sorted(values))
            start = f"Column {column} of {self._part.origin} holds only {listed}, so it seems to"
            if values & set(FALSE) and names.fold(column) not in names.NUMBER:
                raise KgdistError(
                    f"{start} mark rows as true or false. Pass --truth {column} if it does, and else --ignore {column}."
                )
            if len({SPLIT_WORDS.get(value) for value in values} - {None}) > 1:
                raise KgdistError(f"{start} name each row's split. Save the splits apart, or pass --ignore {column}.")
