"""The losses, summed up tile by tile.

A query's running total is three numbers. For the margin: its hinges, the negatives that count, and those in violation.
For the others: its highest logit so far, the sum of exponentials relative to that, and their weighted losses.
"""

import triton
import triton.language as tl

from kgdist.kernels import spec
from kgdist.losses.base import FusedLoss

MARGIN, SOFTMAX, SELF_ADVERSARIAL = (tl.constexpr(int(loss)) for loss in FusedLoss)
MASKED = tl.constexpr(spec.MASKED)


@triton.jit
def softplus(x: tl.tensor) -> tl.tensor:
    """log(1 + exp(x)), without overflow."""
    return tl.maximum(x, 0.0) + tl.log(1 + tl.exp(-tl.abs(x)))


@triton.jit
def start(positive: tl.tensor, margin: tl.tensor, temperature: tl.tensor, LOSS: tl.constexpr) -> tl.tensor:
    """The running total before any negative."""
    zero = tl.zeros(positive.shape, tl.float32)
    if LOSS == MARGIN:
        first, second = zero, zero
    elif LOSS == SOFTMAX:
        first, second = positive - margin, zero + 1
    else:
        first, second = zero + MASKED * temperature, zero + 1
    return first, second, zero


@triton.jit
def accumulate(
    first: tl.tensor,
    second: tl.tensor,
    third: tl.tensor,
    scores: tl.tensor,
    positive: tl.tensor,
    margin: tl.tensor,
    temperature: tl.tensor,
    LOSS: tl.constexpr,
) -> tl.tensor:
    """Take in scores [n, m], which are MASKED where they do not count."""
    if LOSS == MARGIN:
        hinges = tl.maximum(margin + scores - positive[:, None], 0.0, propagate_nan=tl.PropagateNan.ALL)
        first += tl.sum(hinges, 1)
        second += tl.sum((scores != MASKED).to(tl.float32), 1)
        third += tl.sum((hinges > 0).to(tl.float32), 1)
    else:
        logits = scores if LOSS == SOFTMAX else scores * temperature
        top = tl.maximum(first, tl.max(logits, 1))
        odds, shrink = tl.exp(logits - top[:, None]), tl.exp(first - top)
        first, second = top, second * shrink + tl.sum(odds, 1)
        if LOSS == SELF_ADVERSARIAL:
            third = third * shrink + tl.sum(odds * softplus(margin + scores), 1)
    return first, second, third


@triton.jit
def finish(
    first: tl.tensor, second: tl.tensor, third: tl.tensor, positive: tl.tensor, margin: tl.tensor, LOSS: tl.constexpr
) -> tl.tensor:
    """The loss, its gradient with respect to the positive score, and the normaliser that `d_score` needs."""
    if LOSS == MARGIN:
        normaliser = tl.maximum(second, 1.0)
        loss, d_positive = first / normaliser, -third / normaliser
    else:
        normaliser = first + tl.log(second)
        if LOSS == SOFTMAX:
            loss = normaliser - (positive - margin)
            d_positive = tl.exp(-loss) - 1
        else:
            loss, d_positive = softplus(-margin - positive) + third / second, -tl.sigmoid(-margin - positive)
    return loss, d_positive, normaliser


@triton.jit
def d_score(
    scores: tl.tensor,
    positive: tl.tensor,
    normaliser: tl.tensor,
    margin: tl.tensor,
    temperature: tl.tensor,
    LOSS: tl.constexpr,
) -> tl.tensor:
    """The loss's gradient with respect to negatives' scores."""
    if LOSS == MARGIN:
        d_scores = tl.where(margin + scores - positive > 0, 1 / normaliser, 0.0)
    elif LOSS == SOFTMAX:
        d_scores = tl.exp(scores - normaliser)
    else:
        d_scores = tl.exp(scores * temperature - normaliser) * tl.sigmoid(margin + scores)
    return d_scores
