"""Tells true triples from false ones by a threshold on the score, one for each relation."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from kgdist.arrays import groups
from kgdist.data.dataset import HEAD, RELATION, TAIL, Triples
from kgdist.kernels.cpu.membership import is_among
from kgdist.scoring.queries import ENTITY_BITS

TRIES = 32


class Labelled(NamedTuple):
    """Triples that are each marked as true or false."""

    triples: Triples
    truth: np.ndarray  # bool [n]
    made: int  # how many of the false triples we made


def label(true: Triples, false: Triples, facts: Callable[[], Iterable[Triples]], entities: int, seed: int) -> Labelled:
    """A split's true and false triples. If it has no false ones, they are made."""
    made = not len(false)
    false = make_negatives(true, facts, entities, np.random.default_rng(seed)) if made else false
    return Labelled(np.concatenate([true, false]), np.arange(len(true) + len(false)) < len(true), len(false) * made)


def make_negatives(
    true: Triples, facts: Callable[[], Iterable[Triples]], entities: int, rng: np.random.Generator
) -> Triples:
    """For each triple, one that is no fact: its head or tail becomes another entity seen there in that relation.

    Where the tries find none, any entity will do. A triple that has no negative even so gets none.
    """

    def keys(triples: Triples, column: np.ndarray | int) -> np.ndarray:
        return (2 * triples[:, RELATION].astype(np.int64) + (column == TAIL)) << ENTITY_BITS

    seen = np.unique(np.concatenate([np.unique(keys(t, c) | t[:, c]) for t in facts() for c in (HEAD, TAIL)]))
    tries = np.repeat(true, TRIES, axis=0)
    column = rng.choice([HEAD, TAIL], len(tries))
    first, stop = (seen.searchsorted(keys(tries, column) + shift) for shift in (0, 1 << ENTITY_BITS))
    entity = (seen[rng.integers(first, stop)] & ((1 << ENTITY_BITS) - 1)).reshape(-1, TRIES)
    entity[:, -TRIES // 4 :] = rng.integers(entities, size=(len(true), TRIES // 4))
    tries[np.arange(len(tries)), column] = entity.ravel()

    is_false = ~is_among(tries, facts()).reshape(-1, TRIES)
    return tries.reshape(-1, TRIES, 3)[np.arange(len(true)), is_false.argmax(axis=1)][is_false.any(axis=1)]


def best_threshold(scores: np.ndarray, truth: np.ndarray) -> float:
    """The value above which calling a triple true is most often right. It lies midway between two scores."""
    values, place = np.unique(scores.astype(np.float64), return_inverse=True)
    gain = np.concatenate([[0], np.bincount(place, np.where(truth, -1, 1)).cumsum()])
    best = np.flatnonzero(gain == gain.max())
    return float(np.concatenate([[-np.inf], (values[1:] + values[:-1]) / 2, [np.inf]])[best[len(best) // 2]])


def fit_thresholds(examples: Labelled, scores: np.ndarray, relations: int) -> np.ndarray:
    """[relations]. A relation with no examples takes the threshold that is best over all of them."""
    thresholds = np.full(relations, best_threshold(scores, examples.truth))
    for relation, own in groups(examples.triples[:, RELATION]):
        thresholds[relation] = best_threshold(scores[own], examples.truth[own])
    return thresholds


def is_right(examples: Labelled, scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """bool [n] whether each example's score is on the right side of its relation's threshold."""
    return (scores > thresholds[examples.triples[:, RELATION]]) == examples.truth
