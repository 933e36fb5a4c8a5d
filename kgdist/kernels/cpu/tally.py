"""Compares a block of scores with their answers', for the models that torch scores."""

import numpy as np

from kgdist.kernels.cpu.jit import entry, reduction

NEAR = 4e-6  # float32 cannot order two scores whose squares differ by this share of the squares around them


@reduction
def _sum_of_squares(row: np.ndarray) -> np.float32:
    total = np.float32(0)
    for column in range(len(row)):
        total += row[column] * row[column]
    return total


@entry
def tally(scores: np.ndarray, answers: np.ndarray, ahead: np.ndarray, near: np.ndarray) -> int:
    """Add to `ahead` [n] the scores [n, m] that clearly beat their row's answer, or NaN if one is not finite.

    Those too near to tell get their flat places written to `near`, and their number is returned.
    """
    found, width = 0, scores.shape[1]
    for query in range(len(scores)):
        row, answer = scores[query], answers[query]
        total = _sum_of_squares(row)
        # A small score may be a difference of large terms, so the others' size counts too.
        square = answer * answer
        limit = np.float32(NEAR) * (square + np.float32(4) * total / np.float32(width) + np.float32(1))
        above, unclear = np.int32(0), np.int32(0)
        for column in range(width):
            is_near = abs(row[column] * row[column] - square) <= limit
            above = np.int32(above + np.int32((row[column] > answer) & (not is_near)))
            unclear = np.int32(unclear + np.int32(is_near))
        ahead[query] += above + (total + answer) * 0
        for column in range(width if unclear else 0):
            if abs(row[column] * row[column] - square) <= limit:
                near[found] = query * width + column
                found += 1
    return found
