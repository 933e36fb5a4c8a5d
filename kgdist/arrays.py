"""NumPy idioms that several layers need."""

from collections.abc import Iterator

import numpy as np

NONE = -1  # in place of an index


def concatenated_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The numbers of range(start, start + length) for each pair, one range after another."""
    return np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths)


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """[n, D], [k, D] -> [n] the index of each point's nearest centre."""
    return (points @ centres.T - (centres**2).sum(-1) / 2).argmax(-1)


def runs(keys: np.ndarray) -> Iterator[slice]:
    """The runs of equal keys."""
    edges = [*np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1)).tolist(), len(keys)]
    return map(slice, edges, edges[1:])


def groups(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct key, ascending, with the places that have it."""
    order = keys.argsort(kind="stable")
    return ((int(keys[order[run.start]]), order[run]) for run in runs(keys[order]))
