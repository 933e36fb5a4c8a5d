"""A set of triples, as an open-addressed table of their 64-bit hashes."""

import numpy as np

from kgdist.kernels.cpu.jit import entry, inline
from kgdist.kernels.cpu.simd import prefetch

_EMPTY = np.uint64(0)
_AHEAD = 24  # triples


class TripleSet:
    """Never misses a member. It takes a stranger for one about once in 10^18 tries."""

    def __init__(self, triples: np.ndarray) -> None:
        self._table = np.zeros(2 << len(triples).bit_length(), dtype=np.uint64)
        _insert(self._table, triples)

    def contains(self, triples: np.ndarray) -> np.ndarray:
        """int32 [n, 3] -> bool [n]"""
        found = np.empty(len(triples), dtype=np.bool_)
        _look_up(self._table, triples, found)
        return found


@inline
def _mix(x: np.uint64) -> np.uint64:
    for _ in range(2):
        x = (x ^ (x >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return x ^ (x >> np.uint64(32))


@inline
def _hash(triple: np.ndarray) -> np.uint64:
    ends = np.uint64(triple[0]) << np.uint64(32) | np.uint64(triple[2])
    return max(_mix(_mix(ends + np.uint64(1)) + np.uint64(triple[1])), np.uint64(1))


@inline
def _probe(table: np.ndarray, triples: np.ndarray, i: int) -> tuple[np.uint64, np.uint64]:
    """The hash of triple i, and the place that holds it or should."""
    key, mask = _hash(triples[i]), np.uint64(len(table) - 1)
    prefetch(table, _hash(triples[min(i + _AHEAD, len(triples) - 1)]) & mask)
    place = key & mask
    while table[place] != _EMPTY and table[place] != key:
        place = (place + np.uint64(1)) & mask
    return key, place


@entry
def _insert(table: np.ndarray, triples: np.ndarray) -> None:
    for i in range(len(triples)):
        key, place = _probe(table, triples, i)
        table[place] = key


@entry
def _look_up(table: np.ndarray, triples: np.ndarray, found: np.ndarray) -> None:
    for i in range(len(triples)):
        key, place = _probe(table, triples, i)
        found[i] = table[place] == key
