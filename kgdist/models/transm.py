"""TransM, which weighs TransE's distance for each relation."""

from typing import override

from torch import Tensor

from kgdist.kernels.spec import Rows
from kgdist.models.base import Declarations, Initializer, Model, Table


class TransM(Model):
    """score(h, r, t) = -|h + r - t| / log(tails per head + heads per tail)  (Fan et al., 2014)

    One over that logarithm is the relation's `scale`.
    """

    @override
    def relation_tables(self, start: Initializer) -> Declarations:
        return {**super().relation_tables(start), "scale": Table(1 / start.fan.log(), trained=False)}

    @override
    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return -r.scale * self.distance(h.vector + r.vector, t.vector)
