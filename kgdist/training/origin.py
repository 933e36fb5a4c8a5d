"""The parameters that a run starts from when it has no checkpoint."""

from typing import NamedTuple

import numpy as np

from kgdist.data.dataset import Dataset
from kgdist.kernels.spec import Tables
from kgdist.models.base import Model
from kgdist.randomness import Purpose, stream


class Fresh(NamedTuple):
    """Random ones, read like a `Checkpoint`."""

    model: Model
    dataset: Dataset

    def entities(self, partition: int) -> Tables:
        rng = stream(self.model.whole_config.seed, Purpose.ENTITIES, partition)
        return self.model.new_entities(self.dataset.partitions.size(partition), rng)

    def relations(self) -> Tables:
        fan = np.tile(self.dataset.fan_outs().sum(axis=0), 1 + self.model.config.reciprocal)
        return self.model.new_relations(fan, stream(self.model.whole_config.seed, Purpose.RELATIONS))
