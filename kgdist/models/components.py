"""What TransG's components and CTransR's clusters have in common."""

import torch
from torch import Tensor

from kgdist.kernels.spec import Rows, Tables
from kgdist.models.base import Start

FROZEN = ("centre", "component_id", "births")


def component_tables(start: Start, components: int, dim: int) -> Tables:
    """Room for that many components, the first of which is alive. An id is never used twice in a relation."""
    vector, weight = start.full(0, components, dim), start.full(0, components)
    vector[:, 0], weight[:, 0] = start.random(dim), 1
    ids = {"component_id": start.full(0, components).int(), "births": start.full(0).int()}
    return {"vector": vector, "weight": weight, "centre": torch.zeros_like(vector), **ids}


def nearest_centre(r: Rows, a: Tensor, b: Tensor) -> Tensor:
    """The live component whose centre is nearest to a + b, without forming that sum for every pair."""
    reach = (r.centre.square().sum(-1) / 2).masked_fill(r.weight == 0, torch.inf)
    return ((a @ r.centre.T - reach) + b @ r.centre.T).argmax(-1)
