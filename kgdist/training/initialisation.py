"""The parameters that a run starts from when it has no checkpoint."""

import numpy as np

from kgdist.config import Config
from kgdist.data.dataset import Dataset
from kgdist.models.parameters import Parameters
from kgdist.randomness import Purpose, stream
from kgdist.tables import Tables


def random_entities(parameters: Parameters, config: Config, dataset: Dataset, partition: int) -> Tables:
    """One partition's first values, which do not depend on the worker that makes them."""
    return parameters.new_entities(dataset.partitions.size(partition), stream(config.seed, Purpose.ENTITIES, partition))


def random_relations(parameters: Parameters, config: Config, dataset: Dataset) -> Tables:
    """The relation tables' first values."""
    fan = np.tile(dataset.fan_outs().sum(axis=0), 1 + config.model.reciprocal)
    return parameters.new_relations(fan, stream(config.seed, Purpose.RELATIONS))
