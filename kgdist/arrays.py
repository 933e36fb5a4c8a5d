"""NumPy idioms that several layers need."""

import numpy as np


def concatenated_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The numbers of range(start, start + length) for each pair, one range after another."""
    return np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths)


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """[n, D], [k, D] -> [n] the index of each point's nearest centre."""
    return (points @ centres.T - (centres**2).sum(-1) / 2).argmax(-1)
