"""Turns triples into ranking questions, two for each, and finds all their known answers."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kgdist.data.dataset import HEAD, RELATION, TAIL, Triples
from kgdist.kernels.spec import KnownAnswers, Side

ENTITY_BITS = 31


class Questions(NamedTuple):
    """Each array is [n]."""

    known: np.ndarray
    relation: np.ndarray  # a row of the relation tables
    side: np.ndarray
    answer: np.ndarray

    def take(self, index: np.ndarray | slice) -> "Questions":
        return Questions(*(array[index] for array in self))


def ask(triples: Triples, side: np.ndarray, relations: int, reciprocal: bool) -> Questions:
    """Ask for one side [n] of each triple. A reciprocal model finds heads as the tails of row `relations` + r."""
    head, relation, tail = triples[:, HEAD], triples[:, RELATION], triples[:, TAIL]
    for_head = side == Side.HEAD
    known, answer = np.where(for_head, tail, head), np.where(for_head, head, tail)
    if reciprocal:
        return Questions(known, np.where(for_head, relation + relations, relation), np.abs(side), answer)
    return Questions(known, relation, side, answer)


def ask_both_sides(triples: Triples, relations: int, reciprocal: bool) -> Questions:
    """The questions for all tails, and then those for all heads."""
    side = np.repeat(np.array([Side.TAIL, Side.HEAD], dtype=np.int32), len(triples))
    return ask(np.concatenate([triples, triples]), side, relations, reciprocal)


def find_known_answers(asked: Triples, facts: Iterable[Triples], relations: int) -> KnownAnswers:
    """The answers among `facts` to the questions of `ask_both_sides`. The facts stream past, and are not kept."""

    def keyed(triples: Triples) -> tuple[np.ndarray, np.ndarray]:
        questions = ask_both_sides(triples, relations, reciprocal=True)
        return questions.known.astype(np.int64) * (2 * relations) + questions.relation, questions.answer

    keys, key_of_question = np.unique(keyed(asked)[0], return_inverse=True)
    found = []
    for triples in facts:
        key, answer = keyed(triples)
        place = keys.searchsorted(key).clip(max=len(keys) - 1)
        matches = keys[place] == key
        found.append(place[matches] << ENTITY_BITS | answer[matches])
    pairs = np.sort(np.concatenate(found))
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    edges = pairs.searchsorted(np.arange(len(keys) + 1) << ENTITY_BITS)
    return KnownAnswers(edges[key_of_question], edges[key_of_question + 1], pairs & ((1 << ENTITY_BITS) - 1))
