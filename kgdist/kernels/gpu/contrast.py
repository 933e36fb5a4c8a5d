"""Each query's loss against the negatives of its chunk, with no score matrix in memory.

The forward kernel keeps one normaliser for each query. The backward kernel works the scores out again, once for
the queries' gradients and once for the negatives', so that no two programs write to one row.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from kgdist.kernels.gpu import losses, tiles
from kgdist.kernels.gpu.losses import MASKED
from kgdist.kernels.reference.step import LossInputs
from kgdist.kernels.spec import Comparator, StepConfig

LAUNCH = {"num_warps": 4, "num_stages": 2, "enable_fp_fusion": True}


@triton.jit
def forward_kernel(
    queries: tl.tensor,
    weights: tl.tensor,
    negatives: tl.tensor,
    positives: tl.tensor,
    own_negatives: tl.tensor,
    answer_rows: tl.tensor,
    negative_rows: tl.tensor,
    results: tl.tensor,
    margin: tl.tensor,
    temperature: tl.tensor,
    SIZE: tl.constexpr,
    COUNT: tl.constexpr,
    LOSS: tl.constexpr,
    DIM: tl.constexpr,
    COMPONENTS: tl.constexpr,
    PLACES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    COMPARATOR: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Fills `results` [chunks, C, 4]: the loss, its gradients for the answer and the own negative, the normaliser."""
    chunk = tl.program_id(0).to(tl.int64)
    first, stop = chunk * SIZE + tl.program_id(1) * (ROWS // PLACES), (chunk + 1) * SIZE
    query, place, is_alive, log_weight, speaks = tiles.query_rows(weights, first, stop, COMPONENTS, PLACES, ROWS)
    positive = tl.load(positives + query, query < stop, other=0.0)
    own_negative = tl.load(own_negatives + query, query < stop, other=0.0)
    answer = tl.load(answer_rows + query, query < stop, other=0)

    a, b, c = losses.start(positive, margin, temperature, LOSS)
    a, b, c = losses.accumulate(a, b, c, own_negative[:, None], positive, margin, temperature, LOSS)
    for offset in range(0, COUNT, COLUMNS):
        column = offset + tl.arange(0, COLUMNS)
        negative, exists = chunk * COUNT + column, column < COUNT
        scores = tiles.compare(
            queries + place * DIM, is_alive, negatives + negative * DIM, exists, DIM, DEPTH, COMPARATOR, PRECISION
        )
        counts = exists[None, :] & (tl.load(negative_rows + negative, exists, other=0)[None, :] != answer[:, None])
        joined = tl.where(counts, tiles.join(scores + log_weight[:, None], PLACES), MASKED)
        a, b, c = losses.accumulate(a, b, c, joined, positive, margin, temperature, LOSS)

    loss, d_positive, normaliser = losses.finish(a, b, c, positive, margin, LOSS)
    tl.store(results + 4 * query, loss, speaks)
    tl.store(results + 4 * query + 1, d_positive, speaks)
    tl.store(
        results + 4 * query + 2, losses.d_score(own_negative, positive, normaliser, margin, temperature, LOSS), speaks
    )
    tl.store(results + 4 * query + 3, normaliser, speaks)


@triton.jit
def backward_kernel(
    queries: tl.tensor,
    weights: tl.tensor,
    negatives: tl.tensor,
    positives: tl.tensor,
    d_losses: tl.tensor,
    answer_rows: tl.tensor,
    negative_rows: tl.tensor,
    results: tl.tensor,
    gradients: tl.tensor,
    margin: tl.tensor,
    temperature: tl.tensor,
    FOR_QUERIES: tl.constexpr,
    SIZE: tl.constexpr,
    COUNT: tl.constexpr,
    LOSS: tl.constexpr,
    DIM: tl.constexpr,
    COMPONENTS: tl.constexpr,
    PLACES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    COMPARATOR: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program owns one tile of the queries, or of the negatives, and adds to their zeroed `gradients`."""
    IN_REGISTERS: tl.constexpr = (DIM <= DEPTH and COMPARATOR != tiles.L1) and COMPARATOR != tiles.MODULUS
    OWN: tl.constexpr = ROWS if FOR_QUERIES else COLUMNS
    TURNS: tl.constexpr = (COUNT + COLUMNS - 1) // COLUMNS if FOR_QUERIES else (SIZE * PLACES + ROWS - 1) // ROWS
    chunk, own = tl.program_id(0).to(tl.int64), tl.program_id(1)
    total, total_coefficient = tl.zeros((OWN, DEPTH), tl.float32), tl.zeros((OWN,), tl.float32)
    targets, has_own = tl.zeros((OWN,), tl.int64), tl.zeros((OWN,), tl.int1)
    for turn in range(TURNS):
        first, stop = chunk * SIZE + (own if FOR_QUERIES else turn) * (ROWS // PLACES), (chunk + 1) * SIZE
        query, place, is_alive, log_weight, _ = tiles.query_rows(weights, first, stop, COMPONENTS, PLACES, ROWS)
        column = (turn if FOR_QUERIES else own) * COLUMNS + tl.arange(0, COLUMNS)
        negative, exists = chunk * COUNT + column, column < COUNT
        rows, columns = queries + place * DIM, negatives + negative * DIM
        scores = tiles.compare(rows, is_alive, columns, exists, DIM, DEPTH, COMPARATOR, PRECISION)
        terms = scores + log_weight[:, None]
        joined = tiles.join(terms, PLACES)

        answer = tl.load(answer_rows + query, is_alive, other=0)[:, None]
        positive = tl.load(positives + query, is_alive, other=0.0)[:, None]
        normaliser = tl.load(results + 4 * query + 3, is_alive, other=1.0)[:, None]
        counts = is_alive[:, None] & exists[None, :] & (tl.load(negative_rows + negative, exists, other=0) != answer)
        d_scores = losses.d_score(tl.where(counts, joined, MASKED), positive, normaliser, margin, temperature, LOSS)
        d_scores *= tl.load(d_losses + query, is_alive, other=0.0)[:, None]
        if PLACES > 1:
            d_scores *= tl.exp(terms - joined)
        coefficients = tiles.to_coefficients(d_scores, scores, COMPARATOR)

        if FOR_QUERIES:
            targets, a, has_own, b, has_other = place * DIM, rows, is_alive, columns, exists
        else:
            targets, a, has_own, b, has_other = negative * DIM, columns, exists, rows, is_alive
            coefficients = tl.trans(coefficients)
        if IN_REGISTERS:
            total = tl.dot(coefficients, tiles.load(b, has_other, 0, DIM, DEPTH), total, input_precision=PRECISION)
            total_coefficient += tl.sum(coefficients, 1)
        else:
            tiles.add_gradient(
                gradients + targets, coefficients, a, has_own, b, has_other, DIM, DEPTH, COMPARATOR, PRECISION
            )
    if IN_REGISTERS:
        if COMPARATOR != tiles.DOT:
            vectors = queries if FOR_QUERIES else negatives
            total -= total_coefficient[:, None] * tiles.load(vectors + targets, has_own, 0, DIM, DEPTH)
        k = tl.arange(0, DEPTH)[None, :]
        tl.store(gradients + targets[:, None] + k, total, has_own[:, None] & (k < DIM))


class _Contrast(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, constants: dict[str, Any], *tensors: Tensor) -> Tensor:
        batch = LossInputs(*(tensor.contiguous() for tensor in tensors))
        chunks, size = batch.positive.shape
        results = batch.positive.new_empty(chunks, size, 4)
        context.grid = chunks, triton.cdiv(size * constants["PLACES"], constants["ROWS"])
        forward_kernel[context.grid](*batch, results, **constants)
        context.constants = constants
        context.save_for_backward(results, *batch)
        return results[..., 0].clone()

    @staticmethod
    def backward(context: Any, *d_scores: Tensor) -> tuple[Tensor | None, ...]:
        (results, *saved), constants, d_losses = context.saved_tensors, context.constants, d_scores[0].contiguous()
        batch = LossInputs(*saved)
        d_queries, d_negatives = torch.zeros_like(batch.queries), torch.zeros_like(batch.negatives)
        if constants["COUNT"]:
            inputs = *batch._replace(own_negative=d_losses), results
            grid = len(results), triton.cdiv(constants["COUNT"], constants["COLUMNS"])
            backward_kernel[context.grid](*inputs, d_queries, FOR_QUERIES=True, **constants)
            backward_kernel[grid](*inputs, d_negatives, FOR_QUERIES=False, **constants)
        return None, d_queries, None, d_negatives, d_losses * results[..., 1], d_losses * results[..., 2], None, None


def contrast(precision: str, comparator: Comparator, config: StepConfig, batch: LossInputs) -> Tensor:
    """See the reference."""
    assert config.loss.fused is not None
    _, size, components, dim = batch.queries.shape
    constants = {
        "margin": float(config.loss.margin),
        "temperature": float(config.loss.temperature),
        "SIZE": size,
        "COUNT": batch.negatives.shape[1],
        "LOSS": int(config.loss.fused),
    }
    return _Contrast.apply(constants | tiles.tiling(comparator, components, dim, precision) | LAUNCH, *batch)
