from torch import Tensor

from kgdist.kernels.spec import Rows, Tables
from kgdist.models.base import Model, Start


class UM(Model):
    """score(h, r, t) = -|h - t|, whatever the relation  (Bordes et al., 2012)"""

    name = "um"

    def relation_tables(self, start: Start) -> Tables:
        return {}

    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return -self.distance(h.vector, t.vector)
