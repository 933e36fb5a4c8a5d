"""`kgdist components`: the meanings that a model has found for each relation."""

from typing import Any

import numpy as np
import torch

from kgdist.data.dataset import ENTITIES, HEAD, RELATION, RELATIONS, TAIL, Triples, read_table
from kgdist.data.vocabulary import read_labels
from kgdist.distributed.team import Team
from kgdist.errors import require_positive
from kgdist.evaluation.scoring import apply
from kgdist.evaluation.trained import Graph, Trained
from kgdist.runs.run import Run
from kgdist.storage import Location

SAMPLE_PER_RELATION = 1000


def components(run: Location, *, data: Location | None = None, examples: int = 5) -> list[dict[str, Any]]:
    """Each relation with its components, heaviest first. A model that is no mixture has one for each relation.

    A component's `size` is the number of training triples that belong to it, going by a sample of them, and
    its `examples` are the most typical of those.
    """
    require_positive(examples=examples)
    opened = Run(run)
    trained, vocabulary = Trained(opened, Team()), read_table(opened.folder, RELATIONS)
    triples = _sample(Graph(opened, data), vocabulary["triples"].to_numpy())
    scores = apply(trained.model.explain, trained.shards, trained.relations, triples)
    labels, names = (
        read_labels(opened.folder, ENTITIES, triples[:, [HEAD, TAIL]], column) for column in ("label", "name")
    )
    edges = triples[:, RELATION].searchsorted(np.arange(opened.relations + 1))
    weights = trained.relations["weight"].cpu().numpy()
    weights = weights / weights.sum(axis=1, keepdims=True)
    sizes = vocabulary["triples"].to_pylist()
    ids = trained.relations.get("component_id", torch.zeros(weights.shape, dtype=torch.int32)).tolist()

    def describe(relation: int, component: int) -> dict[str, Any]:
        own = slice(edges[relation], edges[relation + 1])
        members = np.flatnonzero(scores[own].argmax(axis=1) == component)
        ranked = triples[own][members[np.argsort(-scores[own][members, component], kind="stable")]]
        return {
            "id": ids[relation][component],
            "weight": float(weights[relation, component]),
            "size": round(sizes[relation] * len(members) / max(1, own.stop - own.start)),
            "examples": [example(head, tail) for head, _, tail in _varied(ranked, examples)],
        }

    def example(head: int, tail: int) -> dict[str, str]:
        named = {f"{end}_name": names[entity] for end, entity in (("head", head), ("tail", tail)) if names[entity]}
        return {"head": labels[head], "tail": labels[tail], **named}

    return [
        {
            "relation": label,
            "components": [describe(r, m) for m in np.argsort(-weights[r], kind="stable") if weights[r, m] > 0],
        }
        for r, label in enumerate(vocabulary["label"].to_pylist())
    ]


def _sample(graph: Graph, sizes: np.ndarray) -> Triples:
    """Some training triples of each relation, sorted by relation."""
    rng = np.random.default_rng(0)
    parts = [t[rng.random(len(t)) * sizes[t[:, RELATION]] < SAMPLE_PER_RELATION] for t in graph.facts("train")]
    triples = np.concatenate(parts)
    return triples[triples[:, RELATION].argsort(kind="stable")]


def _varied(ranked: Triples, count: int) -> list[list[int]]:
    """The first triples, preferring those with entities that no earlier one has."""
    seen: set[int] = set()
    fresh: list[list[int]] = []
    repeats: list[list[int]] = []
    for triple in ranked.tolist():
        ends = {triple[HEAD], triple[TAIL]}
        (repeats if ends & seen else fresh).append(triple)
        seen |= ends
        if len(fresh) == count:
            break
    return (fresh + repeats)[:count]
