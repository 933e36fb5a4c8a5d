"""Turns triples into ranking queries, two for each, and finds all their known answers."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgdist.data.dataset import HEAD, TAIL, Triples
from kgdist.kernels.spec import KnownAnswers, Side

ENTITY_BITS = 31
SIEVE = 1 << 20


class Queries(NamedTuple):
    """Each array is [n]."""

    known: Tensor
    relation: Tensor  # a row of the relation tables
    side: Tensor
    answer: Tensor

    def take(self, index: np.ndarray | slice) -> "Queries":
        """Some of the queries."""
        return Queries(*(part[index] for part in self))


def make_queries(triples: Tensor, side: Tensor, relations: int, reciprocal: bool) -> Queries:
    """Ask for one side [n] of each triple. A reciprocal model finds heads as the tails of row `relations` + r."""
    head, relation, tail = (column.contiguous() for column in triples.unbind(1))
    for_head = (1 - side) >> 1
    swap = (tail - head) * for_head  # quicker than `where`, when the sides are random
    if reciprocal:
        return Queries(head + swap, relation + relations * for_head, side.abs(), tail - swap)
    return Queries(head + swap, relation, side, tail - swap)


def queries_for_both_sides(triples: Tensor, relations: int, reciprocal: bool) -> Queries:
    """The queries for all tails, and then those for all heads."""
    side = triples.new_tensor([[Side.TAIL], [Side.HEAD]]).expand(2, len(triples)).flatten()
    return make_queries(torch.cat([triples, triples]), side, relations, reciprocal)


def find_known_answers(asked: Triples, facts: Iterable[Triples], relations: int) -> KnownAnswers:
    """The answers among `facts` to the queries of `queries_for_both_sides`. The facts stream past, and are not kept."""

    def keyed(triples: Triples) -> tuple[np.ndarray, np.ndarray]:
        queries = queries_for_both_sides(torch.from_numpy(triples.copy()), relations, reciprocal=True)
        return (queries.known.long() * (2 * relations) + queries.relation).numpy(), queries.answer.numpy()

    keys, key_of_question = np.unique(keyed(asked)[0], return_inverse=True)
    found = []
    is_asked = np.zeros(SIEVE, dtype=bool)  # by an entity's last bits; a far quicker test than the search
    is_asked[asked[:, [HEAD, TAIL]] & (SIEVE - 1)] = True
    for triples in facts:
        key, answer = keyed(
            triples[is_asked[triples[:, HEAD] & (SIEVE - 1)] | is_asked[triples[:, TAIL] & (SIEVE - 1)]]
        )
        place = keys.searchsorted(key).clip(max=len(keys) - 1)
        matches = keys[place] == key
        found.append(place[matches] << ENTITY_BITS | answer[matches])
    pairs = np.sort(np.concatenate(found))
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    edges = pairs.searchsorted(np.arange(len(keys) + 1) << ENTITY_BITS)
    return KnownAnswers(edges[key_of_question], edges[key_of_question + 1], pairs & ((1 << ENTITY_BITS) - 1))


def is_known_answer(known: KnownAnswers, ids: np.ndarray) -> np.ndarray:
    """bool [n, K] for some candidates of each query."""
    rows = (
        np.isin(own, known.entities[start:stop], kind="sort")
        for own, start, stop in zip(ids, known.start, known.stop, strict=True)
    )
    return np.stack(list(rows))
