"""One training step by autograd."""

import torch
from torch import Tensor

from kgdist.kernels.reference.losses import penalty, query_loss
from kgdist.kernels.reference.scoring import score_own, score_shared
from kgdist.kernels.spec import ADAGRAD_EPSILON, NONE, Chunks, Formula, Recipe, Tables


def train_step(formula: Formula, recipe: Recipe, entities: Tables, relations: Tables, chunks: Chunks) -> Tensor:
    """Update the tables by the gradient of the chunks' summed loss, and return that loss."""
    device = entities["vector"].device
    known, relation, side, answer, rival, negatives = (torch.as_tensor(a, device=device).long() for a in chunks)
    real = known != NONE
    sizes = [known.shape[1]] * 3 + [negatives.shape[1]]

    entity_rows = torch.cat([known, answer.where(real, NONE), rival.where(real, NONE), negatives], dim=1)
    rows = points = entities["vector"][entity_rows].requires_grad_()  # [chunks, 3C + N, D]
    vectors = relations["vector"][relation].requires_grad_()  # [chunks, C, M, D]
    weights = relations["weight"][relation]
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
    losses = losses + sum(penalty(formula, recipe, part) for part in rows.split(sizes, dim=1)[:2])
    losses = losses + (penalty(formula, recipe, vectors) * (weights > 0)).sum(-1)
    loss = losses[real].sum()
    loss.backward()

    components = weights.shape[-1]
    vector_rows = relation[..., None] * components + torch.arange(components, device=device)
    vector_rows = vector_rows.where(real[..., None] & (weights > 0), NONE)
    update(recipe, entities, "vector", entity_rows, rows, recipe.entity_rate, recipe.max_norm)
    update(recipe, relations, "vector", vector_rows, vectors, recipe.relation_rate, recipe.max_norm)
    if formula.projected:
        update(recipe, relations, "matrix", relation[:, 0], matrices, recipe.matrix_rate, torch.inf)
    return loss.detach()


def update(
    recipe: Recipe, tables: Tables, name: str, rows: Tensor, gathered: Tensor, rate: float, max_norm: float
) -> None:
    """Sum the gradients of repeated rows, then take one SGD or row-wise Adagrad step for each row."""
    assert gathered.grad is not None
    accumulators = tables[f"{name}_adagrad"].view(-1)
    table = tables[name].view(len(accumulators), -1)
    used = rows.flatten() != NONE
    distinct, position = rows.flatten()[used].unique(return_inverse=True)
    gradients = table.new_zeros(len(distinct), table.shape[1])
    gradients.index_add_(0, position, gathered.grad.reshape(rows.numel(), -1)[used])
    if recipe.adagrad:
        accumulators[distinct] += gradients.square().mean(-1)
        gradients /= accumulators[distinct, None].sqrt() + ADAGRAD_EPSILON
    moved = table[distinct] - rate * gradients
    table[distinct] = moved / (moved.norm(dim=-1, keepdim=True) / max_norm).clamp_min(1)
