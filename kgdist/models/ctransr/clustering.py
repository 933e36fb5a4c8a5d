"""How CTransR clusters a relation's pairs, once, by their offsets in TransE's space."""

import warnings

import numpy as np

from kgdist.arrays import nearest
from kgdist.models.mixture.bimodality import cuts
from kgdist.models.mixture.components import Components, Sample

SPLIT_BELOW = 0.9  # a limit on `valleys`; clusters need not be as far apart as TransG's meanings
MOST_FOR_AFFINITY = 400  # it needs memory and time for every pair of points
PREFERENCE = -11  # times the largest squared distance, as the authors have it, so that clusters are few


def cluster(method: str, components: Components, sample: Sample, rng: np.random.Generator) -> None:
    """Give each cluster a copy of the relation's vector, which stays in place 0 with no weight."""
    offsets, most = sample.offsets, len(components.weight) - 1
    found = (
        _by_affinity(offsets[:MOST_FOR_AFFINITY], rng) if method == "affinity" else _by_bimodality(offsets, most, rng)
    )
    centres = np.stack([members.mean(0) for members in sorted(found, key=len, reverse=True)[:most]])
    counts = np.bincount(nearest(offsets, centres), minlength=len(centres))
    for centre, count in zip(centres[counts > 0], counts[counts > 0], strict=True):
        components.centre[components.add(0, count / len(offsets))] = centre
    components.weight[0] = 0


def _by_bimodality(offsets: np.ndarray, most: int, rng: np.random.Generator) -> list[np.ndarray]:
    pending = [offsets]
    whole: list[np.ndarray] = []
    while pending and len(pending) + len(whole) < most:
        cloud = pending.pop(0)
        if sides := cuts(cloud, SPLIT_BELOW, rng):
            pending += [cloud[sides[0]], cloud[~sides[0]]]
        else:
            whole.append(cloud)
    return whole + pending


def _by_affinity(offsets: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    from sklearn.cluster import affinity_propagation  # slow to load, and only this needs it
    from sklearn.metrics import euclidean_distances

    squared = euclidean_distances(offsets.astype(np.float64), squared=True)
    options = {"preference": PREFERENCE * squared.max(), "damping": 0.9, "convergence_iter": 50, "max_iter": 500}
    with warnings.catch_warnings(action="ignore"):  # where it finds no exemplar, all points get the label -1
        labels = affinity_propagation(-squared, random_state=int(rng.integers(2**31)), **options)[1]
    return [offsets[labels == label] for label in np.unique(labels)]
