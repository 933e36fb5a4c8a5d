"""What a run's graph and graph model say about pairs of entities."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from kgdist.data.dataset import ENTITIES, HEAD, RELATION, RELATIONS, TAIL, read_table
from kgdist.data.vocabulary import find_ids
from kgdist.distributed.process_group import ProcessGroup
from kgdist.kernels.spec import NONE
from kgdist.runs.run import Run
from kgdist.scoring.known_graph import KnownGraph
from kgdist.scoring.queries import ENTITY_BITS
from kgdist.scoring.trained_model import TrainedModel
from kgdist.scoring.triples import TRIPLES_AT_ONCE, score_triples
from kgdist.storage import Location

Pair = tuple[str, str]


class Knowledge:
    """A run's training triples and scores, looked up by label."""

    def __init__(self, run: Run, data: Location | None) -> None:
        self._run, self._graph, self._trained = run, KnownGraph(run, data), TrainedModel(run, ProcessGroup(), "cpu")
        self.relations: list[str] = read_table(run.folder, RELATIONS)["label"].to_pylist()
        self.untrained_relations = run.untrained(RELATIONS)
        self.warnings = self._trained.warnings + self._graph.warnings

    def ids(self, pairs: list[Pair]) -> np.ndarray:
        """[n, 2], with NONE for an entity that the model was not trained on."""
        ids = find_ids(self._run.folder, ENTITIES, pa.array([label for pair in pairs for label in pair], pa.string()))
        return np.where(np.isin(ids, self._run.untrained(ENTITIES)), NONE, ids).reshape(-1, 2)

    def trained_relations(self, pairs: list[Pair]) -> dict[Pair, list[str]]:
        """The relations that train has from a pair's head to its tail, for the pairs that have any."""
        ids = self.ids(pairs).astype(np.int64)
        pair_of = {head << ENTITY_BITS | tail: pair for (head, tail), pair in zip(ids.tolist(), pairs, strict=True)}
        found = defaultdict(list)
        for triples in self._graph.trained_on():
            keys = triples[:, HEAD].astype(np.int64) << ENTITY_BITS | triples[:, TAIL]
            matches = np.isin(keys, list(pair_of))
            for key, relation in zip(keys[matches].tolist(), triples[matches, RELATION], strict=True):
                found[pair_of[key]].append(self.relations[relation])
        return dict(found)

    def scores(self, ids: np.ndarray) -> np.ndarray:
        """[n, 2] -> [n, relations] the score of each pair with each of the graph's relations."""
        count, trained = len(self.relations), self._trained
        parts = [np.empty((0, count))]
        for first in range(0, len(ids), size := max(1, TRIPLES_AT_ONCE // count)):
            pairs = np.repeat(ids[first : first + size], count, axis=0)
            triples = np.insert(pairs, RELATION, np.arange(len(pairs)) % count, axis=1)
            parts.append(score_triples(trained.model, trained.shards, trained.relations, triples).reshape(-1, count))
        scores = np.concatenate(parts)
        scores[:, self.untrained_relations] = -np.inf
        return scores
