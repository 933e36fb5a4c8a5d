"""The kernels in plain torch: the definition that the fast ones are tested against."""

from typing import override

import torch
from torch import Tensor

from kgdist.kernels.reference.counting import count_block
from kgdist.kernels.reference.scoring import build_queries, project, score_own, score_shared
from kgdist.kernels.reference.step import train_step
from kgdist.kernels.spec import Chunks, Comparator, Formula, Kernels, KnownAnswers, QueryVectors, StepConfig, Tables

SCORES_AT_ONCE = 1 << 24


class ReferenceKernels(Kernels):
    """See `Kernels`. Ranking works in float64 and rounds, so that equal scores tie whatever the shapes."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula

    @override
    def train(
        self, config: StepConfig, entities: Tables, relations: Tables, chunks: Chunks, chunks_per_step: int
    ) -> float:
        loss = torch.zeros((), dtype=torch.float64, device=entities["vector"].device)
        for step in chunks.batches(chunks_per_step):
            loss += train_step(self.formula, config, entities, relations, step)
        return loss.item()

    @override
    def prepare_queries(self, relations: Tables, known: Tables, relation: Tensor, side: Tensor) -> QueryVectors:
        return build_queries(self.formula, relations, known["vector"], relation, side)

    @override
    def answer_scores(self, queries: QueryVectors, relations: Tables, answers: Tables) -> Tensor:
        points = project(self.formula, relations, queries.relation, answers["vector"].double())
        weights = relations["weight"][queries.relation].double()
        return score_own(self.formula.comparator, queries.vectors.double(), weights, points).float()

    @override
    def count_higher(
        self,
        queries: QueryVectors,
        relations: Tables,
        answer_scores: Tensor,
        candidates: Tables,
        first_id: int,
        known: KnownAnswers,
    ) -> Tensor:
        counts, vectors = [], candidates["vector"].double()
        for block in self._blocks(queries, len(vectors)):
            relation = queries.relation[block]
            points = project(self.formula, relations, relation[:1].expand(len(vectors)), vectors)
            weights = relations["weight"][relation].double()
            scores = score_shared(self.formula.comparator, queries.vectors[block].double(), weights, points)
            counts.append(count_block(scores, answer_scores, known, block, first_id))
        return torch.cat(counts)

    def _blocks(self, queries: QueryVectors, candidates: int) -> list[slice]:
        """Runs of queries whose scores fit in memory and that see the candidates in the same space."""
        _, components, dim = queries.vectors.shape
        per_pair = dim if self.formula.comparator is Comparator.MODULUS else 1
        size = max(1, SCORES_AT_ONCE // (candidates * components * per_pair))
        starts = set(range(0, len(queries.relation), size))
        if self.formula.is_projected:
            starts.update((queries.relation.diff().nonzero()[:, 0] + 1).tolist())
        edges = [*sorted(starts), len(queries.relation)]
        return list(map(slice, edges, edges[1:]))
