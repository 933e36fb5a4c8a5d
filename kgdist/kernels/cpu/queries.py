"""The query operators and the penalties, for one row, with their gradients."""

from enum import IntEnum

import numpy as np

from kgdist.kernels import operators
from kgdist.kernels.cpu.jit import inline, reduction
from kgdist.kernels.cpu.rows import add_product, add_scaled, dot
from kgdist.kernels.spec import Operator, Penalty


class Op(IntEnum):
    """The operators of `kernels.operators`, as numbers."""

    TRANSLATE = 0
    SCALE_AND_TRANSLATE = 1
    MULTIPLY = 2
    COMPLEX_MULTIPLY = 3
    ROTATE = 4


OPERATORS: dict[Operator, Op] = {
    operators.translate: Op.TRANSLATE,
    operators.scale_and_translate: Op.SCALE_AND_TRANSLATE,
    operators.multiply: Op.MULTIPLY,
    operators.complex_multiply: Op.COMPLEX_MULTIPLY,
    operators.rotate: Op.ROTATE,
}


@inline
def _add_complex_product(
    out: np.ndarray, x: np.ndarray, y: np.ndarray, half: int, y_sign: np.float32, out_sign: np.float32
) -> None:
    """out += x y, where a sign of -1 conjugates y or the product."""
    out_im, x_im, y_im = out[half:], x[half:], y[half:]
    for k in range(half):
        out[k] += x[k] * y[k] - y_sign * x_im[k] * y_im[k]
    for k in range(half):
        out_im[k] += out_sign * (y_sign * x[k] * y_im[k] + x_im[k] * y[k])


@inline
def _add_rotated(out: np.ndarray, x: np.ndarray, phase: np.ndarray, sign: np.float32) -> None:
    half = len(phase)
    for k in range(half):
        cos, sin = np.cos(phase[k]), sign * np.sin(phase[k])
        out[k] += x[k] * cos - x[half + k] * sin
        out[half + k] += x[k] * sin + x[half + k] * cos


@inline
def apply(op: Op, known: np.ndarray, relation: np.ndarray, side: np.float32, query: np.ndarray) -> None:
    """Add the operator's result to `query`."""
    if op == Op.TRANSLATE:
        add_scaled(query, 1, known)
        add_scaled(query[: len(relation)], side, relation)
    elif op == Op.SCALE_AND_TRANSLATE:
        dim = len(relation) // 2
        add_scaled(query, 1, known)
        add_scaled(query[:dim], 1, relation)
        add_product(query[:dim], known, relation[dim:])
    elif op == Op.MULTIPLY:
        add_product(query[: len(relation)], known, relation)
    elif op == Op.COMPLEX_MULTIPLY:
        _add_complex_product(query, known, relation, len(relation) // 2, side, np.float32(1))
    else:
        _add_rotated(query, known, relation, side)


@inline
def backpropagate(
    op: Op,
    known: np.ndarray,
    relation: np.ndarray,
    side: np.float32,
    query: np.ndarray,
    d_query: np.ndarray,
    d_known: np.ndarray,
    d_relation: np.ndarray,
) -> None:
    """Add the query's gradient to those of its operands."""
    if op == Op.TRANSLATE:
        add_scaled(d_known, 1, d_query)
        add_scaled(d_relation, side, d_query)
    elif op == Op.SCALE_AND_TRANSLATE:
        dim = len(relation) // 2
        add_scaled(d_known, 1, d_query)
        add_product(d_known[:dim], d_query, relation[dim:])
        add_scaled(d_relation[:dim], 1, d_query)
        add_product(d_relation[dim : 2 * dim], d_query, known)
    elif op == Op.MULTIPLY:
        add_product(d_known[: len(relation)], d_query, relation)
        add_product(d_relation[: len(relation)], d_query, known)
    elif op == Op.ROTATE:
        half = len(relation)
        _add_rotated(d_known, d_query, relation, -side)
        for k in range(half):
            d_relation[k] += side * (query[k] * d_query[half + k] - query[half + k] * d_query[k])
    else:
        half = len(relation) // 2
        _add_complex_product(d_known, d_query, relation, half, -side, np.float32(1))
        _add_complex_product(d_relation, d_query, known, half, np.float32(-1), side)


@reduction
def penalise(penalty: Penalty, op: Op, weight: np.float32, row: np.ndarray, gradient: np.ndarray) -> np.float32:
    """Add the penalty's gradient, and return the penalty."""
    if penalty == Penalty.L2:
        add_scaled(gradient[: len(row)], 2 * weight, row)
        return weight * dot(row, row)
    total, factor = np.float32(0), np.float32(3) * weight
    if op >= Op.COMPLEX_MULTIPLY:
        half = len(row) // 2
        imaginary, d_imaginary = row[half:], gradient[half:]
        for k in range(half):
            modulus = np.sqrt(row[k] * row[k] + imaginary[k] * imaginary[k])
            gradient[k] += factor * modulus * row[k]
            d_imaginary[k] += factor * modulus * imaginary[k]
            total += modulus * modulus * modulus
    else:
        for k in range(len(row)):
            gradient[k] += factor * abs(row[k]) * row[k]
            total += abs(row[k]) * row[k] * row[k]
    return weight * total
