"""Turns triples into chunks of queries with their negatives."""

import numpy as np

from kgdist.config import Config
from kgdist.data.buckets import concatenated_ranges
from kgdist.data.dataset import HEAD, RELATION, TAIL, Dataset, Triples
from kgdist.evaluation.questions import Questions, ask, ask_both_sides
from kgdist.kernels.spec import NONE, Chunks, Side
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
        # bern: tph / (tph + hpt), where tph = triples / heads and hpt = triples / tails.
        heads, tails = dataset.relation_counts("heads"), dataset.relation_counts("tails")
        self._head_chance = (
            tails / np.maximum(heads + tails, 1) if config.negatives.side == "bern" else np.full(len(heads), 0.5)
        )

    def chunks(
        self, triples: Triples, resident: Resident, by_relation: bool, irreflexive: np.ndarray, rng: np.random.Generator
    ) -> Chunks:
        """Chunks of one relation each if `by_relation`.

        With shared negatives, a query of a relation row marked `irreflexive` [R] also meets its own entity.
        """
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

        order = self._order_by_relation(questions, rng) if by_relation else self._order_by_step(len(triples))
        known, relation, side, answer, rival = (array.take(order) for array in (*questions, rival))
        padding = order == NONE
        known[padding] = NONE
        shape = (len(order), 0 if self.is_filtered else self._negatives.count)
        return Chunks(known, relation, side, answer, rival, _draw(resident, shape, rng))

    def _order_by_step(self, triples: int) -> np.ndarray:
        """[chunks, C] indices of questions, or NONE. The two sides of a triple are in neighbouring chunks."""
        order = np.full((self.sides, triples + -triples % self.chunk_size), NONE)
        order[:, :triples] = np.arange(self.sides * triples).reshape(self.sides, -1)
        return order.reshape(self.sides, -1, self.chunk_size).swapaxes(0, 1).reshape(-1, self.chunk_size)

    def _order_by_relation(self, questions: Questions, rng: np.random.Generator) -> np.ndarray:
        """[chunks, C] indices of questions, or NONE. Each chunk has one relation, and the chunks are shuffled."""
        counts = np.bincount(questions.relation)
        room = counts + -counts % self.chunk_size
        order = np.full(room.sum(), NONE)
        order[concatenated_ranges(room.cumsum() - room, counts)] = questions.relation.argsort(kind="stable")
        return rng.permutation(order.reshape(-1, self.chunk_size))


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
