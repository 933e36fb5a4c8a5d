"""`kgdist components`: the components that a model has found for each relation."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import torch

from kgdist.data.dataset import ENTITIES, HEAD, RELATION, RELATIONS, TAIL, Triples, read_table
from kgdist.data.vocabulary import describe
from kgdist.distributed.process_group import ProcessGroup
from kgdist.errors import KgdistError, require_positive
from kgdist.isolation import torch_defaults
from kgdist.models.registry import ModelChoice
from kgdist.runs.run import Run
from kgdist.scoring.known_graph import KnownGraph
from kgdist.scoring.trained_model import TrainedModel
from kgdist.scoring.triples import apply
from kgdist.storage import Location

SAMPLE_PER_RELATION = 1000


@torch_defaults()
def components(
    run: Location, *, data: Location | None = None, examples: int = 5, model: ModelChoice | None = None
) -> list[dict[str, Any]]:
    """Each relation with its components, heaviest first. A model that is no mixture has one for each relation.

    A component's `size` is the number of training triples that belong to it, going by a sample of them, and
    its `examples` are the most typical of those.
    """
    require_positive(examples=examples)
    return ComponentSample(opened := Run(run, model), KnownGraph(opened, data), SAMPLE_PER_RELATION).describe(examples)


class ComponentSample:
    """About `sample_size` training triples of each relation, and the components that they belong to."""

    def __init__(self, run: Run, graph: KnownGraph, sample_size: int, trained: TrainedModel | None = None) -> None:
        self._run, self._trained = run, trained or TrainedModel(run, ProcessGroup(), "cpu")
        self._vocabulary = read_table(run.folder, RELATIONS)
        rng, sizes = np.random.default_rng(0), self._vocabulary["triples"].to_numpy()
        triples = np.concatenate(
            [t[rng.random(len(t)) * sizes[t[:, RELATION]] < sample_size] for t in graph.training_triples()]
        )
        if not len(triples):
            raise KgdistError(f"The run {run.folder} knows no training triple of {graph.dataset.folder}.")
        self._triples = triples[triples[:, RELATION].argsort(kind="stable")]
        self._fits = apply(self._trained.model.explain, self._trained.shards, self._trained.relations, self._triples)
        edges = self._triples[:, RELATION].searchsorted(np.arange(run.relations + 1))
        self._parts = list(map(slice, edges, edges[1:]))
        weights = self._trained.relations["weight"].cpu().numpy()
        self._weights = weights / weights.sum(axis=1, keepdims=True)
        self._heaviest_first = np.argsort(-weights, axis=1, kind="stable")

    def describe(self, examples: int) -> list[dict[str, Any]]:
        """See `components`."""
        ids = self._trained.relations.get("component_id", torch.zeros(self._weights.shape, dtype=torch.int32)).tolist()
        relations, pairs = [], []
        for r, (row, own) in enumerate(zip(self._vocabulary.to_pylist(), self._parts, strict=True)):
            fits, found = self._fits[own], []
            for m in self._heaviest_first[r, : np.count_nonzero(self._weights[r])]:
                members = np.flatnonzero(fits.argmax(axis=1) == m)
                ranked = self._triples[own][members[np.argsort(-fits[members, m], kind="stable")]]
                pairs += (typical := [{"head": h, "tail": t} for h, _, t in _varied(ranked, examples)])
                size = round(row["triples"] * len(members) / max(1, len(fits)))
                found.append({"id": ids[r][m], "weight": float(self._weights[r, m]), "size": size, "examples": typical})
            relations.append({"relation": row["label"], "triples": row["triples"], "components": found})
        self._label(pairs)
        return relations

    def offsets(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each relation, its triples' t - h [n, D], and their components' places [n] in `describe`."""
        shards, relations = self._trained.shards, self._trained.relations
        offsets = apply(lambda h, _, t: t.vector - h.vector, shards, relations, self._triples)
        for order, own in zip(self._heaviest_first, self._parts, strict=False):
            yield offsets[own], order.argsort()[self._fits[own].argmax(axis=1)]

    def _label(self, pairs: list[dict[str, Any]]) -> None:
        """Put labels and names in place of the ids."""
        ids = np.array([list(pair.values()) for pair in pairs], dtype=np.int64).ravel()
        entities = iter(describe(self._run.folder, ENTITIES, ids, "label", "name").to_pylist())
        for pair, end in product(pairs, ("head", "tail")):
            entity = next(entities)
            pair |= {end: entity["label"]} | ({f"{end}_name": entity["name"]} if entity["name"] else {})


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
