"""One training step by autograd. All shapes are fixed, so with Triton's parts it never waits for the device."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kgdist.kernels.operators import COMPLEX_OPERATORS
from kgdist.kernels.reference.penalties import outside_ball, penalty, tilt
from kgdist.kernels.reference.scoring import into_space, score_own, score_shared
from kgdist.kernels.reference.update import Update, take_rows, unless_frozen, update
from kgdist.kernels.spec import MASKED, NONE, Chunks, Comparator, Formula, Projection, StepConfig, Tables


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
    rows = batch.negative_rows[:, None]
    counts = torch.cat([(rows != batch.answer_rows[..., None]) & (rows != NONE), own_negative != MASKED], dim=-1)
    return config.loss(batch.positive, torch.cat([shared, own_negative], dim=-1), counts)


class StepParts(NamedTuple):
    """What a step may leave out, and the functions that do its heaviest work."""

    has_own_negatives: bool = True
    components: int | None = None  # the most live ones that any query mixes, if that is known
    contrast: Callable[[Comparator, StepConfig, LossInputs], Tensor] = contrast
    update: Update = update


def train_step(
    formula: Formula,
    config: StepConfig,
    entities: Tables,
    relations: Tables,
    chunks: Chunks,
    parts: StepParts = StepParts(),  # noqa: B008
) -> Tensor:
    """Update the tables by the gradient of the chunks' summed loss, and return that loss."""
    real = chunks.known != NONE
    ends = [end.where(real, NONE) for end in (chunks.known, chunks.answer, chunks.own_negative)]
    ends = [*ends[: 2 + parts.has_own_negatives], chunks.negatives.where(real[:, :1], NONE)]
    # One leaf with a block for each kind of entity, so that the blocks and their gradients are contiguous.
    entity_rows = torch.cat([end.flatten() for end in ends])
    leaves = [rows := _rows(entities["vector"], entity_rows)]
    gathered = [
        block.view(*end.shape, rows.shape[1])
        for block, end in zip(rows.split([end.numel() for end in ends]), ends, strict=True)
    ]
    vector_rows, weights = _components(relations["weight"], chunks, parts.components)
    table, is_trained = formula.vectors(relations).flatten(0, 1), real[..., None] & (weights > 0)
    if config.tie_weight:  # a last place for component 0
        first = (chunks.relation * relations["weight"].shape[1])[..., None]
        vector_rows = torch.cat([vector_rows, first], dim=-1)
        is_trained = torch.cat([is_trained, (real & (chunks.component > 0))[..., None]], dim=-1)
    leaves.append(vectors := _rows(table, vector_rows))  # [chunks, C, M, D]
    if config.tie_weight:
        vectors, tied_to = vectors[:, :, :-1], vectors[:, :, -1]

    points = gathered
    if formula.is_projected:
        leaves.append(space := _rows(relations[formula.projection.table], chunks.relation[:, 0]))
        points = [into_space(formula.projection, space, block) for block in gathered]
    queries = formula.operator(points[0][:, :, None], vectors, chunks.side[:, :, None, None])
    positive = score_own(formula.comparator, queries, weights, points[1])
    own_negative = torch.full_like(positive, MASKED)
    if parts.has_own_negatives:
        own_negative = score_own(formula.comparator, queries, weights, points[2]).where(ends[2] != NONE, own_negative)
    batch = LossInputs(queries, weights, points[-1], positive, own_negative, chunks.answer, chunks.negatives)
    losses = chunks.weight * parts.contrast(formula.comparator, config, batch)

    if config.penalty_weight:
        is_complex = formula.operator in COMPLEX_OPERATORS
        if config.entities["vector"].table.regularised:
            losses = losses + sum(penalty(config, block, is_complex) for block in gathered[:2])
        if config.relations[formula.table].table.regularised:
            losses = losses + (penalty(config, vectors, is_complex) * (weights > 0)).sum(-1)
    if config.tie_weight:
        losses = losses + config.tie_weight * (vectors[:, :, 0] - tied_to).square().sum(-1) * (chunks.component > 0)
    if config.projection_weight and formula.projection is Projection.MATRIX:
        losses = losses + config.projection_weight * sum(map(outside_ball, points[:2]))
    if config.projection_weight and formula.projection is Projection.PLANE:
        tilts = (tilt(vectors, space[:, None, None]) * (weights > 0)).sum(-1)
        losses = losses + config.projection_weight * (sum(map(outside_ball, gathered[:2])) + tilts)
    loss = losses.where(real, 0).sum()

    places = [
        (entities, config.entities, "vector", entity_rows),
        (relations, config.relations, formula.table, vector_rows.where(is_trained, NONE)),
        (relations, config.relations, formula.projection.table, chunks.relation[:, 0].where(real[:, 0], NONE)),
    ]
    for (tables, rules, name, own), gradient in zip(places, torch.autograd.grad(loss, leaves), strict=False):
        parts.update(tables, name, unless_frozen(tables, name, rules[name], own), gradient, rules[name])
    return loss.detach()


def _rows(table: Tensor, index: Tensor) -> Tensor:
    return take_rows(table, index).requires_grad_()


def _components(weight: Tensor, chunks: Chunks, count: int | None) -> tuple[Tensor, Tensor]:
    """[chunks, C, count] the rows of each query's components in the flattened table, live ones first, and weights."""
    places, chosen = weight.shape[1], chunks.component[..., None]
    order = (weight == 0).argsort(dim=-1, stable=True)[:, :count] if places > 1 else torch.zeros_like(weight).long()
    rows = chunks.relation[..., None] * places + order[chunks.relation].where(chosen == NONE, chosen)
    is_first = torch.arange(order.shape[1], device=weight.device) == 0
    return rows.int(), weight.flatten()[rows].where(chosen == NONE, is_first)
