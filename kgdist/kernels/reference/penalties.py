"""Penalties, one value for each vector."""

from torch import Tensor

from kgdist.kernels.spec import TILT, Penalty, StepConfig


def penalty(config: StepConfig, vectors: Tensor, is_complex: bool) -> Tensor:
    """[B, D] -> [B]. N3 cubes each element's modulus, which in a complex model spans two floats."""
    squares = vectors.square()
    if config.penalty is Penalty.L2:
        return config.penalty_weight * squares.sum(-1)
    if is_complex:
        squares = squares.unflatten(-1, (2, -1)).sum(-2)
    return config.penalty_weight * squares.pow(1.5).sum(-1)


def outside_ball(vectors: Tensor) -> Tensor:
    """[B, D] -> [B] the soft form of |v| <= 1."""
    return (vectors.square().sum(-1) - 1).relu()


def tilt(vectors: Tensor, normals: Tensor) -> Tensor:
    """[B, D] -> [B] the soft form of "the vector lies in the plane"."""
    share = (vectors * normals).sum(-1).square() / vectors.square().sum(-1).clamp_min(1e-12)
    return (share - TILT**2).relu()
