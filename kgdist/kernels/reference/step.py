"""One training step by autograd."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from kgdist.kernels.operators import complex_multiply
from kgdist.kernels.reference.losses import penalty, query_loss
from kgdist.kernels.reference.scoring import score_own, score_shared
from kgdist.kernels.spec import ADAGRAD_EPSILON, NONE, Chunks, Formula, Recipe, Tables


def train_step(formula: Formula, recipe: Recipe, entities: Tables, relations: Tables, chunks: Chunks) -> Tensor:
    """Update the tables by the gradient of the chunks' summed loss, and return that loss."""
    device = entities["vector"].device
    arrays = (torch.as_tensor(array, device=device).long() for array in chunks)
    known, relation, side, answer, rival, component, negatives, _ = arrays
    real = known != NONE
    sizes = [known.shape[1]] * 3 + [negatives.shape[1]]

    entity_rows = torch.cat([known, answer.where(real, NONE), rival.where(real, NONE), negatives], dim=1)
    rows = points = entities["vector"][entity_rows].requires_grad_()  # [chunks, 3C + N, D]
    vectors = relations["vector"][relation].requires_grad_()  # [chunks, C, M, D]
    components = torch.arange(vectors.shape[2], device=device)
    is_chosen = component[..., None] == components
    weights = relations["weight"][relation].where(component[..., None] == NONE, is_chosen)
    if formula.projected:
        matrices = relations["matrix"][relation[:, 0]].requires_grad_()
        points = rows @ matrices
    known_points, answer_points, rival_points, negative_points = points.split(sizes, dim=1)

    queries = formula.operator(known_points[:, :, None], vectors, side[:, :, None, None])
    positive = score_own(formula.comparator, queries, weights, answer_points)
    shared = score_shared(formula.comparator, queries, weights, negative_points)
    own = score_own(formula.comparator, queries, weights, rival_points)
    counts = torch.cat([negatives[:, None] != answer[..., None], (rival != NONE)[..., None]], dim=-1)
    losses = query_loss(recipe, positive, torch.cat([shared, own[..., None]], dim=-1), counts)
    is_complex = formula.operator is complex_multiply
    losses = losses + sum(penalty(recipe, part, is_complex) for part in rows.split(sizes, dim=1)[:2])
    losses = losses + (penalty(recipe, vectors, is_complex) * (weights > 0)).sum(-1)
    losses = losses + recipe.tie_weight * ((vectors - vectors[:, :, :1]).square().sum(-1) * is_chosen).sum(-1)
    if formula.projected:
        excess = sum((part.square().sum(-1) - 1).relu() for part in (known_points, answer_points))
        losses = losses + recipe.projection_weight * excess
    loss = losses[real].sum()
    loss.backward()

    is_tied = (components == 0) & (component[..., None] > 0) & (recipe.tie_weight > 0)
    vector_rows = (relation[..., None] * len(components) + components).where(
        real[..., None] & ((weights > 0) | is_tied), NONE
    )
    clip = partial(clip_norm, recipe.max_norm)
    update(recipe, entities, "vector", entity_rows, rows.grad, recipe.entity_rate, clip)
    update(recipe, relations, "vector", vector_rows, vectors.grad, recipe.relation_rate, clip)
    if formula.projected:
        update(recipe, relations, "matrix", relation[:, 0], matrices.grad, recipe.matrix_rate)
    return loss.detach()


def clip_norm(max_norm: float, rows: Tensor) -> Tensor:
    return rows / (rows.norm(dim=-1, keepdim=True) / max_norm).clamp_min(1)


def update(
    recipe: Recipe,
    tables: Tables,
    name: str,
    rows: Tensor,
    row_gradients: Tensor | None,
    rate: float,
    constrain: Callable[[Tensor], Tensor] = lambda moved: moved,
) -> None:
    """Sum the gradients of repeated rows, then take one SGD or row-wise Adagrad step for each row."""
    assert row_gradients is not None
    accumulators = tables[f"{name}_adagrad"].view(-1)
    table = tables[name].view(len(accumulators), -1)
    used = rows.flatten() != NONE
    distinct, position = rows.flatten()[used].unique(return_inverse=True)
    gradients = table.new_zeros(len(distinct), table.shape[1])
    gradients.index_add_(0, position, row_gradients.reshape(rows.numel(), -1)[used])
    if recipe.adagrad:
        accumulators[distinct] += gradients.square().mean(-1)
        gradients /= accumulators[distinct, None].sqrt() + ADAGRAD_EPSILON
    table[distinct] = constrain(table[distinct] - rate * gradients)
