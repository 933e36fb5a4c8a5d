"""Gives each column of a table of triples its role, by the user's flags, by its name, or else by its position."""

from dataclasses import dataclass

from kgdist.errors import KgdistError
from kgdist.importing import names
from kgdist.importing.options import ReadOptions
from kgdist.importing.rows import Part

ONE_RELATION = "linked_to"  # of a plain edge list
USUAL = {"head": names.HEAD, "relation": names.RELATION, "tail": names.TAIL}
TYPES = {"head type": names.HEAD_TYPE, "tail type": names.TAIL_TYPE}


@dataclass(frozen=True)
class Roles:
    """Positions count a part's own columns, and then those that its folders give."""

    positions: dict[str, int]  # of head, tail and any of relation, weight, truth, negation, head type and tail type
    guessed: frozenset[str]  # the roles that neither a flag nor a name gave
    unused: list[int]  # the other columns, unless the user has said to ignore them

    def described(self, part: Part) -> dict[str, str]:
        """The column of each role, as messages name it."""
        return {role: part.column_name(position) for role, position in self.positions.items()}


def assign_roles(part: Part, options: ReadOptions) -> Roles:
    """The roles of a part's columns."""
    flagged = {"weight": options.weight, "truth": options.truth} | dict(zip(TYPES, options.types, strict=False))
    flagged |= dict(zip(USUAL if len(options.columns) == 3 else ("head", "tail"), options.columns, strict=False))
    positions = {role: _require(part, column) for role, column in flagged.items() if column}
    if len(set(positions.values())) < len(positions):
        raise KgdistError(f"The flags give one column of {part.origin} two roles.")
    ignored = {names.find_column(column, part.names, len(part.names)) for column in options.ignore}

    def free() -> list[int]:
        return [place for place in range(len(part.names)) if place not in {*positions.values(), *ignored}]

    by_name = ({} if options.columns else USUAL) | ({} if options.types else TYPES)
    for role, usual in (
        by_name | ({} if options.truth else {"truth": names.TRUTH, "negation": names.NEGATION})
    ).items():
        if (found := names.find_named(usual, [part.names[place] for place in free()])) is not None:
            positions[role] = free()[found]
    if "truth" in positions and names.fold(part.names[positions["truth"]]) in (*names.NEGATION, "negative", "false"):
        positions["negation"] = positions.pop("truth")
    if len(positions.keys() & {"head", "tail"}) == 1:  # one familiar name among strange ones tells little
        positions.pop("head", None), positions.pop("tail", None)
    if "head" not in positions and names.fold(part.names[positions.get("relation", 0)]) in ("label", "type", "r", "p"):
        positions.pop("relation", None)

    if "head" not in positions and names.is_node_header(part.first_row):
        raise KgdistError(
            f"{part.origin} looks like a table of entities: {part.listed()}. Pass it with --entities, and only the "
            "triples with --train. If it holds triples, name their columns with --columns."
        )

    named = set(positions)
    spare = [place for place in free() if place < part.width and names.fold(part.names[place]) not in names.NUMBER]
    has_fourth = part.width == 4 and len(spare) > (0 if options.columns else len(USUAL.keys() - named))
    if options.is_held_out and has_fourth and not named & {"truth", "negation"}:
        positions["truth"] = spare.pop()
    if missing := [role for role in USUAL if role not in named and not options.columns]:
        missing = [role for role in missing if role != "relation" or len(spare) >= len(missing)]
        if len(spare) != len(missing):
            raise _unclear(part)
        positions |= dict(zip(missing, spare, strict=True))
    return Roles(positions, frozenset(positions.keys() - named), free())


def _require(part: Part, column: str) -> int:
    if (position := names.find_column(column, part.names, len(part.names))) is None:
        raise KgdistError(f"{part.origin} has no column {column!r}. Its {part.width} columns are: {part.listed()}.")
    return position


def _unclear(part: Part) -> KgdistError:
    if part.width < 3:
        return KgdistError(
            f"{part.origin} needs columns for head, relation and tail, and has only: {part.listed()}. "
            "If that is several, --separator says what parts them."
        )
    return KgdistError(
        f"{part.origin} has {part.width} columns: {part.listed()}. Choose three with --columns HEAD,RELATION,TAIL. "
        "--truth names a column that marks rows as true or false, and --weight one of weights."
    )
