"""A set of triples, as an open-addressed table of their 64-bit hashes."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from kgdist.kernels.cpu.jit import entry, inline

_EMPTY = np.uint64(0)


class TripleSet:
    """Never misses a member. It takes a stranger for one about once in 10^18 tries."""

    def __init__(self, triples: np.ndarray) -> None:
        self._table = np.zeros(2 << len(triples).bit_length(), dtype=np.uint64)
        # A Bloom filter, small enough for the cache, turns most strangers away first.
        self._marks = np.zeros(max(1, len(self._table) // 16), dtype=np.uint64)
        _insert(self._table, self._marks, triples)

    def contains(self, triples: np.ndarray) -> np.ndarray:
        """int32 [n, 3] -> bool [n]"""
        found = np.empty(len(triples), dtype=np.bool_)
        _look_up(self._table, self._marks, triples, found)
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
def _place(table: np.ndarray, key: np.uint64) -> np.uint64:
    """The one that holds the key, or should."""
    mask = np.uint64(len(table) - 1)
    place = key & mask
    while table[place] != _EMPTY and table[place] != key:
        place = (place + np.uint64(1)) & mask
    return place


@inline
def _mark(marks: np.ndarray, key: np.uint64) -> tuple[np.uint64, np.uint64]:
    """A word of `marks`, and two bits in it."""
    one, six = np.uint64(1), np.uint64(63)
    bits = one << (key >> np.uint64(58)) | one << (key >> np.uint64(52) & six)
    return key & np.uint64(len(marks) - 1), bits


@entry
def _insert(table: np.ndarray, marks: np.ndarray, triples: np.ndarray) -> None:
    for i in range(len(triples)):
        key = _hash(triples[i])
        word, bits = _mark(marks, key)
        marks[word] |= bits
        table[_place(table, key)] = key


@entry
def _look_up(table: np.ndarray, marks: np.ndarray, triples: np.ndarray, found: np.ndarray) -> None:
    for i in range(len(triples)):
        word, bits = _mark(marks, _hash(triples[i]))
        found[i] = marks[word] & bits == bits
    for i in range(len(triples)):
        if found[i]:
            key = _hash(triples[i])
            found[i] = table[_place(table, key)] == key


def is_among(triples: np.ndarray, facts: Iterable[np.ndarray]) -> np.ndarray:
    """bool [n] which of the triples [n, 3] are facts. The facts stream past, and are not kept."""
    asked, found = cache(lambda: TripleSet(triples)), []
    for part in facts:
        found.append(part[asked().contains(part)])
    return TripleSet(np.concatenate(found)).contains(triples) if found else np.zeros(len(triples), dtype=bool)
