"""A worker's part in finding TransG's components: it shows the relation store a sample of its triples."""

import numpy as np
import torch

from kgdist.config import ModelConfig
from kgdist.data.dataset import RELATION, Dataset, Triples
from kgdist.distributed.components import Sample
from kgdist.distributed.shards import EntityShards
from kgdist.evaluation.questions import ask, ask_both_sides
from kgdist.kernels.reference.scoring import explain
from kgdist.kernels.spec import Formula, Tables

MOST_PER_RELATION = 1024
FEWEST_PER_RELATION = 64
MOST_IN_ALL = 1 << 17
SYMMETRIC_SHARE = 0.5


class Mixture:
    def __init__(self, config: ModelConfig, dataset: Dataset) -> None:
        self._config, self._relations = config, dataset.relations
        self._sizes = dataset.relation_counts("triples")
        self._per_relation = np.clip(MOST_IN_ALL // dataset.relations, FEWEST_PER_RELATION, MOST_PER_RELATION)
        mirrored, loops = dataset.relation_counts("mirrored"), dataset.relation_counts("loops")
        # [R] whether train mostly has (t, r, h) beside (h, r, t), and rarely (h, r, h).
        self.symmetric = np.tile(
            (mirrored > SYMMETRIC_SHARE * self._sizes) & (20 * loops < self._sizes), 1 + config.reciprocal
        )

    def is_due(self, epoch: int) -> bool:
        return epoch % self._config.birth_interval == 0

    def irreflexive(self, relations: Tables) -> np.ndarray:
        """[R] where an entity should be a negative for its own queries.

        Nothing else keeps the +u and -u of a symmetric relation from shrinking to zero. With one component
        that negative only does harm.
        """
        return self.symmetric & ((relations["weight"] > 0).sum(-1) > 1).cpu().numpy()

    def sample(
        self, formula: Formula, shards: EntityShards, relations: Tables, triples: Triples, rng: np.random.Generator
    ) -> Sample:
        triples = triples[rng.random(len(triples)) * self._sizes[triples[:, RELATION]] < self._per_relation]
        if self._config.reciprocal:
            asked = ask_both_sides(triples, self._relations, reciprocal=True)
        else:
            asked = ask(triples, np.ones(len(triples)), self._relations, reciprocal=False)
        rows = np.stack([asked.known, asked.answer], axis=1)
        vectors, relation = (shards.arena["vector"][rows], torch.tensor(asked.relation, device=shards.device).long())
        scores = explain(formula, relations, vectors[:, 0], relation, vectors[:, 1])
        return Sample(asked.relation, scores.argmax(-1).cpu().numpy(), shards.ids(rows), vectors.cpu().numpy())
