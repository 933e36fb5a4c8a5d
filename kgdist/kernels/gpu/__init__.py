"""Triton kernels. The operator and the projections stay in torch, so these serve any `Formula`."""

from functools import partial
from typing import Any, NamedTuple, override

import numpy as np
import torch
from torch import Tensor

from kgdist.arrays import runs
from kgdist.devices import runtime
from kgdist.kernels.gpu.contrast import contrast
from kgdist.kernels.gpu.cuda_graph import GraphedStep
from kgdist.kernels.gpu.ranking import rank_kernel
from kgdist.kernels.gpu.tiles import AMPLE_SHARED_BYTES, pack, tiling
from kgdist.kernels.gpu.update import update
from kgdist.kernels.reference.scoring import build_queries, into_space, project
from kgdist.kernels.reference.step import StepParts, train_step
from kgdist.kernels.spec import NONE, Chunks, Formula, Kernels, KnownAnswers, StepConfig, Tables

PROJECTED_FLOATS_AT_ONCE = 1 << 26
RANKING_PROGRAMS = 2048  # enough to fill a card
SMALLEST_SHARE = 512  # of the candidates, for one of them


class TiledQueries(NamedTuple):
    """Queries to rank candidates for, divided into the tiles of `rank_kernel`."""

    vectors: Tensor  # [n M, D]
    squares: Tensor  # [n M]
    weights: Tensor  # [n, M]
    relation: Tensor  # [n]
    plan: Tensor  # [tiles, 3] see `rank_kernel`
    spaces: Tensor  # the relation of each run of tiles that see the candidates alike
    first_tiles: np.ndarray  # [spaces + 1]
    constants: dict[str, Any]


class TritonKernels(Kernels):
    """See `Kernels`. `precision` is that of the products in training. Ranking is always in float32."""

    def __init__(self, formula: Formula, precision: str) -> None:
        self.formula, self.precision = formula, precision
        self.rounds_projections = precision != "float32"  # to TF32, in torch's own products
        self._key: object = None  # all that the recorded steps have in common
        self._steps: dict[tuple[int, ...], GraphedStep] = {}
        self._rates: Tensor | None = None  # on the device, so that a new rate needs no new recording
        self._known: tuple[KnownAnswers, list[Tensor]] | None = None

    @override
    def train(
        self, config: StepConfig, entities: Tables, relations: Tables, chunks: Chunks, chunks_per_step: int
    ) -> float:
        rules = [rule for own in (config.entities, config.relations) for rule in own.values()]
        key = (
            config._replace(entities={}, relations={}),
            [rule._replace(rate=0)[1:] for rule in rules],
            [(table.data_ptr(), table.shape) for tables in (entities, relations) for table in tables.values()],
            chunks_per_step,
            [part.shape[1] for part in chunks],
        )
        if key != self._key or self._rates is None:
            self._key, self._steps, self._rates = key, {}, chunks.weight.new_empty(len(rules))
        for place, rule in zip(self._rates, rules, strict=True):
            place.fill_(rule.rate)

        live = (relations["weight"] > 0).sum(-1)[chunks.relation].where(chunks.component == NONE, 1)
        needs = torch.stack([(chunks.own_negative != NONE).long(), live]).where(chunks.known != NONE, 0)
        has_own_negatives, most = needs.flatten(1).amax(1).tolist()
        kind = has_own_negatives, min(1 << max(most - 1, 0).bit_length(), relations["weight"].shape[1])
        if kind not in self._steps:
            rates = iter(self._rates)
            for part in ("entities", "relations"):
                own = {name: rule._replace(rate=next(rates)) for name, rule in getattr(config, part).items()}
                config = config._replace(**{part: own})  # type: ignore[arg-type]
            fused = partial(contrast, self.precision, _shared_bytes(self._rates.device)), update
            parts = StepParts(bool(has_own_negatives), kind[1], *fused)
            step = partial(train_step, self.formula, config, entities, relations, parts=parts)
            self._steps[kind] = GraphedStep(step, chunks, chunks_per_step)

        usual = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high" if self.rounds_projections and not chunks.known.is_cpu else "highest")
        try:
            return self._steps[kind].run(chunks)
        finally:
            torch.set_float32_matmul_precision(usual)

    @override
    def prepare_queries(self, relations: Tables, known: Tables, relation: Tensor, side: Tensor) -> TiledQueries:
        vectors = build_queries(self.formula, relations, known["vector"], relation, side).vectors
        constants = tiling(self.formula.comparator, vectors.shape[1], vectors.shape[2], "float32", 0)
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
            *pack(vectors, vectors.shape[2]),
            relations["weight"][relation],
            relation,
            torch.as_tensor(plan, device=relation.device),
            relation[np.array([run.start for run in alike])],
            plan[:, 2].searchsorted(np.arange(len(alike) + 1)),
            constants,
        )

    @override
    def answer_scores(self, queries: TiledQueries, relations: Tables, answers: Tables) -> Tensor:
        points = project(self.formula, relations, queries.relation, answers["vector"].double()).float()
        scores, plan = points.new_empty(len(points)), queries.plan * queries.plan.new_tensor([1, 1, 0])
        unused = plan, plan, plan, points.new_empty(1, dtype=torch.float64)
        inputs = *queries[:3], plan, *pack(points, points.shape[1]), scores, *unused
        rank_kernel[len(plan), 1](*inputs, len(points), 0, 1, **queries.constants)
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
        counts = vectors.new_zeros(len(answer_scores), 2, dtype=torch.float64)
        at_once = max(1, PROJECTED_FLOATS_AT_ONCE // (vectors.numel() + vectors.shape[1] ** 2))
        for first in range(0, len(queries.spaces), at_once):
            spaces, points = queries.spaces[first : first + at_once], vectors
            plan = queries.plan[queries.first_tiles[first] : queries.first_tiles[first + len(spaces)]].clone()
            plan[:, 2] -= first
            if self.formula.is_projected:  # in float64 and rounded, like the answers
                points = into_space(projection, relations[projection.table][spaces].double(), vectors.double())
            inputs = *queries[:3], plan, *pack(points.float(), vectors.shape[1]), answer_scores, *self._known[1], counts
            shares = max(1, min(RANKING_PROGRAMS // len(plan), len(vectors) // SMALLEST_SHARE))
            rank_kernel[len(plan), shares](*inputs, len(vectors), first_id, 0, **queries.constants)
        return counts


def _shared_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return AMPLE_SHARED_BYTES
    return runtime(device).get_device_properties(device).shared_memory_per_block_optin
