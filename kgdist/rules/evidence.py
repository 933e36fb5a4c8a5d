"""What paths say about the candidates for some questions, and how much that adds to their scores."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from kgdist import machine
from kgdist.arrays import NONE
from kgdist.data.dataset import Triples
from kgdist.rules.mining import Rules
from kgdist.rules.walks import FEATURES, SIMILAR_ENTITIES, Edges, Routes, follow, gather_evidence, likeness

LISTED = 50_000  # candidates of a question that are looked at
KEPT, KEPT_FACTS = 300, 100  # of those that train lacks as answers, and of those that it has
SHARPNESS = 4  # the power of a similar entity's cosine that is its vote
TERMS = 2 * FEATURES
RESOURCE_TERMS = [FEATURES - 1, TERMS - 1]


class Evidence(NamedTuple):
    """For n questions. A row of `ids` has each candidate once, and ends in NONE."""

    ids: np.ndarray  # [n, K]
    terms: np.ndarray  # [n, K, TERMS], none of them negative


class PathFinder:
    """Gathers evidence from the edges by the rules."""

    def __init__(self, edges: Edges, rules: Rules) -> None:
        self.edges, self.rules = edges, rules
        self._pool, self._scratch = ThreadPoolExecutor(machine.cores()), threading.local()

    def evidence(self, known: np.ndarray, steps: np.ndarray) -> Evidence:
        """For the questions of where a step [n] leads from a known entity [n]."""
        shape = len(known), KEPT + KEPT_FACTS
        found = Evidence(np.full(shape, NONE, np.int32), np.zeros((*shape, TERMS), np.float32))

        def fill(rows: np.ndarray) -> None:
            for row in rows:
                ids, terms = self._one(int(known[row]), int(steps[row]))
                found.ids[row, : len(ids)], found.terms[row, : len(ids)] = ids, terms

        list(
            (self._pool.map if len(known) > 1 else map)(
                fill, np.array_split(np.arange(len(known)), 1 + len(known) // 64)
            )
        )
        return found

    def routes(self, start: int, step: int, end: int) -> Iterator[tuple[float, Triples]]:
        """For each rule of the step that leads from one entity to the other, its confidence and one route's triples."""
        routes, relations = Routes.allocate(), self.edges.relations
        for _, path, confidence in zip(*self.rules.of(step), strict=True):
            found = routes.entities[: follow(self.edges, start, path, routes)]
            if len(arriving := np.flatnonzero(found[:, 0] == end)):
                steps = path[path != NONE]
                stops = [start, *found[arriving[routes.resources[arriving].argmax()], 1 : len(steps)], end]
                triples = np.stack([stops[:-1], steps % relations, stops[1:]], axis=1)
                yield float(confidence), np.where(steps[:, None] < relations, triples, triples[:, ::-1])

    def _one(self, entity: int, step: int) -> tuple[np.ndarray, np.ndarray]:
        if not hasattr(self._scratch, "places"):
            self._scratch.places = np.full(len(self.edges.norms), NONE, np.int32)
        places, listed, cosines = self._scratch.places, np.empty(LISTED, np.int32), np.empty(LISTED, np.float32)
        best = _largest(cosines[: likeness(self.edges, entity, places, listed, cosines)], SIMILAR_ENTITIES)
        votes, (_, paths, confidences) = cosines[best] ** SHARPNESS, self.rules.of(step)
        votes /= votes.sum() + np.float32(1e-6)
        features, is_known = gather_evidence(
            self.edges, entity, step, paths, confidences, listed[best], votes, places, listed, Routes.allocate()
        )
        strength = features[:, 0] + features[:, 1] / 10 + features[:, 2] + features[:, 3]
        groups = (np.flatnonzero(~is_known), KEPT), (np.flatnonzero(is_known), KEPT_FACTS)
        kept = np.concatenate([members[_largest(strength[members], count)] for members, count in groups])
        return listed[kept], np.hstack([np.log1p(features[kept]), np.log1p(1000 * features[kept])])


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    return np.arange(len(values)) if len(values) <= count else values.argpartition(-count)[-count:]
