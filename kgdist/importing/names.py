"""The names that well-known tools give to columns. Where a table has several for one role, the first counts."""

import re
from collections.abc import Sequence

_words = str.split
_ENDS = (
    "head subject source src from start x node1 entity1 sub subj h s",
    "tail object target dst to end y node2 entity2 obj dest destination t o",
)
HEAD, TAIL = (
    [
        word + ending
        for ending in ("", "index", "id", "node", "nodeid", "entity", "name", "label")
        for word in words.split()
        if word + ending not in ("x", "y")
    ]
    for words in _ENDS
)
HEAD_TYPE, TAIL_TYPE = (
    [word + ending for word in words.split() for ending in ("type", "kind", "category", "class", "labels")]
    for words in _ENDS
)
RELATION = _words(
    "relation predicate rel relationship relationtype relationshiptype reltype edgetype edgelabel metaedge relationid "
    "relationname relationlabel property pred interaction edge type r p label"
)
TRUTH = _words("truth istrue ispositive")
NEGATION = _words("negated isnegated isnegative isfalse")
NUMBER = _words("weight weights score confidence probability value count distance dist rating time timestamp date")

ENTITY = _words("id nodeindex nodeid entityid identifier node label entity")
ENTITY_NAME = _words("name nodename entityname displayname title symbol")
ENTITY_TYPE = _words("type nodetype entitytype kind category class nodelabels labels")


def fold(name: str) -> str:
    """A name without its case and punctuation, and without the notes in Neo4j's and Gremlin's headers."""
    name = re.sub(r"\(.*\)$", "", name.strip())
    if name in (":LABEL", "~label"):  # of a node or an edge, and no identifier
        return "type"
    if role := re.search(r":(START_ID|END_ID|TYPE|ID)$", name):
        name = role[1]
    return re.sub(r":(int|long|float|double|boolean|string)$|[\W_]", "", name.casefold())


def find_named(usual: Sequence[str], names: Sequence[str]) -> int | None:
    """The position of the column with the first of the usual names that any has."""
    folded = list(map(fold, names))
    return next((folded.index(name) for name in usual if name in folded), None)


def find_column(column: str, names: Sequence[str], width: int) -> int | None:
    """The position from 0 of a column that a user gives by name or by number."""
    if column.isdecimal():
        return int(column) - 1 if 1 <= int(column) <= width else None
    if column in names:
        return names.index(column)
    folded = [name.strip().casefold() for name in names]
    return folded.index(column.casefold()) if column.casefold() in folded else None


def id_space(name: str) -> str | None:
    """The group within which a Neo4j column's ids are unique, as in :START_ID(Person)."""
    return found[1] if (found := re.search(r"[:_]ID\((.+)\)$", name.strip())) else None


def is_header(row: Sequence[str]) -> bool:
    """Whether a row names the head and the tail, or is just one of those and the relation."""
    head, relation, tail = (find_named(usual, row) is not None for usual in (HEAD, RELATION, TAIL))
    has_words = any(len(fold(name)) > 1 for name in row)  # `s` and `t` alone could well be entities
    return (head and tail and (has_words or relation)) or (len(row) == 2 and has_words and relation and (head or tail))


def is_node_header(row: Sequence[str]) -> bool:
    """Whether a row starts with an entity's id, and names its name or its type."""
    return find_named(ENTITY[:5], row[:1]) is not None and find_named(ENTITY_NAME + ENTITY_TYPE, row) is not None
