"""Fused Numba kernels. Their results do not depend on the number of threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from kgdist.kernels.cpu import ranking
from kgdist.kernels.cpu.gathering import Parameters, Scratch
from kgdist.kernels.cpu.queries import OPERATORS
from kgdist.kernels.cpu.steps import new_queue, run_steps
from kgdist.kernels.cpu.update import Slots, Table
from kgdist.kernels.reference.scoring import build_queries
from kgdist.kernels.reference.update import Descent, descents
from kgdist.kernels.spec import Chunks, Formula, KnownAnswers, Queries, Recipe, Tables

UPDATE_PARTS_PER_THREAD = 4


class CpuKernels:
    """See `Kernels`."""

    def __init__(self, formula: Formula, threads: int) -> None:
        self.formula = formula
        self.threads = threads
        # Denormal floats are very slow on some processors, and flushing them is a setting of the thread.
        self._pool = ThreadPoolExecutor(threads, initializer=torch.set_flush_denormal, initargs=(True,))
        self._slots = lru_cache(maxsize=3)(lambda name, *shape: Slots.allocate(*shape))
        self._scratch = lru_cache(maxsize=threads)(lambda thread, *shape: Scratch.allocate(*shape))
        self._block = lru_cache(maxsize=threads)(lambda thread, *shape: ranking.Block.allocate(*shape))

    def train(self, recipe: Recipe, entities: Tables, relations: Tables, chunks: Chunks, chunks_per_step: int) -> float:
        formula, components, dim = self.formula, relations["weight"].shape[1], entities["vector"].shape[1]
        size, negatives = chunks.known.shape[1], chunks.negatives.shape[1]

        def table(tables: Tables, name: str, slots_per_chunk: int, descent: Descent) -> Table:
            accumulators = tables[f"{name}_adagrad"].view(-1).numpy()
            values = tables[name].view(len(accumulators), -1).numpy()
            slots = self._slots((tables is entities, name), chunks_per_step * slots_per_chunk, *values.shape)
            return Table(values, accumulators, descent, slots)

        for_points, for_vectors, for_spaces = descents(formula, recipe)
        points = table(entities, "vector", 3 * size + negatives, for_points)
        vectors = table(relations, formula.table, size * components, for_vectors)
        spaces = vectors._replace(slots=Slots.allocate(0, 0, 0))
        if formula.is_projected:
            spaces = table(relations, formula.projection.table, 1, for_spaces)
        parts = OPERATORS[formula.operator], formula.comparator, formula.projection
        parameters = Parameters(*parts, points, vectors, spaces, _log_weights(relations))
        arrays = Chunks(*(tensor.contiguous().numpy() for tensor in chunks))

        queue, losses = new_queue(), np.zeros(len(chunks.known))
        job = (parameters, recipe, arrays, chunks_per_step, UPDATE_PARTS_PER_THREAD * self.threads, queue, losses)
        scratch = [self._scratch(thread, size, negatives, components, dim) for thread in range(self.threads)]
        list(self._pool.map(lambda own: run_steps(*job, own), scratch))
        return float(losses.sum())

    def ask(self, relations: Tables, known: Tables, relation: Tensor, side: Tensor) -> Queries:
        return build_queries(self.formula, relations, known["vector"], relation, side)

    def answer_scores(self, queries: Queries, relations: Tables, answers: Tables) -> Tensor:
        scores = torch.empty(len(queries.relation))
        self._rank(ranking.answer_scores, queries, relations, answers["vector"].numpy(), scores.numpy())
        return scores

    def count_rivals(
        self,
        queries: Queries,
        relations: Tables,
        answer_scores: Tensor,
        candidates: Tables,
        first_id: int,
        known: KnownAnswers,
    ) -> Tensor:
        counts = np.zeros((len(answer_scores), 2))
        arguments = (answer_scores.numpy(), candidates["vector"].numpy(), first_id, known, counts)
        self._rank(ranking.count_rivals, queries, relations, *arguments)
        return torch.from_numpy(counts)

    def _rank(self, function: Callable[..., None], queries: Queries, relations: Tables, *arguments: object) -> None:
        """Call a ranking kernel on each thread's share of the queries."""
        count, components, dim = queries.vectors.shape
        projection, spaces = self.formula.projection, torch.empty(0, 0, 0)
        if self.formula.is_projected:
            spaces = relations[projection.table].view(len(relations["weight"]), -1, dim)
        arrays = (queries.vectors.numpy(), queries.relation.numpy(), _log_weights(relations), spaces.numpy())
        job = ranking.Ranking(self.formula.comparator, projection, *arrays)

        def work(thread: int) -> None:
            start, stop = count * thread // self.threads, count * (thread + 1) // self.threads
            function(job, *arguments, start, stop, self._block(thread, components, dim))

        list(self._pool.map(work, range(self.threads)))


def _log_weights(relations: Tables) -> np.ndarray:
    return relations["weight"].log().numpy()
