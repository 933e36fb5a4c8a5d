"""The kernels in plain torch: the definition that the fast ones are tested against, and the path on CUDA."""

import numpy as np
import torch
from torch import Tensor

from kgdist.kernels.reference.scoring import project, score_own, score_shared
from kgdist.kernels.reference.step import train_step
from kgdist.kernels.spec import Chunks, Formula, KnownAnswers, Queries, Recipe, Tables

SCORES_AT_ONCE = 1 << 24


class ReferenceKernels:
    """See `Kernels`. Ranking works in float64 and rounds, so that equal scores tie whatever the shapes."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula

    def train(self, recipe: Recipe, entities: Tables, relations: Tables, chunks: Chunks, chunks_per_step: int) -> float:
        loss = torch.zeros((), dtype=torch.float64, device=entities["vector"].device)
        for first in range(0, len(chunks.known), chunks_per_step):
            step = Chunks(*(array[first : first + chunks_per_step] for array in chunks))
            loss += train_step(self.formula, recipe, entities, relations, step)
        return loss.item()

    def answer_scores(self, queries: Queries, relations: Tables, answers: Tensor) -> Tensor:
        points = project(self.formula, relations, queries.relation, answers.double())
        weights = relations["weight"][queries.relation].double()
        return score_own(self.formula.comparator, queries.vectors.double(), weights, points).float()

    def count_rivals(
        self,
        queries: Queries,
        relations: Tables,
        answer_scores: Tensor,
        candidates: Tensor,
        first_id: int,
        known: KnownAnswers,
    ) -> Tensor:
        counts = []
        for block in self._blocks(queries, len(candidates)):
            relation = queries.relation[block]
            points = project(self.formula, relations, relation[:1].expand(len(candidates)), candidates.double())
            weights = relations["weight"][relation].double()
            scores = score_shared(self.formula.comparator, queries.vectors[block].double(), weights, points).float()
            lead = (scores - answer_scores[block, None]).double()
            beats = ((lead.sign() + 1) / 2).where(lead.isfinite(), torch.nan)
            is_known = _known_mask(known, block, first_id, len(candidates)).to(beats.device)
            counts.append(torch.stack([beats.sum(-1), (beats * is_known).sum(-1)], dim=-1))
        return torch.cat(counts)

    def _blocks(self, queries: Queries, candidates: int) -> list[slice]:
        """Runs of queries whose scores fit in memory and that see the candidates in the same space."""
        size = max(1, SCORES_AT_ONCE // (candidates * queries.vectors.shape[1]))
        starts = set(range(0, len(queries.relation), size))
        if self.formula.projected:
            starts.update((queries.relation.diff().nonzero()[:, 0] + 1).tolist())
        edges = [*sorted(starts), len(queries.relation)]
        return list(map(slice, edges, edges[1:]))


def _known_mask(known: KnownAnswers, block: slice, first_id: int, candidates: int) -> Tensor:
    """[queries of the block, candidates]: true where the candidate is a known answer."""
    start, lengths = known.start[block], known.stop[block] - known.start[block]
    query = np.repeat(np.arange(len(start)), lengths)
    column = known.entities[np.arange(len(query)) + (start - lengths.cumsum() + lengths)[query]] - first_id
    inside = (column >= 0) & (column < candidates)
    mask = np.zeros((len(start), candidates), dtype=bool)
    mask[query[inside], column[inside]] = True
    return torch.from_numpy(mask)
