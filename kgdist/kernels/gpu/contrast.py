"""Each query's loss against the negatives of its chunk, with no score matrix in memory.

The forward kernel keeps one normaliser for each query. The backward kernel works the scores out again, once for
the queries' gradients and once for the negatives', so that no two programs write to one row.

A softmax over mixtures is a softmax over all their terms, so under that loss no tile joins its components.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from kgdist.kernels.gpu import losses, tiles
from kgdist.kernels.gpu.losses import MASKED, SOFTMAX
from kgdist.kernels.reference.step import LossInputs
from kgdist.kernels.spec import Comparator, StepConfig

_PRODUCTS = (Comparator.DOT, Comparator.L2, Comparator.SQUARED_L2)


@triton.jit
def forward_kernel(
    queries: tl.tensor,
    query_squares: tl.tensor,
    negatives: tl.tensor,
    negative_squares: tl.tensor,
    weights: tl.tensor,
    positives: tl.tensor,
    answer_rows: tl.tensor,
    negative_rows: tl.tensor,
    results: tl.tensor,
    own_negatives: tl.tensor,
    margin: tl.tensor,
    temperature: tl.tensor,
    SIZE: tl.constexpr,
    COUNT: tl.constexpr,
    LOSS: tl.constexpr,
    WIDTH: tl.constexpr,
    COMPONENTS: tl.constexpr,
    PLACES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    COMPARATOR: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Fills `results` [chunks, C, 4]: the loss, its gradients for the answer and the own negative, the normaliser."""
    IN_REGISTERS: tl.constexpr = (WIDTH <= DEPTH and COMPARATOR != tiles.L1) and COMPARATOR != tiles.MODULUS
    chunk = tl.program_id(1).to(tl.int64)
    first, stop = chunk * SIZE + tl.program_id(0) * (ROWS // PLACES), (chunk + 1) * SIZE
    query, place, is_alive, log_weight, speaks = tiles.query_rows(weights, first, stop, COMPONENTS, PLACES, ROWS)
    positive = tl.load(positives + query, query < stop, other=0.0)
    own_negative = tl.load(own_negatives + query, query < stop, other=0.0)
    answer = tl.load(answer_rows + query, query < stop, other=0)
    squares = tl.load(query_squares + place, is_alive, other=0.0)
    if IN_REGISTERS:
        own = tiles.load(queries + place * WIDTH, is_alive, 0, WIDTH, DEPTH)
    a, b, c = losses.start(positive, margin, temperature, LOSS)
    a, b, c = losses.accumulate(a, b, c, own_negative[:, None], positive, margin, temperature, LOSS)
    if LOSS == SOFTMAX:
        b = tl.where(speaks, b, 0.0)
    for offset in range(0, COUNT, COLUMNS):
        column = offset + tl.arange(0, COLUMNS)
        negative, exists = chunk * COUNT + column, column < COUNT
        columns = negatives + negative * WIDTH
        if IN_REGISTERS:
            scores = tl.dot(own, tl.trans(tiles.load(columns, exists, 0, WIDTH, DEPTH)), input_precision=PRECISION)
        else:
            scores = tiles.compare(
                queries + place * WIDTH, is_alive, columns, exists, WIDTH, DEPTH, COMPARATOR, PRECISION
            )
        scores = tiles.to_scores(scores, squares, tl.load(negative_squares + negative, exists, other=0.0), COMPARATOR)
        terms, row = scores + log_weight[:, None], tl.load(negative_rows + negative, exists, other=-1)[None, :]
        if LOSS != SOFTMAX:
            terms = tiles.join(terms, PLACES)
        terms = tl.where((row >= 0) & (row != answer[:, None]), terms, MASKED)
        a, b, c = losses.accumulate(a, b, c, terms, positive, margin, temperature, LOSS)
    if LOSS == SOFTMAX:
        a, b = tl.reshape(tiles.join((a + tl.log(b))[:, None], PLACES), (ROWS,)), tl.full((ROWS,), 1.0, tl.float32)
    loss, d_positive, normaliser = losses.finish(a, b, c, positive, margin, LOSS)
    d_own_negative = losses.d_score(own_negative, positive, normaliser, margin, temperature, LOSS)
    tl.store(results + 4 * query, loss, speaks)
    tl.store(results + 4 * query + 1, d_positive, speaks)
    tl.store(results + 4 * query + 2, tl.where(own_negative == MASKED, 0.0, d_own_negative), speaks)
    tl.store(results + 4 * query + 3, normaliser, speaks)


@triton.jit
def backward_kernel(
    queries: tl.tensor,
    query_squares: tl.tensor,
    negatives: tl.tensor,
    negative_squares: tl.tensor,
    weights: tl.tensor,
    positives: tl.tensor,
    answer_rows: tl.tensor,
    negative_rows: tl.tensor,
    results: tl.tensor,
    d_losses: tl.tensor,
    largest: tl.tensor,
    gradients: tl.tensor,
    margin: tl.tensor,
    temperature: tl.tensor,
    FOR_QUERIES: tl.constexpr,
    DIM: tl.constexpr,
    SIZE: tl.constexpr,
    COUNT: tl.constexpr,
    LOSS: tl.constexpr,
    WIDTH: tl.constexpr,
    COMPONENTS: tl.constexpr,
    PLACES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    COMPARATOR: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program owns one tile of the queries, or of the negatives, and works out their `gradients`.

    It stores them if they fit its registers. Otherwise it adds them up in memory, as shares of the `largest` of
    `d_losses`. Coefficients are such shares either way, so that float16 can hold them whatever the triples' weights.
    """
    IN_REGISTERS: tl.constexpr = (WIDTH <= DEPTH and COMPARATOR != tiles.L1) and COMPARATOR != tiles.MODULUS
    OWN: tl.constexpr = ROWS if FOR_QUERIES else COLUMNS
    TURNS: tl.constexpr = (COUNT + COLUMNS - 1) // COLUMNS if FOR_QUERIES else (SIZE * PLACES + ROWS - 1) // ROWS
    chunk, tile, scale = tl.program_id(1).to(tl.int64), tl.program_id(0), tl.load(largest)
    start, stop = chunk * SIZE, (chunk + 1) * SIZE
    if FOR_QUERIES:
        first = start + tile * (ROWS // PLACES)
        query, place, is_alive, log_weight, speaks = tiles.query_rows(weights, first, stop, COMPONENTS, PLACES, ROWS)
        targets, has_own, vectors = place, is_alive, queries
        is_target = (query < stop) & (tl.arange(0, ROWS) % PLACES < COMPONENTS)
    else:
        column = tile * COLUMNS + tl.arange(0, COLUMNS)
        negative, exists = chunk * COUNT + column, column < COUNT
        targets, has_own, vectors, is_target = negative, exists, negatives, exists
    if IN_REGISTERS:
        own = tiles.load(vectors + targets * WIDTH, has_own, 0, WIDTH, DEPTH)
        total, total_coefficient = tl.zeros((OWN, DEPTH), tl.float32), tl.zeros((OWN,), tl.float32)
    for turn in range(TURNS):
        if FOR_QUERIES:
            column = turn * COLUMNS + tl.arange(0, COLUMNS)
            negative, exists = chunk * COUNT + column, column < COUNT
            others, has_other = negatives + negative * WIDTH, exists
        else:
            first = start + turn * (ROWS // PLACES)
            query, place, is_alive, log_weight, speaks = tiles.query_rows(  # noqa: RUF059
                weights, first, stop, COMPONENTS, PLACES, ROWS
            )
            others, has_other = queries + place * WIDTH, is_alive
        if IN_REGISTERS:
            other = tiles.load(others, has_other, 0, WIDTH, DEPTH)
            if FOR_QUERIES:
                scores = tl.dot(own, tl.trans(other), input_precision=PRECISION)
            else:
                scores = tl.dot(other, tl.trans(own), input_precision=PRECISION)
        else:
            rows, columns = queries + place * WIDTH, negatives + negative * WIDTH
            scores = tiles.compare(rows, is_alive, columns, exists, WIDTH, DEPTH, COMPARATOR, PRECISION)
        squares = tl.load(query_squares + place, is_alive, other=0.0)
        scores = tiles.to_scores(scores, squares, tl.load(negative_squares + negative, exists, other=0.0), COMPARATOR)
        terms = scores + log_weight[:, None]
        positive = tl.load(positives + query, is_alive, other=0.0)[:, None]
        normaliser = tl.load(results + 4 * query + 3, is_alive, other=1.0)[:, None]
        if LOSS == SOFTMAX or PLACES == 1:
            d_scores = losses.d_score(terms, positive, normaliser, margin, temperature, LOSS)
        else:
            joined = tiles.join(terms, PLACES)
            d_scores = losses.d_score(joined, positive, normaliser, margin, temperature, LOSS) * tl.exp(terms - joined)
        d_scores *= (tl.load(d_losses + query, is_alive, other=0.0) / scale)[:, None]
        row, answer = (
            tl.load(negative_rows + negative, exists, other=-1),
            tl.load(answer_rows + query, is_alive, other=0),
        )
        counts = is_alive[:, None] & (row >= 0)[None, :] & (row[None, :] != answer[:, None])
        coefficients = tl.where(counts, tiles.to_coefficients(d_scores, scores, COMPARATOR), 0.0)
        if IN_REGISTERS:
            rounded = coefficients.to(other.dtype)
            total = tl.dot(rounded if FOR_QUERIES else tl.trans(rounded), other, total, input_precision=PRECISION)
            if COMPARATOR != tiles.DOT:
                total_coefficient += tl.sum(rounded.to(tl.float32), 1 if FOR_QUERIES else 0)
        else:
            tiles.add_gradient(
                gradients + targets * DIM,
                coefficients if FOR_QUERIES else tl.trans(coefficients),
                vectors + targets * WIDTH,
                has_own,
                others,
                has_other,
                DIM,
                WIDTH,
                DEPTH,
                COMPARATOR,
                PRECISION,
            )
    if IN_REGISTERS:
        if COMPARATOR != tiles.DOT:
            total -= total_coefficient[:, None] * own
        k = tl.arange(0, DEPTH)[None, :]
        tl.store(gradients + targets[:, None] * DIM + k, total * scale, is_target[:, None] & (k < DIM))


class _Contrast(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, precision: str, constants: dict[str, Any], *tensors: Tensor) -> Tensor:
        batch = LossInputs(*tensors)
        chunks, size = batch.positive.shape
        inputs = (
            *tiles.pack(batch.queries, constants["WIDTH"], precision),
            *tiles.pack(batch.negatives, constants["WIDTH"], precision),
            *(part.contiguous() for part in (batch.weights, batch.positive, batch.answer_rows, batch.negative_rows)),
            results := batch.positive.new_empty(chunks, size, 4),
        )
        context.grid = triton.cdiv(size * constants["PLACES"], constants["ROWS"]), chunks
        forward_kernel[context.grid](*inputs, batch.own_negative.contiguous(), **constants)
        context.constants, context.shapes = constants, (batch.queries.shape, batch.negatives.shape)
        context.save_for_backward(*inputs)
        return results[..., 0].clone()

    @staticmethod
    def backward(context: Any, *d_scores: Tensor) -> tuple[Tensor | None, ...]:
        constants, d_losses, results = context.constants, d_scores[0].contiguous(), context.saved_tensors[-1]
        is_stored = constants["WIDTH"] <= constants["DEPTH"] and constants["COMPARATOR"] in _PRODUCTS
        new = results.new_empty if is_stored and constants["COUNT"] else results.new_zeros
        d_queries, d_negatives = gradients = [new(shape) for shape in context.shapes]
        if constants["COUNT"]:
            largest = d_losses.amax().clamp_min(1e-30)
            grids = context.grid, (triton.cdiv(constants["COUNT"], constants["COLUMNS"]), len(results))
            for grid, own in zip(grids, gradients, strict=True):
                inputs = *context.saved_tensors, d_losses, largest, own
                backward_kernel[grid](*inputs, FOR_QUERIES=own is d_queries, DIM=own.shape[-1], **constants)
                if not is_stored:
                    own.mul_(largest)
        d_positive, d_own_negative = (d_losses[..., None] * results[..., 1:3]).unbind(-1)
        return None, None, d_queries, None, d_negatives, d_positive, d_own_negative, None, None


def contrast(
    precision: str, shared_bytes: int, comparator: Comparator, config: StepConfig, batch: LossInputs
) -> Tensor:
    """See the reference, and `tiles.tiling`."""
    assert config.loss.fused is not None
    _, size, components, dim = batch.queries.shape
    precision = precision if comparator in _PRODUCTS else "float32"
    constants = {
        "margin": float(config.loss.margin),
        "temperature": float(config.loss.temperature),
        "SIZE": size,
        "COUNT": batch.negatives.shape[1],
        "LOSS": int(config.loss.fused),
    }
    return _Contrast.apply(
        precision, constants | tiles.tiling(comparator, components, dim, precision, shared_bytes), *batch
    )
