"""One training step by autograd. All shapes are fixed, so with Triton's parts it never waits for the device."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kgdist.kernels.operators import COMPLEX_OPERATORS
from kgdist.kernels.reference.losses import outside_ball, penalty, query_loss, tilt
from kgdist.kernels.reference.scoring import into_space, score_own, score_shared
from kgdist.kernels.reference.update import Descent, descents, update
from kgdist.kernels.spec import MASKED, NONE, Chunks, Comparator, Formula, Projection, Recipe, Tables


class Contest(NamedTuple):
    """The queries of a step, and what they are up against."""

    queries: Tensor  # [chunks, C, M, D]
    weights: Tensor  # [chunks, C, M]
    negatives: Tensor  # [chunks, N, D]
    positive: Tensor  # [chunks, C] the answer's score
    rival: Tensor  # [chunks, C] the rival's score, or MASKED
    answer_rows: Tensor  # [chunks, C] a negative that is the answer does not count
    negative_rows: Tensor  # [chunks, N]


def contrast(comparator: Comparator, recipe: Recipe, contest: Contest) -> Tensor:
    """[chunks, C] the loss of each query."""
    shared, rival = score_shared(comparator, *contest[:3]), contest.rival[..., None]
    counts = torch.cat([contest.negative_rows[:, None] != contest.answer_rows[..., None], rival != MASKED], dim=-1)
    return query_loss(recipe, contest.positive, torch.cat([shared, rival], dim=-1), counts)


def train_step(
    formula: Formula,
    recipe: Recipe,
    entities: Tables,
    relations: Tables,
    chunks: Chunks,
    has_rivals: bool = True,
    contrast: Callable[[Comparator, Recipe, Contest], Tensor] = contrast,
    update: Callable[[Tables, str, Tensor, Tensor, Descent], None] = update,
) -> Tensor:
    """Update the tables by the gradient of the chunks' summed loss, and return that loss."""
    relation, component, real = chunks.relation, chunks.component[..., None], chunks.known != NONE
    ends = [end.where(real, NONE) for end in (chunks.known, chunks.answer, chunks.rival)[: 2 + has_rivals]]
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
    rival = torch.full_like(positive, MASKED)
    if has_rivals:
        rival = score_own(formula.comparator, queries, weights, points[2]).where(chunks.rival != NONE, MASKED)
    contest = Contest(queries, weights, points[-1], positive, rival, chunks.answer, chunks.negatives)
    losses = chunks.weight * contrast(formula.comparator, recipe, contest)

    if recipe.penalty_weight:
        is_complex = formula.operator in COMPLEX_OPERATORS
        losses = losses + sum(penalty(recipe, part, is_complex) for part in parts[:2])
        if formula.table == "vector":
            losses = losses + (penalty(recipe, vectors, is_complex) * (weights > 0)).sum(-1)
    if recipe.tie_weight:
        losses = losses + recipe.tie_weight * ((vectors - vectors[:, :, :1]).square().sum(-1) * is_chosen).sum(-1)
    if recipe.projection_weight and formula.projection is Projection.MATRIX:
        losses = losses + recipe.projection_weight * sum(map(outside_ball, points[:2]))
    if recipe.projection_weight and formula.projection is Projection.PLANE:
        tilts = (tilt(vectors, space[:, None, None]) * (weights > 0)).sum(-1)
        losses = losses + recipe.projection_weight * (sum(map(outside_ball, parts[:2])) + tilts)
    loss = losses.where(real, 0).sum()

    is_tied = (components == 0) & (component > 0) & (recipe.tie_weight > 0)
    is_trained = real[..., None] & ((weights > 0) | is_tied)
    vector_rows = (relation[..., None] * len(components) + components).where(is_trained, NONE)
    places = [
        (entities, "vector", entity_rows),
        (relations, formula.table, vector_rows),
        (relations, formula.projection.table, relation[:, 0].where(real[:, 0], NONE)),
    ]
    for place, gradient, descent in zip(
        places, torch.autograd.grad(loss, leaves), descents(formula, recipe), strict=False
    ):
        update(*place, gradient, descent)
    return loss.detach()
