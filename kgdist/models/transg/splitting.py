"""How a relation finds its meanings in TransG's default form.

A triple's offset t - h lies near the component that explains it. So a component's weight is its share of the
triples, a component whose triples form two separate clouds is split, and two that share one cloud are joined.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from kgdist.arrays import nearest
from kgdist.models.mixture.bimodality import FEWEST_POINTS, agreement, cuts, valleys
from kgdist.models.mixture.components import Components, Sample

SMALLEST_WEIGHT = 0.02
# Limits on `valleys`.
SPLIT_BELOW = 0.3
EARLY_SPLIT_BELOW = 0.6  # for offsets; later, overfitting digs shallow valleys of its own
EARLY_EPOCHS = 12
JOIN_ABOVE = 0.6
LEAST_AGREEMENT = 0.7
LARGEST_HUB = 1 / 3
GUIDE_ABOVE = 0.95


def split_and_join(
    symmetric: np.ndarray, epoch: int, components: Components, sample: Sample, rng: np.random.Generator
) -> None:
    """`symmetric` [R] marks the relations that mostly hold in both directions."""
    guided = components.tables["guided"][components.row :][:1]
    components.reweigh(sample, SMALLEST_WEIGHT)
    alive = components.alive()
    if symmetric[components.row] and len(alive) == 1 and not components.is_full:
        # One translation cannot lead both from h to t and back; +u and -u can.
        _split(components, alive[0], 2 * sample.offsets[0], 0.5)
        return
    may_join = not guided[0] and not (symmetric[components.row] and len(alive) == 2)
    if may_join and _join_a_pair(components, sample):
        return
    membership = _split_all(components, sample, epoch, rng)
    if guided[0] or len(components.alive()) > len(alive):
        guided[:] = len(components.alive()) > 1 and _fit_centres(components, sample, membership)


def _split_all(components: Components, sample: Sample, epoch: int, rng: np.random.Generator) -> np.ndarray:
    """Split until no component has two meanings or there is no room. Returns each triple's component [n]."""
    membership, pending = sample.component.copy(), list(components.alive())
    while pending and not components.is_full:
        members = np.flatnonzero(membership == (parent := pending.pop(0)))
        own = sample if len(members) == len(membership) else sample.take(members)
        if (far := find_second_component(own, epoch, rng)) is not None:
            gap = own.offsets[far].mean(0) - own.offsets[~far].mean(0)
            # Components that start closer than their cloud is wide tend to fall back together.
            gap *= max(1, np.sqrt(own.offsets.var(0).sum() / (gap @ gap)))
            membership[members[far]] = child = _split(components, parent, gap, far.mean())
            pending += [parent, child]
    return membership


def _split(components: Components, parent: int, gap: np.ndarray, share: float) -> int:
    child = components.add(parent, components.weight[parent] * share)
    components.weight[parent] *= 1 - share
    components.vector[parent] -= share * gap
    components.vector[child] += (1 - share) * gap
    return child


def _join_a_pair(components: Components, sample: Sample) -> bool:
    vector, weight = components.vector, components.weight
    for pair in map(list, combinations(components.alive(), 2)):
        both = sample.take(np.isin(sample.component, pair))
        if len(both.component) < FEWEST_POINTS:
            continue
        position = both.offsets @ (vector[pair[1]] - vector[pair[0]])
        if JOIN_ABOVE < valleys(position[:, None], both.component[:, None] == pair[1], 0)[0] < np.inf:
            vector[pair[0]] = np.average(vector[pair], axis=0, weights=weight[pair])
            weight[pair] = weight[pair].sum(), 0
            return True
    return False


def _fit_centres(components: Components, sample: Sample, membership: np.ndarray) -> bool:
    """Set each component's centre to its mean h + t, and say whether the nearest centre tells the component.

    If it does, the components are kinds of pairs. The relation is then guided: each pair belongs to its own
    kind's component and trains that alone, since the kinds' offsets may differ too little to keep them apart.
    """
    alive, pairs = components.alive(), sample.vectors.sum(axis=1)
    centres = components.centre[alive] = np.stack([pairs[membership == m].mean(0) for m in alive])
    return bool((alive[nearest(pairs, centres)] == membership).mean() >= GUIDE_ABOVE)


def find_second_component(sample: Sample, epoch: int, rng: np.random.Generator) -> np.ndarray | None:
    """If one component's triples have two meanings, a mask [n] of the rarer one."""

    def candidates() -> Iterator[np.ndarray]:
        # Entities often settle so that one translation nearly serves two kinds of pairs, such as country to
        # city and state to county. The pairs then show the two clouds better than their offsets do.
        heads, tails = sample.vectors.swapaxes(0, 1)
        pairs = heads + tails
        # Kinds that form a chain, as continents, countries and cities do, lie in a row along the translation.
        for points in (pairs @ sample.offsets.mean(0)[:, None], pairs):
            for side in cuts(points, SPLIT_BELOW, rng):
                if min(agreement(part, side) for part in (heads, tails, sample.offsets)) >= LEAST_AGREEMENT:
                    yield side
        yield from cuts(sample.offsets, EARLY_SPLIT_BELOW if epoch <= EARLY_EPOCHS else SPLIT_BELOW, rng)

    for side in candidates():
        if not (_has_hub(sample.ids[side]) or _has_hub(sample.ids[~side])):
            return side if side.mean() <= 0.5 else ~side
    return None


def _has_hub(ids: np.ndarray) -> bool:
    """A cloud in which many pairs [n, 2] have one entity is that entity's neighbourhood, and no meaning."""
    return bool(np.unique(ids, return_counts=True)[1].max() > LARGEST_HUB * len(ids))
