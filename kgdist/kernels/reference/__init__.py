"""The kernels in plain torch: the definition that the fast ones are tested against."""

import torch
from torch import Tensor

from kgdist.kernels.reference.counting import count_block
from kgdist.kernels.reference.scoring import build_queries, project, score_own, score_shared
from kgdist.kernels.reference.step import train_step
from kgdist.kernels.spec import Chunks, Comparator, Formula, KnownAnswers, Queries, Recipe, Tables

SCORES_AT_ONCE = 1 << 24


class ReferenceKernels:
    """See `Kernels`. Ranking works in float64 and rounds, so that equal scores tie whatever the shapes."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula

    def train(self, recipe: Recipe, entities: Tables, relations: Tables, chunks: Chunks, chunks_per_step: int) -> float:
        loss = torch.zeros((), dtype=torch.float64, device=entities["vector"].device)
        for step in chunks.steps(chunks_per_step):
            loss += train_step(self.formula, recipe, entities, relations, step)
        return loss.item()

    def ask(self, relations: Tables, known: Tables, relation: Tensor, side: Tensor) -> Queries:
        return build_queries(self.formula, relations, known["vector"], relation, side)

    def answer_scores(self, queries: Queries, relations: Tables, answers: Tables) -> Tensor:
        points = project(self.formula, relations, queries.relation, answers["vector"].double())
        weights = relations["weight"][queries.relation].double()
        return score_own(self.formula.comparator, queries.vectors.double(), weights, points).float()

    def count_rivals(
        self,
        queries: Queries,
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

    def _blocks(self, queries: Queries, candidates: int) -> list[slice]:
        """Runs of queries whose scores fit in memory and that see the candidates in the same space."""
        _, components, dim = queries.vectors.shape
        per_pair = dim if self.formula.comparator is Comparator.MODULUS else 1
        size = max(1, SCORES_AT_ONCE // (candidates * components * per_pair))
        starts = set(range(0, len(queries.relation), size))
        if self.formula.is_projected:
            starts.update((queries.relation.diff().nonzero()[:, 0] + 1).tolist())
        edges = [*sorted(starts), len(queries.relation)]
        return list(map(slice, edges, edges[1:]))
