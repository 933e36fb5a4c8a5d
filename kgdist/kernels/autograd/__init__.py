"""The kernels for any score that torch can differentiate, one relation and side at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, override

import numpy as np
import torch
from torch import Tensor

from kgdist.arrays import runs
from kgdist.kernels.autograd.rows import oriented, relation_row, rows_of
from kgdist.kernels.autograd.step import train_step
from kgdist.kernels.reference.counting import count_block
from kgdist.kernels.spec import Chunks, Kernels, KnownAnswers, Rows, ScoreFunction, StepConfig, Tables

FLOATS_AT_ONCE = 1 << 21  # of queries x candidates x D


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
    """See `Kernels`. Ranking works in float64 and rounds, so that equal scores tie whatever the shapes."""

    def __init__(self, formula: ScoreFunction) -> None:
        self.formula = formula

    @override
    def train(
        self, config: StepConfig, entities: Tables, relations: Tables, chunks: Chunks, chunks_per_step: int
    ) -> float:
        steps = chunks.batches(chunks_per_step)
        return sum(train_step(self.formula, config, entities, relations, step) for step in steps)

    @override
    def prepare_queries(self, relations: Tables, known: Tables, relation: Tensor, side: Tensor) -> AutogradQueries:
        return AutogradQueries(known, relation.cpu().numpy(), side.cpu().numpy())

    @torch.no_grad()
    @override
    def answer_scores(self, queries: AutogradQueries, relations: Tables, answers: Tables) -> Tensor:
        scores = [
            oriented(self.formula.score, known, r, rows_of(answers, (block, None), torch.float64), side)
            for block, known, r, side in self._blocks(queries, relations, FLOATS_AT_ONCE // answers["vector"].shape[1])
        ]
        return torch.cat(scores)[:, 0].float()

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
        rows = rows_of(candidates, None, torch.float64)
        counts = [
            count_block(oriented(self.formula.score, known_rows, r, rows, side), answer_scores, known, block, first_id)
            for block, known_rows, r, side in self._blocks(
                queries, relations, FLOATS_AT_ONCE // candidates["vector"].numel()
            )
        ]
        return torch.cat(counts)

    def _blocks(
        self, queries: AutogradQueries, relations: Tables, size: int
    ) -> Iterator[tuple[slice, Rows, Rows, int]]:
        """Blocks of one relation and side: their place, their known entities, the relation, and the side."""
        for run in runs(4 * queries.relation + queries.side):
            r = relation_row(relations, int(queries.relation[run.start]), torch.float64)
            for first in range(run.start, run.stop, max(size, 1)):
                block = slice(first, min(first + max(size, 1), run.stop))
                yield block, rows_of(queries.known, (block, None), torch.float64), r, queries.side[first]
