"""Asks whether staged triples look like a graph. Each refusal names the flag that settles the matter."""

from kgdist.errors import KgdistError
from kgdist.importing.staging import Reading, Staging
from kgdist.importing.triples import FALSE, TRUE

FEWEST_RELATIONS = 8  # that could be mistaken entities
SHOWN = 3


def require_graph(staging: Staging) -> None:
    """Refuse what was probably misread."""
    readings = staging.readings
    with_relation, without = ([r for r in readings if ("relation" in r.columns) == has] for has in (True, False))
    if with_relation and without:
        raise KgdistError(
            f"{without[0].origin} has no relations, and {with_relation[0].origin} has. Give it a column of them, "
            "or drop the other's with --columns HEAD,TAIL."
        )
    _refuse_hidden_headers(staging, [r for r in readings if r.first_triple])
    _refuse_false_headers(staging, [r for r in readings if r.guessed_header])
    for reading in {(r.split, r.guessed, *r.columns.values()): r for r in with_relation}.values():
        if "relation" in reading.guessed or reading.columns["relation"].casefold() == "label":
            _refuse_other_relations(staging, reading)
        if {"head", "relation"} <= reading.guessed:
            _refuse_other_orders(staging, reading)
    for reading in {(r.split, r.guessed): r for r in readings if not r.is_chosen}.values():
        _refuse_floats(staging, reading)
    if typed := next((r for r in readings if r.columns.keys() & {"head type", "tail type"}), None):
        _refuse_merged_ids(staging, typed)


def _refuse_hidden_headers(staging: Staging, suspects: list[Reading]) -> None:
    """A first row looks like a header if only other first rows have its values, while relations recur."""
    firsts = [reading.first_triple for reading in suspects]
    rows = staging.count("raw") - len(firsts)
    for row, reading in dict(zip(firsts[::-1], suspects[::-1], strict=True)).items():
        uses = staging.value("SELECT count(*) FROM raw WHERE relation = ?", row[1])
        if "relation" not in reading.columns:  # then words above numbers are the only sign
            others = "SELECT count(*) FROM raw WHERE try_cast(head AS HUGEINT) IS NULL"
            if staging.value(others) > len(firsts) or row[0].isdecimal():
                continue
        elif uses > sum(first[1] == row[1] for first in firsts):
            continue
        uses = staging.value("SELECT count(*) FROM raw WHERE head IN ($1, $2) OR tail IN ($1, $2)", *row[::2])
        relations = staging.value("SELECT count(DISTINCT relation) FROM raw WHERE relation <> ?", row[1])
        if uses <= firsts.count(row) and rows >= 2 * max(1, relations):
            raise KgdistError(
                f"The first row of {reading.origin}, {_listed(row)}, looks like a header. "
                "Pass --header if it is one, and --no-header if it is a triple."
            )


def _refuse_false_headers(staging: Staging, suspects: list[Reading]) -> None:
    """A header's names do not come back as a relation, or as both of its entities."""
    for (head, relation, tail), reading in {r.guessed_header: r for r in suspects}.items():
        is_entity = "bool_or($%d IN (head, tail))"
        query = f"SELECT bool_or(relation = $2) OR ({is_entity % 1} AND {is_entity % 3}) FROM raw"
        if staging.value(query, head, relation, tail):
            raise KgdistError(
                f"The first row of {reading.origin}, {_listed((head, relation, tail))}, reads like a header, but its "
                "values occur in the triples too. Pass --header if it is one, and --no-header if it is a triple."
            )


def _refuse_other_relations(staging: Staging, reading: Reading) -> None:
    """Relations are no fractions, and no marks of truth."""
    column, table = reading.columns["relation"], f"raw_{reading.split}"
    values = staging.table(f"SELECT DISTINCT lower(relation) AS r FROM (FROM {table} LIMIT 100000)")["r"].to_pylist()
    is_truth = set(values) <= {*TRUE, *FALSE} and any(value in FALSE for value in values) and len(values) == 2
    is_truth &= set(values) != {"0", "1"} or "head" not in reading.guessed  # those may be numbered relations
    if is_truth or (all(v.replace(".", "", 1).lstrip("-").isdecimal() for v in values) and "." in "".join(values)):
        flag = "--truth" if is_truth else "--weight"
        raise KgdistError(
            f"Column {column} of {reading.origin} was taken for the relation, and holds {_listed(sorted(values))}. "
            f"Pass {flag} {column} if that is what it holds, or name the roles with --columns HEAD,RELATION,TAIL."
        )


def _refuse_floats(staging: Staging, reading: Reading) -> None:
    """Entities are not ids that a spreadsheet has rounded, ids that are floats at one end only, or weights."""

    def matching(end: str, pattern: str) -> str:
        return f"bool_and(regexp_full_match({end}, '{pattern}'))"

    whole, as_float, rounded = r"\d+", r"\d+\.0", r"\d(\.\d+)?[eE]\+\d\d"
    signs = {
        "has ids such as 1.2E+15, which have lost digits. Save them as text": " OR ".join(
            f"bool_or(regexp_full_match({end}, '{rounded}'))" for end in ("head", "tail")
        ),
        "has ids such as 7.0 at one end and 7 at the other. Save both as integers": " OR ".join(
            f"({matching(a, as_float)} AND {matching(b, whole)})" for a, b in (("head", "tail"), ("tail", "head"))
        ),
    }
    if {"relation", "tail"} <= reading.guessed:
        message = "has fractions for tails. If those are weights, pass --weight 3"
        signs[message] = f"{matching('tail', r'-?\d*\.?\d+')} AND bool_or(regexp_full_match(tail, '-?0?\\.\\d+'))"
    for message, sign in signs.items():
        if staging.value(f"SELECT {sign} FROM (FROM raw_{reading.split} LIMIT 100000)"):
            raise KgdistError(f"{reading.origin} {message}. If they are labels, name the roles with --columns.")


def _refuse_other_orders(staging: Staging, reading: Reading) -> None:
    """Relations are fewer than entities, and are no entities themselves."""
    table, counts = (
        f"raw_{reading.split}",
        ", ".join(f"count(DISTINCT {c}) AS {c}" for c in ("head", "relation", "tail")),
    )
    sample = f"(FROM {table} LIMIT 20000)"  # spares a pass over a large graph that is as it should be
    for source in (sample, table):
        found = staging.table(f"SELECT {counts} FROM {source}").to_pylist()[0]
        fewest, other = sorted(("head", "tail"), key=found.get)
        is_swapped = min(found["relation"], found[other]) >= 2 * found[fewest]
        if found["relation"] < FEWEST_RELATIONS:
            return
        if not is_swapped:  # or one end shares no label with the other, which shares most of the relations
            common = f"(SELECT %s FROM {source} INTERSECT SELECT %s FROM {source})"
            shared = {end: staging.count(common % ("relation", end)) for end in ("head", "tail")}
            fewest = min(shared, key=shared.__getitem__)
            if (
                shared[fewest]
                or 3 * max(shared.values()) < found["relation"]
                or staging.count(common % ("head", "tail"))
            ):
                return
    head, relation, tail = (reading.columns[role] for role in ("head", "relation", "tail"))
    likely = f"{relation},{head},{tail}" if fewest == "head" else f"{head},{tail},{relation}"
    raise KgdistError(
        f"Read as head, relation and tail, {reading.origin} has {found['head']:,} heads, {found['relation']:,} "
        f"relations and {found['tail']:,} tails, so its columns may be in another order. Say which with --columns "
        f"HEAD,RELATION,TAIL: perhaps {likely}, or {head},{relation},{tail} if it was read rightly."
    )


def _refuse_merged_ids(staging: Staging, reading: Reading) -> None:
    query = "SELECT label, min(type) a, max(type) b FROM typed GROUP BY label HAVING a <> b ORDER BY label LIMIT 1"
    for row in staging.table(query).to_pylist():
        columns = ",".join(reading.columns[role] for role in ("head type", "tail type") if role in reading.columns)
        raise KgdistError(
            f"In {reading.origin}, {row['label'][:40]!r} has the types {_listed((row['a'], row['b']))}. If ids are "
            f"unique only within a type, pass --types {columns}. If that is one entity, pass --ignore {columns}."
        )


def lookalikes(staging: Staging, table: str) -> dict[str, object]:
    """The groups of a table's labels that differ only by case, accents, spaces around them, or a last `.` or `.0`."""
    key = "strip_accents(lower(trim(if(suffix(label, '.0'), label[:-3], label), ' .')))"
    groups = f"(SELECT min(label) a, max(label) b FROM {table} GROUP BY {key} HAVING count(*) > 1)"
    found = staging.table(f"SELECT a, b, count(*) OVER () AS count FROM {groups} ORDER BY a LIMIT {SHOWN}").to_pylist()
    return {"count": found[0]["count"] if found else 0, "examples": [[row["a"], row["b"]] for row in found]}


def _listed(values: tuple[str, ...] | list[str]) -> str:
    return ", ".join(repr(value[:40]) for value in values[:SHOWN])
