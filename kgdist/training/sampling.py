"""Turns triples into chunks of queries with their negatives, on the device that holds them."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from kgdist.config import Config
from kgdist.data.dataset import RELATION
from kgdist.kernels.spec import NONE, Chunks, Formula, ScoreFunction, Side
from kgdist.scoring.queries import Queries, make_queries, queries_for_both_sides
from kgdist.training.generator import DeviceGenerator
from kgdist.training.round_data import RoundData

FILTER_TRIES = 32
LEAST_NEGATIVES = 0.25  # the share of `negatives.count` that the shortest chunk gets
PADDING = (NONE, 0, Side.TAIL, 0, NONE, 1)  # known, relation, side, answer, own negative and weight


class Sampler:
    """Draws the sides and the negatives, as the settings `negatives.*` say."""

    def __init__(self, config: Config, fan_outs: np.ndarray) -> None:
        """`fan_outs` is [2, relations]: tails per head and heads per tail."""
        self._negatives, self._reciprocal = config.negatives, config.model.reciprocal
        self._relations, self._sides = fan_outs.shape[1], config.negatives.sides
        self._chunk_size = config.chunk_size
        self._head_chance = torch.from_numpy(fan_outs[0] / fan_outs.sum(axis=0))
        if config.negatives.side == "unif":
            self._head_chance[:] = 0.5

    def arrange(self, resident: RoundData, formula: Formula | ScoreFunction, generator: DeviceGenerator) -> RoundData:
        """If a chunk has one relation, put each relation's triples in runs, so that few intervals get a short chunk."""
        if (isinstance(formula, Formula) and not formula.is_projected) or not len(resident.triples):
            return resident
        order = self._order_by_key(resident.triples[:, RELATION], generator).flatten()
        return resident.take(order[order != NONE])

    def chunks(
        self, resident: RoundData, formula: Formula | ScoreFunction, irreflexive: Tensor, generator: DeviceGenerator
    ) -> Chunks:
        """With shared negatives, a query of a relation row marked `irreflexive` [R] also meets its own entity."""
        triples, pool, is_filtered = resident.triples, resident.pool, self._negatives.kind == "filtered"
        if is_filtered:
            head_chance = self._head_chance.to(generator.device).index_select(0, triples[:, RELATION])
            for_head = generator.uniform(len(triples)) < head_chance
            side = 1 - 2 * for_head.int()
            queries = make_queries(triples, side, self._relations, self._reciprocal)
            column = (RELATION + side).long()  # HEAD or TAIL
            own_negative = _draw_filtered(resident, column, queries.answer, generator)
        else:
            queries = queries_for_both_sides(triples, self._relations, self._reciprocal)
            is_own_negative = irreflexive.index_select(0, queries.relation) & (queries.known != queries.answer)
            own_negative = queries.known.where(is_own_negative, NONE)

        weight = torch.ones(len(triples), device=generator.device) if resident.weights is None else resident.weights
        columns = [*queries, own_negative, weight.repeat(self._sides)]
        if (keys := self._keys(formula, queries, resident)) is None:
            known, relation, side, answer, own_negative, weight = map(self._by_step, columns, PADDING)
        else:
            order = self._order_by_key(keys, generator)
            index = order.clamp_min(0).flatten()
            known, relation, side, answer, own_negative, weight = (
                c.index_select(0, index).view_as(order) for c in columns
            )
            known.masked_fill_(order == NONE, NONE)
        negatives = pool.draw(answer[:, :1], 0 if is_filtered else self._negatives.count, generator)
        if keys is not None and known.is_cpu:  # a rare relation would else cost as much as a whole chunk
            share = ((known != NONE).sum(1, keepdim=True) / self._chunk_size).clamp_min(LEAST_NEGATIVES)
            negatives.masked_fill_(torch.arange(negatives.shape[1]) >= share * negatives.shape[1], NONE)
        # A reciprocal relation's negatives are reciprocal too.
        negative_relations = generator.integers(self._relations, len(known), self._negatives.relations)
        negative_relations += relation[:, :1] - relation[:, :1] % self._relations
        component = torch.full_like(known, NONE)
        return Chunks(known, relation, side, answer, own_negative, component, weight, negatives, negative_relations)

    def _keys(self, formula: Formula | ScoreFunction, queries: Queries, resident: RoundData) -> Tensor | None:
        """[n] what the queries of a chunk must have in common, if anything."""
        keys = None
        if not isinstance(formula, Formula):
            keys = 2 * queries.relation + (queries.side == Side.HEAD)
        elif formula.is_projected:
            keys = queries.relation
        if (types := resident.pool.types) is None or self._negatives.kind == "filtered":
            return keys
        both = types[queries.answer] + (0 if keys is None else keys.long() * len(resident.pool.starts))
        return both.unique(return_inverse=True)[1]

    def _by_step(self, column: Tensor, padding: int) -> Tensor:
        """[n] -> [chunks, C]. The two sides of a triple are in neighbouring chunks."""
        by_side = column.view(self._sides, -1)
        padded = pad(by_side, (0, -by_side.shape[1] % self._chunk_size), value=padding)
        return padded.view(self._sides, -1, self._chunk_size).swapaxes(0, 1).reshape(-1, self._chunk_size)

    def _order_by_key(self, keys: Tensor, generator: DeviceGenerator) -> Tensor:
        """[chunks, C] indices of queries, or NONE. Each chunk has one key, and the chunks are shuffled."""
        padding = -keys.bincount() % self._chunk_size
        sorted_keys, queries = keys.sort(stable=True)
        padding_before = (padding.cumsum(0) - padding).index_select(0, sorted_keys)
        places = torch.arange(len(keys), device=keys.device) + padding_before
        order = queries.new_full((len(keys) + int(padding.sum()),), NONE).index_copy_(0, places, queries)
        return generator.shuffled(order.view(-1, self._chunk_size))


def _draw_filtered(resident: RoundData, column: Tensor, answers: Tensor, generator: DeviceGenerator) -> Tensor:
    """[n] an entity for each triple's column that makes it no training triple, or NONE if none is found."""
    assert resident.facts is not None
    triples, own_negative = resident.triples, torch.empty_like(answers)
    pending = torch.arange(len(answers), device=generator.device)
    for _ in range(FILTER_TRIES):
        drawn = resident.pool.draw(answers[:, None], 1, generator)
        own_negative.index_copy_(0, pending, drawn[:, 0])
        corrupted = triples.scatter(1, column[:, None], drawn)
        failed = torch.from_numpy(np.flatnonzero(resident.facts.contains(corrupted.cpu().numpy()))).to(generator.device)
        pending, triples, column, answers = (part[failed] for part in (pending, triples, column, answers))
        if not len(pending):
            break
    own_negative[pending] = NONE
    return own_negative
