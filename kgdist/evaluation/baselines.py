"""Ranks by how often train has each entity as an answer of the relation, whatever the known entity."""

import numpy as np

from kgdist.data.dataset import RELATION, TAIL, Triples, reverse
from kgdist.kernels.reference.counting import known_pairs
from kgdist.kernels.spec import KnownAnswers

MOST_COUNTED = 2_000_000  # triples of train
BITS = 31


def frequency_ranks(
    asked: Triples, train: Triples, known: KnownAnswers, relations: int, entities: int, types: np.ndarray | None
) -> np.ndarray:
    """[2, n] the filtered ranks of the tails and the heads. See `Ranker` for `types`, and for `known`, its filters."""

    def keyed(triples: Triples) -> np.ndarray:
        both = np.concatenate([triples, reverse(triples, relations)]).astype(np.int64)
        return both[:, RELATION] << BITS | both[:, TAIL]

    def type_of(keys: np.ndarray) -> np.ndarray:
        return np.zeros_like(keys) if types is None else types[keys & (1 << BITS) - 1]

    def frequency(keys: np.ndarray) -> np.ndarray:
        places = seen.searchsorted(keys).clip(max=len(seen) - 1)
        return counts[places] * (seen[places] == keys)

    def group(keys: np.ndarray) -> np.ndarray:
        return ((keys >> BITS) * len(sizes) + type_of(keys)) << BITS

    sizes = np.array([entities]) if types is None else np.bincount(types)
    answers, (seen, counts) = keyed(asked), np.unique(keyed(train), return_counts=True)
    own, ordered = frequency(answers), np.sort(group(seen) | counts)
    stop = ordered.searchsorted(group(answers) + (1 << BITS))
    at_least, above = (stop - ordered.searchsorted(group(answers) | own, side=side) for side in ("left", "right"))
    ahead = (above + np.where(own > 0, at_least, sizes[type_of(answers)])) / 2
    query, entity = known_pairs(known, 0, entities)
    others = answers[query] >> BITS << BITS | entity
    beats = (np.sign(frequency(others) - own[query]) + 1) / 2 * (type_of(others) == type_of(answers[query]))
    return (1 + ahead - np.bincount(query, beats, len(answers))).reshape(2, -1)
