"""Losses and penalties, one value for each query."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from kgdist.kernels.spec import MASKED, TILT, Loss, Penalty, Recipe


def query_loss(recipe: Recipe, positive: Tensor, negatives: Tensor, counts: Tensor) -> Tensor:
    """Scores [B] and [B, N], and which negatives count [B, N] -> [B]."""
    negatives = negatives.masked_fill(~counts, MASKED)
    if recipe.loss is Loss.MARGIN:
        hinges = (recipe.margin + negatives - positive[..., None]).relu()
        return hinges.sum(-1) / counts.sum(-1).clamp_min(1)
    if recipe.loss is Loss.SOFTMAX:
        positive = positive - recipe.margin
        return torch.cat([positive[..., None], negatives], dim=-1).logsumexp(-1) - positive
    hardness = (recipe.temperature * negatives).softmax(-1).detach()
    return softplus(-recipe.margin - positive) + (hardness * softplus(recipe.margin + negatives)).sum(-1)


def penalty(recipe: Recipe, vectors: Tensor, is_complex: bool) -> Tensor:
    """[B, D] -> [B]. N3 cubes each element's modulus, which in a complex model spans two floats."""
    squares = vectors.square()
    if recipe.penalty is Penalty.L2:
        return recipe.penalty_weight * squares.sum(-1)
    if is_complex:
        squares = squares.unflatten(-1, (2, -1)).sum(-2)
    return recipe.penalty_weight * squares.pow(1.5).sum(-1)


def outside_ball(vectors: Tensor) -> Tensor:
    """[B, D] -> [B] the soft form of |v| <= 1."""
    return (vectors.square().sum(-1) - 1).relu()


def tilt(vectors: Tensor, normals: Tensor) -> Tensor:
    """[B, D] -> [B] the soft form of "the vector lies in the plane"."""
    share = (vectors * normals).sum(-1).square() / vectors.square().sum(-1).clamp_min(1e-12)
    return (share - TILT**2).relu()
