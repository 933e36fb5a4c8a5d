"""A tile of scores, which never leaves the registers, and the gradients that follow from it.

A tile's rows are the components of its queries, PLACES for each, and its columns are candidates. Vectors are given
as a pointer to each one's first float, with a mask of those that exist.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from kgdist.kernels import spec

DOT, L1, L2, SQUARED_L2, MODULUS = (tl.constexpr(int(comparator)) for comparator in spec.Comparator)
MIN_SQUARED_DISTANCE = tl.constexpr(spec.MIN_SQUARED_DISTANCE)
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


PACKED_ROWS = 16
AMPLE_SHARED_BYTES = 200 * 1024  # Hopper and Blackwell have this much for a program


def tiling(comparator: spec.Comparator, components: int, dim: int, precision: str, shared_bytes: int) -> dict[str, Any]:
    """The constants that the kernels are compiled for, on a card with that much shared memory for a program.

    Packed vectors have WIDTH numbers, of which DEPTH are read at a time.
    """
    is_product = comparator not in (spec.Comparator.L1, spec.Comparator.MODULUS)
    places, precision = triton.next_power_of_2(components), precision if is_product else "float32"
    rows, columns, depth, stages = (64, 64, 16, 2) if is_product else (32, 32, 4, 2)
    if precision != "float32":
        whole, size = max(16, triton.next_power_of_2(dim)), 2 if precision == "float16" else 4
        depth = whole if whole * size <= (512 if shared_bytes >= AMPLE_SHARED_BYTES else 256) else 64
        columns = 64 if shared_bytes >= AMPLE_SHARED_BYTES else 32
    return {
        "WIDTH": triton.cdiv(dim, 16) * 16 if precision != "float32" else dim,
        "COMPONENTS": components,
        "PLACES": places,
        "ROWS": max(rows, places),
        "COLUMNS": columns,
        "DEPTH": depth,
        "COMPARATOR": int(comparator),
        "PRECISION": "ieee" if precision == "float32" else "tf32",
        "num_warps": 4,
        "num_stages": stages,
    }


def pack(vectors: Tensor, width: int, precision: str = "float32") -> tuple[Tensor, Tensor]:
    """Vectors [..., D] as the kernels read them: rounded and widened with zeros, and with their squared lengths."""
    dtype, count = torch.float16 if precision == "float16" else torch.float32, vectors.shape[:-1].numel()
    packed, squares = vectors.new_empty(count, width, dtype=dtype), vectors.new_empty(count, dtype=torch.float32)
    if count:
        grid, depth = (triton.cdiv(count, PACKED_ROWS),), min(triton.next_power_of_2(width), 256)
        pack_kernel[grid](vectors.contiguous(), packed, squares, count, vectors.shape[-1], width, PACKED_ROWS, depth)
    return packed, squares


@triton.jit(do_not_specialize=["count"], do_not_specialize_on_alignment=["vectors"])  # so equal vectors give equal bits
def pack_kernel(
    vectors: tl.tensor,
    packed: tl.tensor,
    squares: tl.tensor,
    count: tl.tensor,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """See `pack`. The lengths are those of the rounded vectors, or a short distance would drown in the rounding."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    total = tl.zeros((ROWS,), tl.float32)
    for first in range(0, WIDTH, DEPTH):
        rounded = load(vectors + row * DIM, row < count, first, DIM, DEPTH).to(packed.dtype.element_ty)
        total += tl.sum(rounded.to(tl.float32) * rounded.to(tl.float32), 1)
        k = first + tl.arange(0, DEPTH)[None, :]
        tl.store(packed + row[:, None] * WIDTH + k, rounded, (row < count)[:, None] & (k < WIDTH))
    tl.store(squares + row, total, row < count)


@triton.jit
def load(
    vectors: tl.tensor, exists: tl.tensor, first: tl.tensor, WIDTH: tl.constexpr, DEPTH: tl.constexpr
) -> tl.tensor:
    """[n, DEPTH] floats from `first`, with zeros past WIDTH."""
    k = first + tl.arange(0, DEPTH)[None, :]
    return tl.load(vectors[:, None] + k, exists[:, None] & (k < WIDTH), other=0.0)


@triton.jit
def add(vectors: tl.tensor, exists: tl.tensor, first: tl.tensor, values: tl.tensor, WIDTH: tl.constexpr) -> None:
    """Atomically add values [n, k] to the vectors that exist, from their element `first` on."""
    k = first + tl.arange(0, values.shape[1])[None, :]
    tl.atomic_add(vectors[:, None] + k, values, exists[:, None] & (k < WIDTH), sem="relaxed")


@triton.jit
def gaps(
    a: tl.tensor,
    has_a: tl.tensor,
    b: tl.tensor,
    has_b: tl.tensor,
    first: tl.tensor,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """[n, m, DEPTH] b - a."""
    return load(b, has_b, first, WIDTH, DEPTH)[None, :, :] - load(a, has_a, first, WIDTH, DEPTH)[:, None, :]


@triton.jit
def compare(
    a: tl.tensor,
    has_a: tl.tensor,
    b: tl.tensor,
    has_b: tl.tensor,
    DIM: tl.constexpr,
    DEPTH: tl.constexpr,
    COMPARATOR: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """[n, m] every vector of `a` against every vector of `b`. Euclidean comparators get products, for `to_scores`."""
    scores = tl.zeros((a.shape[0], b.shape[0]), tl.float32)
    if COMPARATOR == L1:
        for first in range(0, DIM, DEPTH):
            scores -= tl.sum(tl.abs(gaps(a, has_a, b, has_b, first, DIM, DEPTH)), 2)
    elif COMPARATOR == MODULUS:
        for first in range(0, DIM // 2, DEPTH):
            real = gaps(a, has_a, b, has_b, first, DIM // 2, DEPTH)
            imaginary = gaps(a + DIM // 2, has_a, b + DIM // 2, has_b, first, DIM // 2, DEPTH)
            smoothing = tl.where(first + tl.arange(0, DEPTH) < DIM // 2, MIN_SQUARED_DISTANCE, 0.0)[None, None, :]
            scores -= tl.sum(tl.sqrt(real * real + imaginary * imaginary + smoothing), 2)
    else:
        for first in range(0, DIM, DEPTH):
            x, y = load(a, has_a, first, DIM, DEPTH), load(b, has_b, first, DIM, DEPTH)
            if INTERPRETED and PRECISION == "ieee":  # there a product is BLAS, whose rounding varies by column
                scores += tl.sum(x[:, None, :] * y[None, :, :], 2)
            else:
                scores = tl.dot(x, tl.trans(y), scores, input_precision=PRECISION)
    return scores


@triton.jit
def to_scores(compared: tl.tensor, a_squares: tl.tensor, b_squares: tl.tensor, COMPARATOR: tl.constexpr) -> tl.tensor:
    """The scores [n, m] from what `compare` gave, and the squared lengths [n] and [m]."""
    if COMPARATOR == L2 or COMPARATOR == SQUARED_L2:  # noqa: SIM109
        squared = a_squares[:, None] + b_squares[None, :] - 2 * compared
        squared = tl.maximum(squared, MIN_SQUARED_DISTANCE, propagate_nan=tl.PropagateNan.ALL)
        compared = -tl.sqrt(squared) if COMPARATOR == L2 else -squared
    return compared


@triton.jit
def join(terms: tl.tensor, PLACES: tl.constexpr) -> tl.tensor:
    """The log of each query's mixture, in all of its rows."""
    if PLACES > 1:
        grouped = tl.reshape(terms, (terms.shape[0] // PLACES, PLACES, terms.shape[1]))
        top = tl.max(grouped, 1, keep_dims=True)
        joined = top + tl.log(tl.sum(tl.exp(grouped - top), 1, keep_dims=True))
        terms = tl.reshape(tl.broadcast_to(joined, grouped.shape), terms.shape)
    return terms


@triton.jit
def query_rows(
    weights: tl.tensor,
    first: tl.tensor,
    stop: tl.tensor,
    COMPONENTS: tl.constexpr,
    PLACES: tl.constexpr,
    ROWS: tl.constexpr,
) -> tl.tensor:
    """For a tile of the queries from `first`: each row's query, its place among all components, whether it is
    alive, its log weight, and whether it speaks for its query."""
    query, component = first + tl.arange(0, ROWS) // PLACES, tl.arange(0, ROWS) % PLACES
    place = query.to(tl.int64) * COMPONENTS + component
    weight = tl.load(weights + place, (query < stop) & (component < COMPONENTS), other=0.0)
    log_weight = tl.where(query < stop, tl.log(weight), 0.0)
    return query, place, weight > 0, log_weight, (query < stop) & (component == 0)


@triton.jit
def to_coefficients(d_scores: tl.tensor, scores: tl.tensor, COMPARATOR: tl.constexpr) -> tl.tensor:
    """What multiplies (b - a) in the gradient of `a`, or b for the dot product, or the direction under L1."""
    if COMPARATOR == L2:
        d_scores = tl.where(scores * scores > 1.001 * MIN_SQUARED_DISTANCE, d_scores / -scores, 0.0)
    elif COMPARATOR == SQUARED_L2:
        d_scores = 2 * d_scores
    return d_scores


@triton.jit
def add_gradient(
    d_a: tl.tensor,
    coefficients: tl.tensor,
    a: tl.tensor,
    has_a: tl.tensor,
    b: tl.tensor,
    has_b: tl.tensor,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    COMPARATOR: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Add the gradient of `a` from coefficients [n, m] to `d_a`, in memory."""
    if COMPARATOR == MODULUS:
        for first in range(0, DIM // 2, DEPTH):
            real = gaps(a, has_a, b, has_b, first, DIM // 2, DEPTH)
            imaginary = gaps(a + DIM // 2, has_a, b + DIM // 2, has_b, first, DIM // 2, DEPTH)
            scale = coefficients[:, :, None] * tl.rsqrt(real * real + imaginary * imaginary + MIN_SQUARED_DISTANCE)
            add(d_a, has_a, first, tl.sum(scale * real, 1), DIM // 2)
            add(d_a + DIM // 2, has_a, first, tl.sum(scale * imaginary, 1), DIM // 2)
    else:
        for first in range(0, DIM, DEPTH):
            if COMPARATOR == L1:
                is_above = gaps(a, has_a, b, has_b, first, DIM, DEPTH) > 0
                gradient = tl.sum(tl.where(is_above, coefficients[:, :, None], -coefficients[:, :, None]), 1)
            else:
                others = load(b, has_b, first, WIDTH, DEPTH)
                gradient = tl.dot(coefficients.to(others.dtype), others, input_precision=PRECISION)
                if COMPARATOR != DOT:
                    gradient -= tl.sum(coefficients, 1)[:, None] * load(a, has_a, first, WIDTH, DEPTH)
            add(d_a, has_a, first, gradient, DIM)
