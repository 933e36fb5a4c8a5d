"""The kernels for any score that torch can differentiate. The score sees one relation and side at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, override

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from kgdist.arrays import runs
from kgdist.kernels.autograd.grouping import group_chunks
from kgdist.kernels.autograd.rows import floats_per_pair, oriented, relation_row, rows_of, score_pieces
from kgdist.kernels.autograd.step import Gradient, Kind, gradients
from kgdist.kernels.cpu.tally import tally
from kgdist.kernels.reference.counting import count_blocks, known_pairs
from kgdist.kernels.reference.update import Update, unless_frozen, update
from kgdist.kernels.spec import NONE, Chunks, Kernels, KnownAnswers, Rows, ScoreFunction, StepConfig, Tables, UpdateRule

# That a score spells out: as many as suit a processor's cache, or a GPU.
FLOATS_AT_ONCE, GPU_FLOATS_AT_ONCE = 1 << 20, 1 << 27
QUERIES_AT_ONCE = 256


@contextmanager
def one_thread() -> Iterator[None]:
    """For training. torch's threads gain little on small operations, take cores from the fused kernels, and
    would make the order of sums depend on their number."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class AutogradQueries(NamedTuple):
    """Queries to rank candidates for: their known entities' rows, their relations [n] and their sides [n]."""

    known: Tables
    relation: np.ndarray
    side: np.ndarray


class AutogradKernels(Kernels):
    """See `Kernels`. Training batches chunks with `torch.vmap`, unless the score branches on a tensor's values.

    Ranking works out answers and their near ties in float64 and rounds, so that equal scores tie whatever the shapes.
    """

    def __init__(self, formula: ScoreFunction, threads: int = 1, update: Update = update) -> None:
        self.formula, self._update = formula, update
        self._pool = ThreadPoolExecutor(threads, initializer=_start_thread)
        self._can_batch: dict[Kind, bool] = {}

    @override
    def train(
        self, config: StepConfig, entities: Tables, relations: Tables, chunks: Chunks, chunks_per_step: int
    ) -> float:
        on_cpu, total = chunks.known.is_cpu, chunks.weight.new_zeros((), dtype=torch.float64)
        floats = (
            chunks.known.shape[1]
            * max(1, chunks.negatives.shape[1])
            * floats_per_pair(self.formula, entities, relations)
        )
        most = max(1, (FLOATS_AT_ONCE if on_cpu else GPU_FLOATS_AT_ONCE) // floats)  # whatever the threads
        work, each = partial(self._gradients, config, entities, relations), self._pool.map if on_cpu else map
        for groups in group_chunks(chunks, chunks_per_step, most):
            found = defaultdict(list)
            for loss, own in each(work, *zip(*groups, strict=True)):
                total += loss
                for gradient in own:
                    found[gradient.of_entities, gradient.table].append(gradient)
            for (of_entities, name), parts in found.items():
                tables, rules = (entities, config.entities) if of_entities else (relations, config.relations)
                self._apply(tables, name, rules[name], parts)
        return total.item()

    def _gradients(
        self, config: StepConfig, entities: Tables, relations: Tables, chunks: Chunks, kind: Kind
    ) -> tuple[Tensor, list[Gradient]]:
        if self._can_batch.get(kind, True):
            try:
                return gradients(self.formula, config, entities, relations, chunks, kind, torch.vmap)
            except RuntimeError:  # a fault in the score itself shows again below
                self._can_batch[kind] = False
        return gradients(self.formula, config, entities, relations, chunks, kind, _one_by_one)

    def _apply(self, tables: Tables, name: str, rule: UpdateRule, parts: list[Gradient]) -> None:
        rows = torch.cat([part.rows for part in parts])
        if rule.table.components:  # each is a row of its own
            count = tables[name].shape[1]
            rows = (rows[:, None] * count + torch.arange(count, device=rows.device)).clamp_min(NONE).flatten().int()
        rows = rows if rule.table.shared else unless_frozen(tables, name, rule, rows)
        self._update(tables, name, rows, torch.cat([part.values.flatten() for part in parts]), rule)

    @override
    def prepare_queries(self, relations: Tables, known: Tables, relation: Tensor, side: Tensor) -> AutogradQueries:
        return AutogradQueries(known, relation.cpu().numpy(), side.cpu().numpy())

    @torch.no_grad()
    @override
    def answer_scores(self, queries: AutogradQueries, relations: Tables, answers: Tables) -> Tensor:
        return torch.cat([self._exact(queries, relations, block, block, answers, block) for block in _blocks(queries)])

    @torch.no_grad()
    @override
    def count_higher(
        self,
        queries: AutogradQueries,
        relations: Tables,
        answer_scores: Tensor,
        candidates: Tables,
        first_id: int,
        known: KnownAnswers,
    ) -> Tensor:
        spelled = floats_per_pair(self.formula, candidates, relations)

        def pieces(block: slice, dtype: torch.dtype, floats: int) -> Iterator[tuple[int, Tensor]]:
            r = relation_row(relations, int(queries.relation[block.start]), dtype)
            own, size = rows_of(queries.known, (block, None), dtype), floats // spelled // (block.stop - block.start)
            size = min(size, floats // candidates["vector"].shape[1])
            return score_pieces(self.formula, own, r, queries.side[block.start], candidates, dtype, size)

        if not answer_scores.is_cpu:  # a GPU would have to wait to find the near ties, and works in float64 throughout
            scores = (
                (block, torch.cat([piece for _, piece in pieces(block, torch.float64, GPU_FLOATS_AT_ONCE)], dim=1))
                for block in _blocks(queries)
            )
            return count_blocks(scores, answer_scores, known, first_id)

        def beaten(block: slice, row: np.ndarray, column: np.ndarray) -> np.ndarray:
            """[queries] how many of these pairs of a query and a candidate beat its answer, exactly. A tie is half."""
            total = np.zeros(block.stop - block.start)
            for first in range(0, len(row), size := max(1, FLOATS_AT_ONCE // candidates["vector"].shape[1])):
                asked, own = row[first : first + size], column[first : first + size]
                lead = self._exact(queries, relations, block, asked + block.start, candidates, own)
                lead -= answer_scores[block][asked]
                total += np.bincount(asked, (lead.sign().numpy() + 1) / 2, len(total))
            return total

        @torch.no_grad()
        def count(block: slice) -> np.ndarray:
            ahead, near, ties = (
                np.zeros(block.stop - block.start),
                np.empty(FLOATS_AT_ONCE + 2 * QUERIES_AT_ONCE, np.int64),
                [],
            )
            for first, piece in pieces(block, torch.float32, FLOATS_AT_ONCE):
                found = tally(piece.contiguous().numpy(), answer_scores[block].numpy(), ahead, near)
                ties.append(np.stack(np.divmod(near[:found], piece.shape[1])) + np.array([[0], [first]]))
                if sum(part.size for part in ties) > FLOATS_AT_ONCE:
                    ahead, ties = ahead + beaten(block, *np.hstack(ties)), [ties[0][:, :0]]
            own = KnownAnswers(known.start[block], known.stop[block], known.entities)
            pairs = known_pairs(own, first_id, len(candidates["vector"]))
            return np.stack([ahead + beaten(block, *np.hstack(ties)), beaten(block, *pairs)], axis=1)

        with one_thread():
            return torch.from_numpy(np.concatenate(list(self._pool.map(count, _blocks(queries)))))

    def _exact(
        self, queries: AutogradQueries, relations: Tables, block: slice, asked: Any, candidates: Tables, own: Any
    ) -> Tensor:
        """[n] the scores of the queries `asked`, of one block, each with its `own` candidate."""
        known, rows = (
            rows_of(t, (index, None), torch.float64) for t, index in ((queries.known, asked), (candidates, own))
        )
        r: Rows = relation_row(relations, int(queries.relation[block.start]), torch.float64)
        return oriented(self.formula.score, known, r, rows, queries.side[block.start])[:, 0].float()


def _start_thread() -> None:
    torch.set_flush_denormal(True)  # they are very slow on some processors, and this is a setting of the thread


def _one_by_one(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def mapped(chunks: Chunks, *rows: Any) -> Tensor:
        leaves, shape = tree_flatten((chunks, *rows))
        return torch.stack(
            [function(*tree_unflatten(own, shape)) for own in zip(*map(torch.unbind, leaves), strict=True)]
        )

    return mapped


def _blocks(queries: AutogradQueries) -> Iterator[slice]:
    """Blocks of one relation and side."""
    for run in runs(4 * queries.relation + queries.side):
        for first in range(run.start, run.stop, QUERIES_AT_ONCE):
            yield slice(first, min(first + QUERIES_AT_ONCE, run.stop))
