"""Turns triples into chunks of queries with their negatives."""

import numpy as np

from kgdist.arrays import concatenated_ranges
from kgdist.config import Config
from kgdist.data.dataset import HEAD, RELATION, TAIL, Dataset, Triples
from kgdist.evaluation.questions import ask, ask_both_sides
from kgdist.kernels.free.rows import for_each_triple
from kgdist.kernels.spec import NONE, Chunks, Formula, FreeFormula, Side, Tables
from kgdist.models.base import Model
from kgdist.training.loading import Resident

FILTER_TRIES = 32


class Sampler:
    def __init__(self, config: Config, dataset: Dataset) -> None:
        self._negatives, self._reciprocal, self._relations = (
            config.negatives,
            config.model.reciprocal,
            dataset.relations,
        )
        self.is_filtered = config.negatives.kind == "filtered"
        self.sides = config.negatives.sides
        self.chunk_size = min(config.negatives.chunk_size, config.batch_size * self.sides)
        self.chunks_per_step = -(-config.batch_size * self.sides // self.chunk_size)
        tails_per_head, heads_per_tail = dataset.fan_outs()
        self._head_chance = tails_per_head / (tails_per_head + heads_per_tail)
        if config.negatives.side == "unif":
            self._head_chance[:] = 0.5

    def chunks(
        self, resident: Resident, formula: Formula | FreeFormula, irreflexive: np.ndarray, rng: np.random.Generator
    ) -> Chunks:
        """With shared negatives, a query of a relation row marked `irreflexive` [R] also meets its own entity."""
        triples = resident.triples
        if self.is_filtered:
            for_head = rng.random(len(triples)) < self._head_chance[triples[:, RELATION]]
            side = np.where(for_head, np.int32(Side.HEAD), np.int32(Side.TAIL))
            questions = ask(triples, side, self._relations, self._reciprocal)
            rival = _draw_filtered(triples, np.where(for_head, HEAD, TAIL), resident, rng)
        else:
            questions = ask_both_sides(triples, self._relations, self._reciprocal)
            rival = np.where(
                irreflexive[questions.relation] & (questions.known != questions.answer), questions.known, NONE
            )

        if not isinstance(formula, Formula):
            order = self._order_by_key(2 * questions.relation + (questions.side == Side.HEAD), rng)
        else:
            order = (
                self._order_by_key(questions.relation, rng) if formula.projected else self._order_by_step(len(triples))
            )
        known, relation, side, answer, rival = (array.take(order) for array in (*questions, rival))
        known[order == NONE] = NONE
        negatives = _draw(resident, (len(order), 0 if self.is_filtered else self._negatives.count), rng)
        # A reciprocal relation's rivals are reciprocal too.
        rival_relations = rng.integers(self._relations, size=(len(order), self._negatives.relations), dtype=np.int32)
        rival_relations += relation[:, :1] - relation[:, :1] % self._relations
        return Chunks(known, relation, side, answer, rival, np.full_like(known, NONE), negatives, rival_relations)

    def _order_by_step(self, triples: int) -> np.ndarray:
        """[chunks, C] indices of questions, or NONE. The two sides of a triple are in neighbouring chunks."""
        order = np.full((self.sides, triples + -triples % self.chunk_size), NONE)
        order[:, :triples] = np.arange(self.sides * triples).reshape(self.sides, -1)
        return order.reshape(self.sides, -1, self.chunk_size).swapaxes(0, 1).reshape(-1, self.chunk_size)

    def _order_by_key(self, keys: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[chunks, C] indices of questions, or NONE. Each chunk has one key, and the chunks are shuffled."""
        counts = np.bincount(keys)
        room = counts + -counts % self.chunk_size
        order = np.full(room.sum(), NONE)
        order[concatenated_ranges(room.cumsum() - room, counts)] = keys.argsort(kind="stable")
        return rng.permutation(order.reshape(-1, self.chunk_size))


def route(chunks: Chunks, model: Model, entities: Tables, relations: Tables) -> None:
    """Fill in the component of each query whose relation the model routes."""
    routed = model.routed(relations)
    if routed is not None and routed.any():
        chosen = routed.cpu().numpy()[chunks.relation] & (chunks.known != NONE)
        triples = np.stack([array[chosen] for array in (chunks.known, chunks.relation, chunks.answer)], axis=1)
        if len(triples):
            triples = np.where(chunks.side[chosen, None] == Side.HEAD, triples[:, ::-1], triples)
            chunks.component[chosen] = for_each_triple(model.route, entities, relations, triples)


def _draw(resident: Resident, shape: int | tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    return resident.rows.take(rng.integers(len(resident.rows), size=shape, dtype=np.int32))


def _draw_filtered(triples: Triples, column: np.ndarray, resident: Resident, rng: np.random.Generator) -> np.ndarray:
    """[n] an entity for each triple's column that makes it no training triple, or NONE if none is found."""
    assert resident.facts is not None
    rival, pending = np.empty(len(triples), dtype=np.int32), np.arange(len(triples))
    for _ in range(FILTER_TRIES):
        corrupted = triples.take(pending, axis=0)
        corrupted[np.arange(len(pending)), column[pending]] = rival[pending] = _draw(resident, len(pending), rng)
        pending = pending[resident.facts.contains(corrupted)]
        if not len(pending):
            break
    rival[pending] = NONE
    return rival
