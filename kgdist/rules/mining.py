"""Finds the paths that predict each relation in train. A step is a relation r, or r + relations backwards."""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from kgdist import machine
from kgdist.arrays import NONE, groups
from kgdist.data.dataset import Triples, reverse
from kgdist.rules.walks import Edges, Routes, count_hits, paths_between, resources_between

MOST_TRIPLES = 10_000_000  # of train, to walk on
EXAMPLES, FEWEST_EXAMPLES, EXAMPLES_IN_ALL = 2000, 100, 100_000  # triples to look at, for a step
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
    sources, steps, targets = (np.ascontiguousarray(column) for column in both[_order(both, entities, relations)].T)
    _, kind, sharers = np.unique(targets * np.int64(2 * relations) + steps, return_inverse=True, return_counts=True)
    rarity = (np.log((entities + 1) / sharers) ** 2).astype(np.float32)[kind]
    norms = np.sqrt(np.bincount(sources, rarity, entities)).astype(np.float32)
    return Edges(sources.searchsorted(np.arange(entities + 1)), steps, targets, rarity, norms, relations)


def _order(edges: Triples, entities: int, relations: int) -> np.ndarray:
    if entities**2 * 2 * relations >= 2**63:
        return np.lexsort(edges.T[::-1])
    return (edges @ np.array([2 * relations * entities, entities, 1])).argsort()  # several times as quick


def mine_rules(edges: Edges, longest: int = 3, steps: Collection[int] | None = None) -> Rules:
    """For all steps, or for some. The result does not depend on the threads."""
    shape = (2 * edges.relations + 1,) * 3

    def mine(step: int, starts: np.ndarray, ends: np.ndarray) -> Rules:
        pairs = zip(starts.tolist(), ends.tolist(), strict=True)
        found = (paths_between(edges, *pair, PATHS_OF_AN_EXAMPLE, longest) for pair in pairs)
        codes = np.concatenate([np.unique(np.ravel_multi_index(tuple(own.T + 1), shape)) for own in found])
        codes, support = np.unique(codes, return_counts=True)
        paths = np.stack(np.unravel_index(codes[support > 1], shape), axis=1).astype(np.int32) - 1
        # Longer paths join more pairs by chance, and would crowd the short ones out.
        worth = support[support > 1] * 4.0 ** (paths == NONE).sum(axis=1)
        paths = paths[np.argsort(-worth, kind="stable")[:CANDIDATES]]
        paths = paths[(paths != [step, NONE, NONE]).any(axis=1)]  # a triple is not its own evidence
        scratch = np.zeros(len(edges.norms), bool), Routes.allocate()
        joined, hits = count_hits(edges, step, np.unique(starts), paths, *scratch).T
        confidence = (hits / (joined + UNSEEN_PAIRS)).astype(np.float32)
        best = np.argsort(-confidence, kind="stable")[: min(KEPT, np.count_nonzero(confidence >= LEAST_CONFIDENCE))]
        return Rules(np.full(len(best), step, np.int32), paths[best], confidence[best])

    with ThreadPoolExecutor(machine.cores()) as pool:
        mined = pool.map(lambda own: mine(*own), (own for own in _examples(edges) if steps is None or own[0] in steps))
        none = Rules(np.empty(0, np.int32), np.empty((0, 3), np.int32), np.empty(0, np.float32))
        return Rules(*map(np.concatenate, zip(none, *mined, strict=True)))


def path_shares(edges: Edges, rules: Rules) -> np.ndarray:
    """[rules] how many triples each path stands for, if a triple is shared among its paths by their resources."""
    shares, sizes = [], np.bincount(edges.steps)
    for step, starts, ends in _examples(edges):
        resources = resources_between(edges, starts, ends, rules.of(step).path, Routes.allocate())
        shares.append(sizes[step] * (resources / resources.sum(axis=1, keepdims=True).clip(min=1e-30)).mean(axis=0))
    return np.concatenate(shares)


def _examples(edges: Edges) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each step, with the starts and the ends of a sample of its edges."""
    most = int(np.clip(EXAMPLES_IN_ALL // (2 * edges.relations), FEWEST_EXAMPLES, EXAMPLES))
    for step, places in groups(edges.steps):
        chosen = np.random.default_rng(step).choice(places, min(most, len(places)), replace=False)
        yield step, edges.starts.searchsorted(chosen, side="right") - 1, edges.targets[chosen]
