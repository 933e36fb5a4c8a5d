"""The base of the models whose relations have several components."""

import torch
from torch import Tensor

from kgdist.kernels.spec import Rows
from kgdist.models.base import Initializer
from kgdist.models.fused import FusedModel
from kgdist.tables import Table, Tables


class MixtureModel(FusedModel):
    """Each relation has places for several vectors. A place is in use, or live, if its `weight` is above 0."""

    def component_tables(self, start: Initializer, count: int, width: int | None = None) -> dict[str, Table]:
        """Places for that many components, the first of which is live. An id is never used twice in a relation."""
        vector, weight = start.full(0, count, width or self.dim), start.full(0, count)
        vector[:, 0, : self.dim], weight[:, 0] = start.random(self.dim), 1
        return {
            "vector": Table(vector, components=True, regularised=True),
            "weight": Table(weight, trained=False),
            "centre": Table(start.full(0, count, self.dim), trained=False, components=True),
            "component_id": Table(start.full(0, count).int(), trained=False, components=True),
            "births": Table(start.full(0).int(), trained=False),
        }

    def component_scores(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """The formula with each of the relation's vectors."""
        return self.fits(h, r, t, r.vector)

    def metrics(self, relations: Tables) -> dict[str, float]:
        """The number of live components."""
        return {"components": int((relations["weight"] > 0).sum())}


def nearest_centre(r: Rows, a: Tensor, b: Tensor) -> Tensor:
    """[n, m] the live component whose centre is nearest to a + b, without forming that sum for every pair."""
    half_squares = (r.centre.square().sum(-1) / 2).masked_fill(r.weight == 0, torch.inf)
    return ((a @ r.centre.T - half_squares) + b @ r.centre.T).argmax(-1)
