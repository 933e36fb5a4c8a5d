"""Triton kernels. The operator and the projections stay in torch, so these serve any `Formula`."""

from functools import partial
from typing import NamedTuple, override

import numpy as np
import torch
from torch import Tensor

from kgdist.arrays import runs
from kgdist.kernels.gpu.contrast import LAUNCH, contrast
from kgdist.kernels.gpu.cuda_graph import GraphedStep
from kgdist.kernels.gpu.ranking import rank_kernel
from kgdist.kernels.gpu.tiles import tiling
from kgdist.kernels.gpu.update import update
from kgdist.kernels.reference.scoring import build_queries, into_space, project
from kgdist.kernels.reference.step import train_step
from kgdist.kernels.spec import NONE, Chunks, Formula, Kernels, KnownAnswers, StepConfig, Tables

PROJECTED_FLOATS_AT_ONCE = 1 << 26


class TiledQueries(NamedTuple):
    """Queries to rank candidates for, divided into the tiles of `rank_kernel`."""

    vectors: Tensor  # [n, M, D]
    weights: Tensor  # [n, M]
    relation: Tensor  # [n]
    plan: Tensor  # [tiles, 3] see `rank_kernel`
    spaces: Tensor  # the relation of each run of tiles that see the candidates alike
    first_tiles: np.ndarray  # [spaces + 1]
    constants: dict[str, object]


class TritonKernels(Kernels):
    """See `Kernels`. `precision` is that of the products in training. Ranking is always in float32."""

    def __init__(self, formula: Formula, precision: str) -> None:
        self.formula, self.precision = formula, precision
        self._graphed: tuple[object, GraphedStep] | None = None
        self._known: tuple[KnownAnswers, list[Tensor]] | None = None

    @override
    def train(
        self, config: StepConfig, entities: Tables, relations: Tables, chunks: Chunks, chunks_per_step: int
    ) -> float:
        has_own_negatives = bool((chunks.own_negative != NONE).any())
        addresses = [(table.data_ptr(), table.shape) for tables in (entities, relations) for table in tables.values()]
        rules = [rule[1:] for own in (config.entities, config.relations) for rule in own.values()]
        key = (
            config._replace(entities={}, relations={}),
            rules,
            has_own_negatives,
            addresses,
            chunks_per_step,
            [part.shape[1] for part in chunks],
        )
        if self._graphed is None or self._graphed[0] != key:
            fused = {
                "has_own_negatives": has_own_negatives,
                "contrast": partial(contrast, self.precision),
                "update": update,
            }
            step = partial(train_step, self.formula, config, entities, relations, **fused)  # type: ignore[arg-type]
            self._graphed = key, GraphedStep(step, chunks, chunks_per_step)
        usual = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high" if self.precision == "tf32" and chunks.known.is_cuda else "highest")
        try:
            return self._graphed[1].run(chunks)
        finally:
            torch.set_float32_matmul_precision(usual)

    @override
    def prepare_queries(self, relations: Tables, known: Tables, relation: Tensor, side: Tensor) -> TiledQueries:
        vectors = build_queries(self.formula, relations, known["vector"], relation, side).vectors.contiguous()
        constants = tiling(self.formula.comparator, vectors.shape[1], vectors.shape[2], "float32")
        size, alike = (
            constants["ROWS"] // constants["PLACES"],
            list(runs(relation.cpu().numpy() * self.formula.is_projected)),
        )
        plan = np.array(
            [
                (first, min(first + size, run.stop), space)
                for space, run in enumerate(alike)
                for first in range(run.start, run.stop, size)
            ]
        )
        return TiledQueries(
            vectors,
            relations["weight"][relation],
            relation,
            torch.as_tensor(plan, device=relation.device),
            relation[[run.start for run in alike]],
            plan[:, 2].searchsorted(np.arange(len(alike) + 1)),
            constants | LAUNCH,
        )

    @override
    def answer_scores(self, queries: TiledQueries, relations: Tables, answers: Tables) -> Tensor:
        points = project(self.formula, relations, queries.relation, answers["vector"].double()).float().contiguous()
        scores, plan = points.new_empty(len(points)), queries.plan * queries.plan.new_tensor([1, 1, 0])
        unused = plan, plan, plan, points.new_empty(1, dtype=torch.float64)
        rank_kernel[(len(plan),)](*queries[:2], plan, points, scores, *unused, len(points), 0, 1, **queries.constants)
        return scores

    @override
    def count_higher(
        self,
        queries: TiledQueries,
        relations: Tables,
        answer_scores: Tensor,
        candidates: Tables,
        first_id: int,
        known: KnownAnswers,
    ) -> Tensor:
        vectors, projection = candidates["vector"].contiguous(), self.formula.projection
        if self._known is None or self._known[0] is not known:  # the same for each partition
            self._known = known, [torch.as_tensor(part, device=vectors.device).long() for part in known]
        counts = vectors.new_empty(len(answer_scores), 2, dtype=torch.float64)
        at_once = max(1, PROJECTED_FLOATS_AT_ONCE // (vectors.numel() + vectors.shape[1] ** 2))
        for first in range(0, len(queries.spaces), at_once):
            spaces, points = queries.spaces[first : first + at_once], vectors
            plan = queries.plan[queries.first_tiles[first] : queries.first_tiles[first + len(spaces)]].clone()
            plan[:, 2] -= first
            if self.formula.is_projected:  # in float64 and rounded, like the answers
                points = into_space(projection, relations[projection.table][spaces].double(), vectors.double())
            inputs = *queries[:2], plan, points.float().contiguous(), answer_scores, *self._known[1], counts
            rank_kernel[(len(plan),)](*inputs, len(vectors), first_id, 0, **queries.constants)
        return counts
