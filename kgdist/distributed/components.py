"""How a TransG relation finds its meanings.

A triple's offset t - h lies near the component that explains it. So a component's weight is its share of the
offsets, and a component whose offsets form two separate clouds stands for two meanings, and is split.
"""

from typing import NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]

SMALLEST_WEIGHT = 0.02
FEWEST_TO_SPLIT = 40
SMALLEST_CLOUD = 0.05
# The share of the variance along a line that a cut explains. A normal cloud gives 0.64, and a uniform one 0.75.
SEPARATION = 0.8
MEANS_STEPS = 8


class Offsets(NamedTuple):
    """A sample of training triples."""

    relation: np.ndarray  # [n]
    component: np.ndarray  # [n] the one that scores the triple highest
    vectors: np.ndarray  # [n, D] t - h


def revise_components(
    tables: Arrays, offsets: Offsets, symmetric: np.ndarray, rng: np.random.Generator
) -> None:
    """Change the tables in place. `symmetric` [R] marks relations that mostly hold in both directions."""
    order = offsets.relation.argsort(kind="stable")
    relations, firsts = np.unique(offsets.relation[order], return_index=True)
    for relation, members in zip(relations, np.split(order, firsts[1:]), strict=False):
        row = {name: table[relation : relation + 1] for name, table in tables.items()}
        _revise_relation(row, offsets.component[members], offsets.vectors[members], symmetric[relation], rng)


def _revise_relation(
    row: Arrays, component: np.ndarray, vectors: np.ndarray, is_symmetric: bool, rng: np.random.Generator
) -> None:
    weight = row["weight"][0]
    counts = np.bincount(component, minlength=len(weight))
    weight[:] = np.where(counts >= min(SMALLEST_WEIGHT * len(component), counts.max()), counts, 0)
    weight /= weight.sum()

    if is_symmetric and np.count_nonzero(weight) == 1 < len(weight):
        # One translation cannot lead both from h to t and back; +u and -u can.
        u = vectors[rng.integers(len(vectors))]
        _split(row, int(weight.argmax()), u, -u, 0.5)
        return
    for parent in np.argsort(-weight, kind="stable")[: np.count_nonzero(weight)]:
        cloud = vectors[component == parent]
        if weight.min() == 0 and (far := find_two_clouds(cloud, rng)) is not None:
            centre = cloud.mean(0)
            _split(row, parent, cloud[~far].mean(0) - centre, cloud[far].mean(0) - centre, far.mean())


def _split(row: Arrays, parent: int, parent_shift: np.ndarray, child_shift: np.ndarray, share: float) -> None:
    vector, adagrad, weight = row["vector"][0], row["vector_adagrad"][0], row["weight"][0]
    child = weight.argmin()
    vector[child], vector[parent] = vector[parent] + child_shift, vector[parent] + parent_shift
    weight[child], weight[parent] = weight[parent] * share, weight[parent] * (1 - share)
    adagrad[child] = adagrad[parent]
    row["births"] += 1
    row["component_id"][0, child] = row["births"][0]


def find_two_clouds(points: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """If the points [n, D] form two separate clouds, a mask [n] of the smaller one.

    In many dimensions a few points can always be cut cleanly. So half of them find the cut, and the rest judge it.
    """
    if len(points) < FEWEST_TO_SPLIT:
        return None
    order = rng.permutation(len(points))
    finding, judging = order[::2], order[1::2]
    points = points - points[finding].mean(0)
    cut = _two_means(points[finding], rng)
    if cut is None:
        return None
    direction, threshold = cut
    position = np.einsum("nd,d->n", points, direction)
    beyond = position > threshold
    along, side = position[judging], beyond[judging]
    share = side.mean()
    if min(share, 1 - share) < max(SMALLEST_CLOUD, 2 / len(judging)):
        return None
    between = share * (1 - share) * (along[side].mean() - along[~side].mean()) ** 2
    if between < SEPARATION * along.var():
        return None
    return beyond if beyond.mean() <= 0.5 else ~beyond


def _two_means(points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float] | None:
    """The plane between two means of centred points, as its normal and its place along it.

    einsum, unlike BLAS, sums in an order that does not depend on the number of threads.
    """
    direction, threshold = rng.standard_normal(points.shape[1], dtype=np.float32), 0.0
    for _ in range(MEANS_STEPS):  # start along the widest spread, by power iteration
        direction = np.einsum("nd,n->d", points, np.einsum("nd,d->n", points, direction))
        direction /= np.abs(direction).max() or 1
    for _ in range(MEANS_STEPS):
        beyond = np.einsum("nd,d->n", points, direction) > threshold
        if beyond.all() or not beyond.any():
            return None
        near, far = points[~beyond].mean(0), points[beyond].mean(0)
        direction = far - near
        threshold = (direction * (near + far)).sum() / 2
    return direction, threshold
