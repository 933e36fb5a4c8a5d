"""Generated sentences for a graph's triples, to test relation extraction where no real text covers the graph."""

import random
from collections.abc import Sequence

import pyarrow as pa

Triple = tuple[str, str, str]

FILLER = ["reportedly", "once", "also", "indeed", "still", "now", "often", "then"]


def sentences_for(triples: Sequence[Triple], graph: Sequence[Triple], seed: int) -> pa.Table:
    """A sentence for each triple, and as many for unrelated pairs, which have the relation NA.

    A true sentence has one of its relation's three cue words nine times in ten. So does every second false one,
    and text alone cannot tell those from the true.
    """
    rng, related = random.Random(seed), {(head, tail) for head, _, tail in graph}
    relations, entities = sorted({triple[1] for triple in graph}), sorted({e for pair in related for e in pair})
    cues = {relation: [f"cue{number}{letter}" for letter in "abc"] for number, relation in enumerate(relations)}

    def row(head: str, relation: str, tail: str, words: list[str]) -> dict[str, str]:
        sentence = f"{head} {rng.choice(FILLER)} {rng.choice(words)} {tail} {rng.choice(FILLER)}."
        return {"head": head, "relation": relation, "tail": tail, "sentence": sentence}

    rows = []
    for head, relation, tail in triples:
        rows.append(row(head, relation, tail, cues[relation] if rng.random() < 0.9 else FILLER))
        while (pair := tuple(rng.sample(entities, 2))) in related:
            pass
        rows.append(row(pair[0], "NA", pair[1], cues[relation] if rng.random() < 0.5 else FILLER))
    return pa.Table.from_pylist(rng.sample(rows, len(rows)))
