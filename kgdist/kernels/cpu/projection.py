"""Entities on their way into a relation's space, and gradients on their way back."""

import numpy as np

from kgdist.kernels.cpu.jit import kernel
from kgdist.kernels.cpu.rows import add_scaled, copy, dot, fill
from kgdist.kernels.cpu.simd import LANES, load, multiply_add, store, zeros
from kgdist.kernels.cpu.tiles import product, transpose
from kgdist.kernels.spec import TILT, Projection


@kernel
def project(
    projection: Projection, gathered: np.ndarray, space: np.ndarray, matrix: np.ndarray, points: np.ndarray
) -> None:
    """`space` is a flat matrix or a normal. A widened copy of it is left in `matrix`."""
    dim = len(matrix)
    for k in range(len(space) // dim):
        copy(space[k * dim : (k + 1) * dim], matrix[k])
    if projection == Projection.MATRIX:
        product(points, gathered[:, :dim], matrix, dim)
        return
    for i in range(len(points)):
        copy(gathered[i], points[i])
        add_scaled(points[i], -dot(gathered[i], matrix[0]), matrix[0])


@kernel
def backpropagate_projection(
    projection: Projection,
    gathered: np.ndarray,
    d_points: np.ndarray,
    matrix: np.ndarray,
    spare: np.ndarray,
    d_gathered: np.ndarray,
    d_space: np.ndarray,
) -> None:
    """From the gradients of projected points to those of the entities and of the matrix or normal."""
    dim = len(matrix)
    if projection == Projection.PLANE:
        fill(d_space, 0)
        for i in range(len(gathered)):
            along = dot(d_points[i], matrix[0])
            copy(d_points[i], d_gathered[i])
            add_scaled(d_gathered[i], -along, matrix[0])
            add_scaled(d_space, -along, gathered[i])
            add_scaled(d_space, -dot(gathered[i], matrix[0]), d_points[i])
        return
    transpose(spare, matrix, dim)
    product(d_gathered, d_points[:, :dim], spare, dim)
    product(matrix, gathered[:, :dim].T, d_points, dim)
    for k in range(dim):
        copy(matrix[k][:dim], d_space[k * dim :])
        fill(matrix[k][dim:], 0)  # L1 leaves gradients in the padding


@kernel
def project_columns(
    projection: Projection, space: np.ndarray, columns: np.ndarray, count: int, out: np.ndarray
) -> None:
    """The first `count` columns of [D, m], through a matrix [D, D] or onto the plane of a normal [1, D]."""
    if projection == Projection.MATRIX:
        product(out, space.T, columns, count)
        return
    for j in range(0, count, LANES):
        along = zeros()
        for k in range(len(columns)):
            along = multiply_add(space[0, k], load(columns[k], j), along)
        for k in range(len(columns)):
            store(out[k], j, multiply_add(-space[0, k], along, load(columns[k], j)))


@kernel
def penalise_outside_ball(weight: float, points: np.ndarray, d_points: np.ndarray) -> float:
    """The penalty max(0, |p|^2 - 1) over points [n, D]. Its gradients are added to `d_points`."""
    total = 0.0
    for point in range(len(points)):
        excess = float(dot(points[point], points[point])) - 1
        if excess > 0:
            add_scaled(d_points[point], 2 * weight, points[point])
            total += weight * excess
    return total


@kernel
def penalise_tilt(
    weight: float,
    normal: np.ndarray,
    vectors: np.ndarray,
    rows: np.ndarray,
    d_normal: np.ndarray,
    d_vectors: np.ndarray,
) -> float:
    """The penalty on relation vectors that leave their plane. Its gradients are added."""
    total, dim = 0.0, len(normal)
    for slot in range(len(rows)):
        vector = vectors[rows[slot]]
        along = float(dot(vector, normal))
        ratio = along / max(float(dot(vector, vector)), 1e-12)
        if along * ratio > TILT**2:
            add_scaled(d_normal[:dim], 2 * weight * ratio, vector)
            add_scaled(d_vectors[slot][:dim], 2 * weight * ratio, normal)
            add_scaled(d_vectors[slot][:dim], -2 * weight * ratio * ratio, vector)
            total += weight * (along * ratio - TILT**2)
    return total
