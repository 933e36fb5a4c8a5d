"""Finds the paths that predict each relation in train. A step is a relation r, or r + relations backwards."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from kgdist import machine
from kgdist.arrays import NONE, groups
from kgdist.data.dataset import Triples, reverse
from kgdist.rules.walks import Edges, count_hits, paths_between

EXAMPLES, FEWEST_EXAMPLES, EXAMPLES_IN_ALL = 2000, 20, 100_000  # triples to look at, for a step
PATHS_OF_AN_EXAMPLE = 200
CANDIDATES, KEPT = 300, 100  # paths, for a step
UNSEEN_PAIRS = 5  # added to those that a path joins, against luck
LEAST_CONFIDENCE = 0.001


class Rules(NamedTuple):
    """Sorted by the step that they predict, and then the most confident first."""

    step: np.ndarray  # [n]
    path: np.ndarray  # [n, 3] steps, which end in NONE if they are fewer
    confidence: np.ndarray  # [n] the share of the path's pairs that the step joins too

    def of(self, step: int) -> "Rules":
        """Those that predict one step."""
        own = slice(*self.step.searchsorted([step, step + 1]))
        return Rules(*(part[own] for part in self))


def index_edges(triples: Triples, entities: int, relations: int) -> Edges:
    """The triples in both directions, for walks."""
    both = np.concatenate([triples, reverse(triples, relations)])
    sources, steps, targets = (np.ascontiguousarray(column) for column in both[np.lexsort(both.T[::-1])].T)
    _, kind, sharers = np.unique(targets * np.int64(2 * relations) + steps, return_inverse=True, return_counts=True)
    rarity = (np.log((entities + 1) / sharers) ** 2).astype(np.float32)[kind]
    norms = np.sqrt(np.bincount(sources, rarity, entities)).astype(np.float32)
    return Edges(sources.searchsorted(np.arange(entities + 1)), steps, targets, rarity, norms, relations)


def mine_rules(edges: Edges) -> Rules:
    """The same for the same edges, whatever the threads."""
    most = int(np.clip(EXAMPLES_IN_ALL // (2 * edges.relations), FEWEST_EXAMPLES, EXAMPLES))

    def mine(step: int, places: np.ndarray) -> Rules:
        places = np.random.default_rng(step).choice(places, min(most, len(places)), replace=False)
        starts = edges.starts.searchsorted(places, side="right") - 1
        found = [
            np.unique(_codes(paths_between(edges, start, end, PATHS_OF_AN_EXAMPLE)))
            for start, end in zip(starts.tolist(), edges.targets[places].tolist(), strict=True)
        ]
        codes, support = np.unique(np.concatenate(found), return_counts=True)
        paths = _paths(codes[support > 1])
        # Longer paths join more pairs by chance, and would crowd the short ones out.
        worth = support[support > 1] * 4.0 ** (paths == NONE).sum(axis=1)
        paths = paths[np.argsort(-worth, kind="stable")[:CANDIDATES]]
        paths = paths[(paths != [step, NONE, NONE]).any(axis=1)]  # a triple is not its own evidence
        pairs, hits = count_hits(edges, step, np.unique(starts), paths, np.zeros(len(edges.norms), bool)).T
        confidence = (hits / (pairs + UNSEEN_PAIRS)).astype(np.float32)
        best = np.argsort(-confidence, kind="stable")[: min(KEPT, np.count_nonzero(confidence >= LEAST_CONFIDENCE))]
        return Rules(np.full(len(best), step, np.int32), paths[best], confidence[best])

    def _codes(paths: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(paths.T + 1), shape)

    def _paths(codes: np.ndarray) -> np.ndarray:
        return np.stack(np.unravel_index(codes, shape), axis=1).astype(np.int32) - 1

    shape = (2 * edges.relations + 1,) * 3
    with ThreadPoolExecutor(machine.cores()) as pool:
        return Rules(*map(np.concatenate, zip(*pool.map(mine, *zip(*groups(edges.steps), strict=True)), strict=True)))
