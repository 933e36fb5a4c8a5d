"""Sums ranks up, in all and by side, relation, category and degree."""

from typing import Any

import numpy as np

from kgdist.arrays import groups
from kgdist.data import vocabulary
from kgdist.data.dataset import ENTITIES, HEAD, RELATION, RELATIONS, TAIL, Triples, fan_outs, read_table
from kgdist.evaluation.ranking import Metrics, summarise
from kgdist.runs.run import Run

CATEGORIES = ("1-1", "1-N", "N-1", "N-N")
MANY = 1.5  # tails per head, or heads per tail
DEGREES = {"0": 0, "1-3": 1, "4-9": 4, "10-99": 10, "100-999": 100, "1000+": 1000}  # by their least
SIDES = {None: [0, 1], "tail": [0], "head": [1]}  # the rows of the ranks


def break_down(run: Run, ranks: dict[str, np.ndarray], triples: Triples, side: str | None) -> dict[str, Any]:
    """The metrics of each kind of ranks [2, n]. With a `side`, only `head` and `tail` have those of the other."""

    def metrics(index: Any) -> dict[str, Metrics]:
        return {kind: summarise(own[index]) for kind, own in ranks.items()}

    def sides(members: np.ndarray) -> dict[str, Any]:
        return {"head": metrics((1, members)), "tail": metrics((0, members))}

    def part(members: np.ndarray) -> dict[str, Any]:
        return {"triples": len(members), **metrics(np.ix_(rows, members)), **sides(members)}

    table, relation, rows = read_table(run.folder, RELATIONS), triples[:, RELATION], SIDES[side]
    labels, (many_tails, many_heads) = table["label"].to_pylist(), fan_outs(table) >= MANY
    category = many_tails + 2 * many_heads
    answers = triples[:, [TAIL, HEAD]].T[rows].ravel()
    degrees = vocabulary.describe(run.folder, ENTITIES, answers, "degree")["degree"].to_numpy()
    return {
        **metrics(rows),
        "by_side": sides(np.arange(len(relation))),
        "by_relation": {labels[r]: part(own) | {"category": CATEGORIES[category[r]]} for r, own in groups(relation)},
        "by_category": {CATEGORIES[c]: part(own) for c, own in groups(category[relation])},
        "by_degree": {
            list(DEGREES)[band]: {
                "questions": len(own),
                **metrics((np.array(rows)[own // len(triples)], own % len(triples))),
            }
            for band, own in groups(np.searchsorted(list(DEGREES.values()), degrees, side="right") - 1)
        },
    }
