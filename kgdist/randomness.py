"""Every random stream is a function of the seed, its purpose and its place in the run.

So nothing random has to be saved in a checkpoint, and no stream depends on which worker draws from it.
"""

from enum import IntEnum, auto

import numpy as np


class Purpose(IntEnum):
    """What a random stream is for."""

    ENTITIES = auto()
    RELATIONS = auto()
    SCHEDULE = auto()
    SHUFFLE = auto()
    NEGATIVES = auto()
    SAMPLES = auto()
    BIRTHS = auto()
    PATHS = auto()


def stream(seed: int, purpose: Purpose, *place: int) -> np.random.Generator:
    """The generator for a purpose at a place in the run, such as a stage, an epoch and a round."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *place)))
