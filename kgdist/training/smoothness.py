"""SSE's penalty (Guo et al., 2015), which holds the entities of a type together.

The squared distances of all pairs within a type add up to a multiple of the entities' squared distances from their
mean. So a step against that penalty moves each entity toward its type's mean.
"""

import numpy as np
import torch
from torch import Tensor

from kgdist.arrays import NONE
from kgdist.sharding.entity_shards import EntityShards
from kgdist.tables import FROZEN, Tables


def smooth(shards: EntityShards, types: np.ndarray, count: int, share: float) -> None:
    """Move each entity that share of the way. `types` [entities] are below `count`, or `count` for none."""
    sums = torch.zeros(count + 1, shards.buffer["vector"].shape[1], dtype=torch.float64)

    def kinds(ids: np.ndarray) -> Tensor:
        return torch.from_numpy(np.where(ids == NONE, count, types[ids])).long()

    def add_up(ids: np.ndarray, tables: Tables) -> None:
        sums.index_add_(0, kinds(ids), tables["vector"].cpu().double())

    def move(ids: np.ndarray, tables: Tables) -> None:
        vectors, own = tables["vector"], kinds(ids).to(tables["vector"].device)
        moves = (own < count) & (tables[FROZEN] == 0) if FROZEN in tables else own < count
        vectors.lerp_(means.to(vectors)[own], share * moves[:, None])

    shards.update(add_up)
    means = (
        shards.world.all_reduce(sums) / torch.from_numpy(np.bincount(types, minlength=count + 1).clip(min=1))[:, None]
    )
    shards.update(move)
