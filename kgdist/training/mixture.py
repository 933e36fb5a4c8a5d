"""A worker's part in components: it routes and samples its triples, and says which rule the store should apply."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from kgdist.data.dataset import HEAD, RELATION, TAIL, Dataset, Triples, reverse
from kgdist.distributed.shards import EntityShards
from kgdist.kernels.free.rows import for_each_triple
from kgdist.kernels.spec import NONE, Chunks, Side, Tables
from kgdist.meanings.clustering import cluster
from kgdist.meanings.components import Rule, Sample
from kgdist.meanings.restaurant import chinese_restaurant
from kgdist.meanings.splitting import EARLY_EPOCHS, split_and_join
from kgdist.models.base import Model
from kgdist.models.transg import TransG
from kgdist.training.dice import Dice

MOST_PER_RELATION = 1024
FEWEST_PER_RELATION = 64
MOST_IN_ALL = 1 << 17
SYMMETRIC_SHARE = 0.5
PROGRAM_FIRST_BIRTH = 10


class Mixture:
    def __init__(self, model: Model, dataset: Dataset) -> None:
        self._model, self._config, self._relations = model, model.config, dataset.relations
        sizes, mirrored, loops = (
            np.tile(dataset.relation_counts(name), 1 + model.config.reciprocal)
            for name in ("triples", "mirrored", "loops")
        )
        self._share = np.clip(MOST_IN_ALL // len(sizes), FEWEST_PER_RELATION, MOST_PER_RELATION) / np.maximum(sizes, 1)
        # [R] whether train mostly has (t, r, h) beside (h, r, t), and rarely (h, r, h).
        has_few_loops = 20 * loops < sizes
        self._symmetric = (mirrored > SYMMETRIC_SHARE * sizes) & has_few_loops
        self._asked_irreflexive = model.whole_config.negatives.own_entity & has_few_loops
        self._form = self._config.form if isinstance(model, TransG) else None
        self._concentration = self._config.concentration
        if self._form == "program":
            self._concentration *= dataset.relations / dataset.triples["train"]

    def clustering(self) -> Rule:
        return partial(cluster, self._config.clustering)

    def rule_after(self, epoch: int) -> Rule | None:
        """What is due at the end of an epoch."""
        if self._form is None or epoch % self._config.birth_interval or self._config.max_components == 1:
            return None
        if self._form == "default":
            # Meanings show early, so later revisions come at doubling intervals.
            is_due = epoch <= EARLY_EPOCHS or (epoch // self._config.birth_interval).bit_count() == 1
            return partial(split_and_join, self._symmetric, epoch) if is_due else None
        if self._form == "program" and epoch < PROGRAM_FIRST_BIRTH:
            return None
        return partial(chinese_restaurant, self._concentration, self._config.weights == "counts")

    def irreflexive(self, relations: Tables) -> Tensor:
        """[R] where an entity should be a negative for its own queries.

        Nothing else keeps the +u and -u of a symmetric relation from shrinking to zero. With one component
        that negative only does harm there. For other relations it is the user's choice.
        """
        is_split = ((relations["weight"] > 0).sum(-1) > 1).cpu().numpy() & (self._form == "default")
        marks = np.where(self._symmetric, is_split, self._asked_irreflexive)
        return torch.from_numpy(marks).to(relations["weight"].device)

    def sample(self, shards: EntityShards, relations: Tables, resident: Tensor, dice: Dice) -> list[Sample]:
        """A sample of triples in the arena, in a list that is empty if none was drawn."""
        chances = torch.from_numpy(self._share).to(dice.device).index_select(0, resident[:, RELATION])
        triples = resident[dice.uniform(len(resident)) < chances].cpu().numpy()
        if not len(triples):
            return []
        if self._config.reciprocal:
            triples = np.concatenate([triples, reverse(triples, self._relations)])
        relation, ends, births = triples[:, RELATION], triples[:, [HEAD, TAIL]], np.zeros(len(triples))
        component = _components(self._model, shards.arena, relations, triples)
        if isinstance(self._model, TransG) and self._form != "default":
            chance = partial(self._model.birth_chance, concentration=self._concentration)
            births = for_each_triple(chance, shards.arena, relations, triples) / np.minimum(self._share[relation], 1)
        vectors = shards.arena.get("anchor", shards.arena["vector"])[ends].cpu().numpy()
        return [Sample(relation, component, shards.ids(ends), vectors, births)]


def route(chunks: Chunks, model: Model, entities: Tables, relations: Tables) -> None:
    """Fill in the component of each query whose relation the model routes."""
    routed = model.routed(relations)
    if routed is None or not routed.any():
        return
    weights, rows = relations["weight"], chunks.relation.flatten()
    chunks.component.view(-1)[:] = weights.argmax(-1).where(routed, NONE).index_select(0, rows)
    has_choice = (routed & ((weights > 0).sum(-1) > 1)).index_select(0, rows) & (chunks.known.flatten() != NONE)
    places = has_choice.nonzero()[:, 0]
    known, relation, side, answer = (part.flatten().index_select(0, places).cpu().numpy() for part in chunks[:4])
    triples = np.where(side == Side.TAIL, [known, relation, answer], [answer, relation, known]).T
    components = torch.from_numpy(_components(model, entities, relations, triples))
    chunks.component.view(-1)[places] = components.to(chunks.component)


def _components(model: Model, entities: Tables, relations: Tables, triples: Triples) -> np.ndarray:
    """[n] the one that each triple belongs to. Most relations have only one, and need no arithmetic."""
    weights, relation = relations["weight"].cpu().numpy(), triples[:, RELATION]
    component, has_choice = weights.argmax(axis=1)[relation], (np.count_nonzero(weights, axis=1) > 1)[relation]
    if has_choice.any():
        component[has_choice] = for_each_triple(model.route, entities, relations, triples[has_choice])
    return component
