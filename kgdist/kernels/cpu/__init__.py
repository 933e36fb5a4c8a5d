"""Fused Numba kernels. Their results do not depend on the number of threads."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import override

import numpy as np
import torch
from torch import Tensor

from kgdist.kernels.cpu import ranking
from kgdist.kernels.cpu.gathering import Parameters, Scratch
from kgdist.kernels.cpu.objective import Objective
from kgdist.kernels.cpu.queries import OPERATORS
from kgdist.kernels.cpu.steps import new_queue, run_steps
from kgdist.kernels.cpu.update import Slots, SparseTable, update_table
from kgdist.kernels.reference.scoring import build_queries
from kgdist.kernels.spec import NONE, Chunks, Formula, Kernels, KnownAnswers, StepConfig, Tables, UpdateRule
from kgdist.tables import FROZEN, unit_norm

UPDATE_PARTS_PER_THREAD = 4


def _sparse_table(tables: Tables, name: str, rule: UpdateRule, slots: Slots) -> SparseTable:
    values = rule.table.as_rows(tables[name])
    accumulators = tables[rule.state["adagrad"]].view(-1) if rule.state else torch.empty(0)
    frozen = tables[FROZEN] if FROZEN in tables and not rule.table.shared else torch.empty(0, dtype=torch.uint8)
    norms = (1.0, 1.0) if rule.constraint is unit_norm else (0.0, float(rule.max_norm))
    arrays = (tensor.numpy() for tensor in (values.view(len(values), -1), accumulators, frozen))
    return SparseTable(*arrays, float(rule.rate), *norms, slots)  # type: ignore[call-arg,arg-type]


_unlinked = lru_cache(maxsize=16)(lambda thread, rows: np.full(rows, NONE, dtype=np.int32))


def apply_gradients(tables: Tables, name: str, rows: Tensor, row_gradients: Tensor, rule: UpdateRule) -> None:
    """See the reference's `update`. It overwrites the gradients."""
    count, first = rows.numel(), _unlinked(threading.get_ident(), len(rule.table.as_rows(tables[name])))
    following, distinct = np.empty(count, np.int32), np.empty(count + 1, np.int32)
    slots = Slots(
        row_gradients.view(count, -1).numpy(), rows.flatten().numpy().astype(np.int32), following, first, distinct
    )
    update_table(_sparse_table(tables, name, rule, slots))


class CpuKernels(Kernels):
    """See `Kernels`. If it `selects`, they rank by the formula's `Selection`."""

    def __init__(self, formula: Formula, threads: int, selects: bool = False) -> None:
        self.formula, self.threads, self._selects = formula, threads, selects
        # Denormal floats are very slow on some processors, and flushing them is a setting of the thread.
        self._pool = ThreadPoolExecutor(threads, initializer=torch.set_flush_denormal, initargs=(True,))
        self._slots = lru_cache(maxsize=3)(lambda name, *shape: Slots.allocate(*shape))
        self._scratch = lru_cache(maxsize=threads)(lambda thread, *shape: Scratch.allocate(*shape))
        self._block = lru_cache(maxsize=threads)(lambda thread, *shape: ranking.Block.allocate(*shape))

    @override
    def train(
        self, config: StepConfig, entities: Tables, relations: Tables, chunks: Chunks, chunks_per_step: int
    ) -> float:
        formula, components, dim = self.formula, relations["weight"].shape[1], entities["vector"].shape[1]
        size, negatives = chunks.known.shape[1], chunks.negatives.shape[1]

        def table(tables: Tables, name: str, slots_per_chunk: int, rule: UpdateRule) -> SparseTable:
            rows = rule.table.as_rows(tables[name])
            slots = self._slots(
                (tables is entities, name), chunks_per_step * slots_per_chunk, len(rows), rows[0].numel()
            )
            return _sparse_table(tables, name, rule, slots)

        points = table(entities, "vector", 3 * size + negatives, config.entities["vector"])
        vectors = table(relations, formula.table, size * components, config.relations[formula.table])
        spaces = vectors._replace(slots=Slots.allocate(0, 0, 0))
        if formula.is_projected:
            spaces = table(relations, formula.projection.table, 1, config.relations[formula.projection.table])
        parts = OPERATORS[formula.operator], formula.comparator, formula.projection
        parameters = Parameters(*parts, points, vectors, spaces, relations["weight"].log().numpy())
        arrays = Chunks(*(tensor.contiguous().numpy() for tensor in chunks))

        queue, losses = new_queue(), np.zeros(len(chunks.known))
        job = (
            parameters,
            Objective.of(config, formula),
            arrays,
            chunks_per_step,
            UPDATE_PARTS_PER_THREAD * self.threads,
            queue,
            losses,
        )
        scratch = [self._scratch(thread, size, negatives, components, dim) for thread in range(self.threads)]
        list(self._pool.map(lambda own: run_steps(*job, own), scratch))
        return float(losses.sum())

    @override
    def prepare_queries(self, relations: Tables, known: Tables, relation: Tensor, side: Tensor) -> ranking.Ranking:
        formula, vectors = self.formula, build_queries(self.formula, relations, known["vector"], relation, side).vectors
        spaces = centres = torch.empty(0, 0, 0)
        log_weights, leads = relations["weight"].log(), torch.empty(0, 0)
        if formula.is_projected:
            spaces = relations[formula.projection.table].view(len(log_weights), -1, vectors.shape[2])
        if self._selects:
            centres, ties = relations["centre"], (relations["vector"] - relations["vector"][:, :1]).square().sum(-1)
            log_weights = (-formula.tie_weight * ties).masked_fill(relations["weight"] == 0, -torch.inf)
            own = centres[relation]  # -|side (candidate - known) - centre|^2 / 2, less what no choice depends on
            leads = -(own * (side[:, None, None] * known["anchor"][:, None] + own / 2)).sum(-1)
        tensors = vectors, relation, log_weights, spaces, centres, leads, side.float()
        return ranking.Ranking(formula.comparator, formula.projection, *(tensor.numpy() for tensor in tensors))

    @override
    def answer_scores(self, queries: ranking.Ranking, relations: Tables, answers: Tables) -> Tensor:
        scores = torch.empty(len(queries.relation))
        self._rank(ranking.answer_scores, queries, self._candidates(answers), scores.numpy())
        return scores

    @override
    def count_higher(
        self,
        queries: ranking.Ranking,
        relations: Tables,
        answer_scores: Tensor,
        candidates: Tables,
        first_id: int,
        known: KnownAnswers,
    ) -> Tensor:
        counts = np.zeros((len(answer_scores), 2))
        self._rank(
            ranking.count_higher, queries, answer_scores.numpy(), self._candidates(candidates), first_id, known, counts
        )
        return torch.from_numpy(counts)

    def _candidates(self, tables: Tables) -> ranking.Candidates:
        anchors = tables["anchor"] if self._selects else tables["vector"][:0]
        return ranking.Candidates(tables["vector"].numpy(), anchors.numpy())

    def _rank(self, function: Callable[..., None], queries: ranking.Ranking, *arguments: object) -> None:
        """Call a ranking kernel on each thread's share of the queries."""
        count, components, dim = queries.vectors.shape

        def work(thread: int) -> None:
            start, stop = count * thread // self.threads, count * (thread + 1) // self.threads
            function(queries, *arguments, start, stop, self._block(thread, components, dim))

        list(self._pool.map(work, range(self.threads)))
