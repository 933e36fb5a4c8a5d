"""Comparisons of vectors [..., D] that broadcast. Where all meet all, they go through a matrix product."""

import torch
from torch import Tensor

from kgdist.kernels.reference.scoring import compare_pairs, euclidean_score
from kgdist.kernels.spec import Comparator


def _is_outer(a: Tensor, b: Tensor) -> bool:
    return a.dim() == b.dim() > 2 and a.shape[0] != b.shape[0] and a.shape[1] != b.shape[1]


def dot(a: Tensor, b: Tensor) -> Tensor:
    """[..., D], [..., D] -> [...] the dot product."""
    return torch.einsum("...d,...d->...", a, b) if _is_outer(a, b) else (a * b).sum(-1)


def similarity(comparator: Comparator, a: Tensor, b: Tensor) -> Tensor:
    """The dot product, or minus a distance."""
    if comparator is Comparator.DOT:
        return dot(a, b)
    if _is_outer(a, b) and comparator in (Comparator.L2, Comparator.SQUARED_L2):
        return euclidean_score(comparator, dot(a, a) + dot(b, b) - 2 * dot(a, b))
    if _is_outer(a, b) and comparator is Comparator.L1 and not torch.is_grad_enabled():
        return -_all_l1(a, b)
    return compare_pairs(comparator, a, b)


def _all_l1(a: Tensor, b: Tensor) -> Tensor:
    """[n, 1, ..., D] against [1, m, ..., D] in either order, without the differences passing through memory."""
    down, across = (a, b) if a.shape[1] == 1 else (b, a)
    inner = torch.broadcast_shapes(a.shape[2:], b.shape[2:])
    down, across = (x.flatten(0, 1).expand(-1, *inner).movedim(0, -2) for x in (down, across))
    return torch.cdist(down, across, p=1).movedim((-2, -1), (0, 1))
