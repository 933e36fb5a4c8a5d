"""Fits the schedule to the memory that a worker may use."""

from math import ceil

import numpy as np

from kgdist.config import Config
from kgdist.data.partitions import Partitions
from kgdist.distributed.schedule import choose_order, largest_group, orders
from kgdist.errors import KgdistError
from kgdist.models.base import Model


def plane_order(config: Config, model: Model, partitions: Partitions, workers: int) -> int:
    """The order of the schedule's plane, under the setting `memory.entities_mb`."""
    row_bytes = sum(table.nbytes for table in model.new_entities(1, np.random.default_rng(0)).values())
    partition_mb, cap = partitions.largest * row_bytes / 2**20, config.memory.entities_mb
    order = choose_order(partitions.count, workers, partitions.count if cap is None else int(cap / partition_mb))
    if order is None:
        fewest = min(largest_group(partitions.count, order) for order in orders(partitions.count, workers))
        raise KgdistError(
            f"memory.entities_mb is {cap:g}, but a worker must hold {fewest} of the {partitions.count} partitions, "
            f"which takes {ceil(fewest * partition_mb * 1000) / 1000:g}. Raise it, or import with more --partitions."
        )
    return order
