"""How components are born in the forms of TransG's paper and of its authors' program."""

import numpy as np

from kgdist.models.mixture.components import Components, Sample


def chinese_restaurant(
    first_weight: float, by_counts: bool, components: Components, sample: Sample, rng: np.random.Generator
) -> None:
    """Each triple may open a component, at a random place. A relation gains at most one at each revision."""
    if by_counts:
        components.reweigh(sample, smallest=0)
    if not components.is_full and rng.poisson(sample.births.sum()):
        child, dim = components.add(components.alive()[0], first_weight), components.vector.shape[1]
        components.vector[child] = rng.uniform(-1, 1, dim) * np.sqrt(6 / dim)
        if by_counts:
            components.weight /= components.weight.sum()
