"""A worker's part in a mixture model: it routes its queries to components, and samples triples for revisions."""

import numpy as np
import torch
from torch import Tensor

from kgdist.data.dataset import HEAD, RELATION, TAIL, Dataset, Triples, reverse
from kgdist.kernels.autograd.rows import for_each_triple
from kgdist.kernels.routing import nearest_centres
from kgdist.kernels.spec import NONE, Chunks, Side, Tables
from kgdist.models.base import Model, RelationStatistics
from kgdist.models.mixture.components import Sample
from kgdist.sharding.entity_shards import EntityShards
from kgdist.training.generator import DeviceGenerator
from kgdist.training.round_data import RoundData

MOST_PER_RELATION = 1024
FEWEST_PER_RELATION = 64
MOST_IN_ALL = 1 << 17


def relation_statistics(dataset: Dataset, reciprocal: bool) -> RelationStatistics:
    """The dataset's counts, for each row of the relation tables."""
    return RelationStatistics(
        *(np.tile(dataset.relation_counts(c), 1 + reciprocal) for c in RelationStatistics._fields)
    )


def draw_sample(
    model: Model,
    statistics: RelationStatistics,
    shards: EntityShards,
    relations: Tables,
    resident: Tensor,
    generator: DeviceGenerator,
) -> list[Sample]:
    """A sample of the triples [n, 3] in the buffer, in a list that is empty if none was drawn."""
    rows = len(statistics.triples)
    share = np.clip(MOST_IN_ALL // rows, FEWEST_PER_RELATION, MOST_PER_RELATION) / np.maximum(statistics.triples, 1)
    chances = torch.from_numpy(share).to(generator.device).index_select(0, resident[:, RELATION])
    triples = resident[generator.uniform(len(resident)) < chances].cpu().numpy()
    if not len(triples):
        return []
    if model.config.reciprocal:
        triples = np.concatenate([triples, reverse(triples, rows // 2)])
    relation, ends, births = triples[:, RELATION], triples[:, [HEAD, TAIL]], np.zeros(len(triples))
    component = _components(model, shards.buffer, relations, triples)
    if chance := model.birth_chance(statistics):
        births = for_each_triple(chance, shards.buffer, relations, triples) / np.minimum(share[relation], 1)
    return [Sample(relation, component, shards.ids(ends), shards.buffer[model.revised_on][ends].cpu().numpy(), births)]


def by_components(interval: RoundData, model: Model, relations: Tables) -> list[RoundData]:
    """The triples that train one component, and the others. A GPU's step pays for the most that any query mixes."""
    if interval.triples.is_cpu or "weight" not in relations or relations["weight"].shape[1] == 1:
        return [interval]
    mixes, routed = (relations["weight"] > 0).sum(-1) > 1, model.routed(relations)
    mixes = (mixes if routed is None else mixes & ~routed).view(1 + model.config.reciprocal, -1).any(0)
    is_mixed = mixes[interval.triples[:, RELATION]]
    order, count = is_mixed.argsort(stable=True), int(is_mixed.sum())
    return [interval.take(part) for part in order.split([len(order) - count, count]) if len(part)]


def route(chunks: Chunks, model: Model, entities: Tables, relations: Tables) -> None:
    """Fill in the component of each query whose relation the model routes."""
    routed = model.routed(relations)
    if routed is None or not routed.any():
        return
    weights, rows = relations["weight"], chunks.relation.flatten()
    chunks.component.view(-1)[:] = weights.argmax(-1).where(routed, NONE).index_select(0, rows)
    has_choice = (routed & ((weights > 0).sum(-1) > 1)).index_select(0, rows) & (chunks.known.flatten() != NONE)
    places = has_choice.nonzero()[:, 0]
    known, relation, side, answer = (part.flatten().index_select(0, places) for part in chunks[:4])
    asks_tail = side == Side.TAIL
    triples = torch.stack([known.where(asks_tail, answer), relation, answer.where(asks_tail, known)], dim=1)
    if model.centre_sign:
        components = nearest_centres(entities[model.revised_on], model.centre_sign, relations, triples)
    else:
        components = torch.from_numpy(_components(model, entities, relations, triples.cpu().numpy()))
    chunks.component.view(-1)[places] = components.to(chunks.component)


def _components(model: Model, entities: Tables, relations: Tables, triples: Triples) -> np.ndarray:
    """[n] the one that each triple belongs to. Most relations have only one, and need no arithmetic."""
    weights, relation = relations["weight"].cpu().numpy(), triples[:, RELATION]
    component, has_choice = weights.argmax(axis=1)[relation], (np.count_nonzero(weights, axis=1) > 1)[relation]
    if has_choice.any():
        component[has_choice] = for_each_triple(model.route, entities, relations, triples[has_choice])
    return component
