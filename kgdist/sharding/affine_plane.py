"""Affine planes. In the plane of order q, any two of the q x q points lie on exactly one line.

The lines fall into q + 1 directions, and the q lines of a direction cover the plane. For q = 2:

    0 1      rows {0 1} {2 3}      columns {0 2} {1 3}      diagonals {0 3} {1 2}
    2 3
"""

from functools import cache

import numpy as np


def is_order(q: int) -> bool:
    """Whether a plane of this order can be built: q must be a prime power, or 1 for a single point."""
    return q == 1 or _prime_and_power(q) is not None


@cache
def lines(q: int) -> np.ndarray:
    """[direction, line, q] the points of each line."""
    if q == 1:
        return np.zeros((1, 1, 1), dtype=np.int64)
    add, multiply = _field(q)
    x = np.arange(q)
    slope, intercept = x[:, None, None], x[None, :, None]
    slanted = x * q + add[multiply[slope, x], intercept]
    return np.concatenate([slanted, np.arange(q * q).reshape(1, q, q)])


@cache
def directions(q: int) -> np.ndarray:
    """[point, point] the direction of the line through two different points."""
    found = np.zeros((q * q, q * q), dtype=np.int16)
    for direction, parallel in enumerate(lines(q)):
        found[parallel[:, :, None], parallel[:, None, :]] = direction
    return found


@cache
def line_through(q: int) -> np.ndarray:
    """[point, direction] the number of the line that has the point."""
    return np.ascontiguousarray(lines(q).reshape(-1, q * q).argsort(axis=1).T // q, dtype=np.int16)


def _prime_and_power(q: int) -> tuple[int, int] | None:
    prime = next(factor for factor in range(2, q + 1) if q % factor == 0)
    return next(((prime, power) for power in range(1, q.bit_length()) if prime**power == q), None)


def _field(q: int) -> tuple[np.ndarray, np.ndarray]:
    """The [q, q] addition and multiplication tables of GF(q). An element's digits are a polynomial in x."""
    prime, power = _prime_and_power(q) or (0, 0)
    place_values = prime ** np.arange(power)
    digits = np.arange(q)[:, None] // place_values % prime
    add = (digits[:, None] + digits) % prime @ place_values
    # Try each value for x^power, until no two non-zero elements have a product of zero.
    for overflow in digits:
        times_x = np.vstack([np.eye(power, dtype=np.int64)[1:], overflow])
        shifted = [digits]
        for _ in range(power - 1):
            shifted.append(shifted[-1] @ times_x % prime)
        multiply = np.einsum("ak,kbd->abd", digits, np.stack(shifted)) % prime @ place_values
        if multiply[1:, 1:].all():
            return add, multiply
    raise AssertionError("every prime power has a field")
