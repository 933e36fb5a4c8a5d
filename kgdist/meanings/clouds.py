"""Tells whether points form two separate clouds.

In many dimensions a few points can always be cut cleanly. So one half of them finds a cut, and the other judges it.
"""

import numpy as np

FEWEST_POINTS = 40
SMALLEST_CLOUD = 0.05
DOUBT = 2
AXES = 8
STEPS = 6


def valley(position: np.ndarray, side: np.ndarray, doubt: float) -> float:
    """How full the middle between the two sides [n] of positions [n] is, as a share of the emptier side's centre.

    One cloud gives about 1, and two far clouds 0. `doubt` standard errors are counted against a valley.
    """
    if min(side.mean(), 1 - side.mean()) < max(SMALLEST_CLOUD, 2 / len(side)):
        return np.inf
    low, high = np.median(position[~side]), np.median(position[side])
    if low == high:
        return np.inf
    first, middle, last = np.histogram((position - low) / (high - low), [-0.25, 0.25, 0.75, 1.25])[0]
    peak = max(1, np.sqrt(first * last))
    return (middle + doubt * np.sqrt(middle + peak)) / peak


def agreement(points: np.ndarray, side: np.ndarray) -> float:
    """How well the nearer mean tells the given sides [n] of shuffled points [n, D], less the doubt: 0.5 to 1."""
    if side[::2].all() or not side[::2].any() or side[1::2].all() or not side[1::2].any():
        return 0.5
    near, far = points[::2][~side[::2]].mean(0), points[::2][side[::2]].mean(0)
    right = ((points[1::2] - (near + far) / 2) @ (far - near) > 0) == side[1::2]
    parts = right[side[1::2]], right[~side[1::2]]
    return (sum(part.mean() for part in parts) - DOUBT * np.sqrt(sum(0.25 / len(part) for part in parts))) / 2


def cuts(points: np.ndarray, fullest: float, rng: np.random.Generator) -> list[np.ndarray]:
    """Masks [n] that cut shuffled points [n, D] at a `valley` of at most `fullest`, the cleanest first."""
    if len(points) < FEWEST_POINTS:
        return []
    white = _whiten(points, rng)
    finding = white[::2]
    # Two-means from three cuts across each axis. On whitened points it favours a clean cut over a wide spread.
    sides = np.hstack([finding > start for start in (-1, 0, 1)])
    for _ in range(STEPS):
        count = sides.sum(0)
        total = finding.T @ sides.astype(np.float32)
        far, near = total / np.maximum(count, 1), -total / np.maximum(len(finding) - count, 1)
        positions = white @ (far - near) - ((far - near) * (far + near)).sum(0) / 2
        sides = positions[::2] > 0
    positions = positions[:, np.sort(np.unique(np.packbits(sides, axis=0), axis=1, return_index=True)[1])]
    scores = np.array([valley(position[1::2], position[1::2] > 0, DOUBT) for position in positions.T])
    return [positions[:, axis] > 0 for axis in np.argsort(scores, kind="stable") if scores[axis] <= fullest]


def _whiten(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[n, D] -> [n, AXES] coordinates of unit variance along the main axes of the even points."""
    points = points - points[::2].mean(0)
    axes = rng.standard_normal((points.shape[1], min(AXES, points.shape[1])), dtype=np.float32)
    for _ in range(STEPS):
        axes = np.linalg.qr(points[::2].T @ (points[::2] @ axes))[0]
    reduced = points @ axes
    variances, rotation = np.linalg.eigh(reduced[::2].T @ reduced[::2] / len(reduced[::2]))
    return reduced @ rotation / np.sqrt(variances.clip(min=1e-6 * variances.max() + 1e-20))
