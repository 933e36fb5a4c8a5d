"""Tells whether points form two separate clouds.

In many dimensions a few points can always be cut cleanly. So one half of them finds a cut, and the other judges it.
"""

import numpy as np

FEWEST_POINTS = 40
SMALLEST_MODE = 0.05
DOUBT = 2
AXES = 8
STEPS = 6


def valleys(positions: np.ndarray, sides: np.ndarray, doubt: float) -> np.ndarray:
    """For k cuts, with positions and sides [n, k]: how full the middle is, as a share of the sides' centres.

    One cloud gives about 1, and two far clouds 0. `doubt` standard errors are counted against a valley.
    """
    count, far = len(sides), sides.sum(axis=0)
    ordered = np.sort(positions, axis=0)
    medians = np.stack([(count - far) // 2, count - (far + 1) // 2]).clip(max=count - 1)
    low, high = np.take_along_axis(ordered, medians, axis=0)
    first, middle, last = (
        (np.abs(positions - (low + place * (high - low))) < (high - low) / 4).sum(axis=0) for place in (0, 0.5, 1)
    )
    peak = np.sqrt(first * last).clip(min=1)
    is_cut = np.minimum(far, count - far) >= max(SMALLEST_MODE * count, 2)
    return np.where(is_cut, (middle + doubt * np.sqrt(middle + peak)) / peak, np.inf)


def agreement(points: np.ndarray, side: np.ndarray) -> float:
    """How well the nearer mean tells the given sides [n] of shuffled points [n, D], less the doubt: 0.5 to 1."""
    if side[::2].all() or not side[::2].any() or side[1::2].all() or not side[1::2].any():
        return 0.5
    near, far = points[::2][~side[::2]].mean(0), points[::2][side[::2]].mean(0)
    right = ((points[1::2] - (near + far) / 2) @ (far - near) > 0) == side[1::2]
    parts = right[side[1::2]], right[~side[1::2]]
    return (sum(part.mean() for part in parts) - DOUBT * np.sqrt(sum(0.25 / len(part) for part in parts))) / 2


def cuts(points: np.ndarray, fullest: float, rng: np.random.Generator) -> list[np.ndarray]:
    """Masks [n] that cut shuffled points [n, D] at a valley of at most `fullest`, the cleanest first."""
    if len(points) < max(FEWEST_POINTS, 4 * (DOUBT / fullest) ** 2):  # then even an empty valley is in doubt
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
    scores = valleys(positions[1::2], positions[1::2] > 0, DOUBT)
    best = np.unique(scores, return_index=True)[1]  # most starts end at the same few cuts
    return [positions[:, start] > 0 for start in best if scores[start] <= fullest]


def _whiten(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[n, D] -> [n, AXES] coordinates of unit variance along the main axes of the even points."""
    points = points - points[::2].mean(0)
    finding = points[::2] / (np.abs(points).max() or 1)
    axes = rng.standard_normal((points.shape[1], min(AXES, points.shape[1])), dtype=np.float32)
    for _ in range(STEPS // 2):
        axes = np.linalg.qr(finding.T @ (finding @ (finding.T @ (finding @ axes))))[0]
    reduced = points @ axes
    variances, rotation = np.linalg.eigh(reduced[::2].T @ reduced[::2] / len(reduced[::2]))
    return reduced @ rotation / np.sqrt(variances.clip(min=1e-6 * variances.max() + 1e-20))
