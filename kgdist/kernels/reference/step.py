"""One training step by autograd. All shapes are fixed, so with Triton's parts it never waits for the device."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kgdist.kernels.operators import COMPLEX_OPERATORS
from kgdist.kernels.reference.penalties import outside_ball, penalty, tilt
from kgdist.kernels.reference.scoring import into_space, score_own, score_shared
from kgdist.kernels.reference.update import unless_frozen, update
from kgdist.kernels.spec import MASKED, NONE, Chunks, Comparator, Formula, Projection, StepConfig, Tables, UpdateRule


class LossInputs(NamedTuple):
    """The queries of a step, and their negatives."""

    queries: Tensor  # [chunks, C, M, D]
    weights: Tensor  # [chunks, C, M]
    negatives: Tensor  # [chunks, N, D]
    positive: Tensor  # [chunks, C] the answer's score
    own_negative: Tensor  # [chunks, C] the score of the query's own negative, or MASKED
    answer_rows: Tensor  # [chunks, C] a negative that is the answer does not count
    negative_rows: Tensor  # [chunks, N]


def contrast(comparator: Comparator, config: StepConfig, batch: LossInputs) -> Tensor:
    """[chunks, C] the loss of each query."""
    shared, own_negative = score_shared(comparator, *batch[:3]), batch.own_negative[..., None]
    counts = torch.cat([batch.negative_rows[:, None] != batch.answer_rows[..., None], own_negative != MASKED], dim=-1)
    return config.loss(batch.positive, torch.cat([shared, own_negative], dim=-1), counts)


def train_step(
    formula: Formula,
    config: StepConfig,
    entities: Tables,
    relations: Tables,
    chunks: Chunks,
    has_own_negatives: bool = True,
    contrast: Callable[[Comparator, StepConfig, LossInputs], Tensor] = contrast,
    update: Callable[[Tables, str, Tensor, Tensor, UpdateRule], None] = update,
) -> Tensor:
    """Update the tables by the gradient of the chunks' summed loss, and return that loss."""
    relation, component, real = chunks.relation, chunks.component[..., None], chunks.known != NONE
    ends = [
        end.where(real, NONE) for end in (chunks.known, chunks.answer, chunks.own_negative)[: 2 + has_own_negatives]
    ]
    ends.append(chunks.negatives.where(real[:, :1], NONE))
    entity_rows, sizes = torch.cat(ends, dim=1), [end.shape[1] for end in ends]
    rows = entities["vector"][entity_rows].requires_grad_()  # [chunks, 3C + N, D]
    vectors = formula.vectors(relations)[relation].requires_grad_()  # [chunks, C, M, D]
    components = torch.arange(vectors.shape[2], device=rows.device)
    is_chosen = component == components
    weights = relations["weight"][relation].where(component == NONE, is_chosen)
    leaves, parts = [rows, vectors], rows.split(sizes, dim=1)
    points = parts
    if formula.is_projected:
        leaves.append(space := relations[formula.projection.table][relation[:, 0]].requires_grad_())
        points = into_space(formula.projection, space, rows).split(sizes, dim=1)

    queries = formula.operator(points[0][:, :, None], vectors, chunks.side[:, :, None, None])
    positive = score_own(formula.comparator, queries, weights, points[1])
    own_negative = torch.full_like(positive, MASKED)
    if has_own_negatives:
        own_negative = score_own(formula.comparator, queries, weights, points[2]).where(
            chunks.own_negative != NONE, MASKED
        )
    batch = LossInputs(queries, weights, points[-1], positive, own_negative, chunks.answer, chunks.negatives)
    losses = chunks.weight * contrast(formula.comparator, config, batch)

    if config.penalty_weight:
        is_complex = formula.operator in COMPLEX_OPERATORS
        if config.entities["vector"].table.regularised:
            losses = losses + sum(penalty(config, part, is_complex) for part in parts[:2])
        if config.relations[formula.table].table.regularised:
            losses = losses + (penalty(config, vectors, is_complex) * (weights > 0)).sum(-1)
    if config.tie_weight:
        losses = losses + config.tie_weight * ((vectors - vectors[:, :, :1]).square().sum(-1) * is_chosen).sum(-1)
    if config.projection_weight and formula.projection is Projection.MATRIX:
        losses = losses + config.projection_weight * sum(map(outside_ball, points[:2]))
    if config.projection_weight and formula.projection is Projection.PLANE:
        tilts = (tilt(vectors, space[:, None, None]) * (weights > 0)).sum(-1)
        losses = losses + config.projection_weight * (sum(map(outside_ball, parts[:2])) + tilts)
    loss = losses.where(real, 0).sum()

    is_tied = (components == 0) & (component > 0) & (config.tie_weight > 0)
    is_trained = real[..., None] & ((weights > 0) | is_tied)
    vector_rows = (relation[..., None] * len(components) + components).where(is_trained, NONE)
    places = [
        (entities, config.entities, "vector", entity_rows),
        (relations, config.relations, formula.table, vector_rows),
        (relations, config.relations, formula.projection.table, relation[:, 0].where(real[:, 0], NONE)),
    ]
    for (tables, rules, name, own), gradient in zip(places, torch.autograd.grad(loss, leaves), strict=False):
        update(tables, name, unless_frozen(tables, name, rules[name], own), gradient, rules[name])
    return loss.detach()
