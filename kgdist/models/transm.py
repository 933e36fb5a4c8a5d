from torch import Tensor

from kgdist.kernels.spec import Rows, Tables
from kgdist.models.base import Model, Start


class TransM(Model):
    """score(h, r, t) = -|h + r - t| / log(tails per head + heads per tail)  (Fan et al., 2014)

    One over that logarithm is the relation's `scale`.
    """

    name = "transm"
    frozen = ("scale",)

    def relation_tables(self, start: Start) -> Tables:
        return super().relation_tables(start) | {"scale": 1 / start.fan.log()}

    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return -r.scale * self.distance(h.vector + r.vector, t.vector)
