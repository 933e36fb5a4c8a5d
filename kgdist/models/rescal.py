from typing import ClassVar

from torch import Tensor

from kgdist.config import Settings
from kgdist.kernels.free.pairs import dot
from kgdist.kernels.spec import Rows, Tables
from kgdist.models.base import Model, Start


class RESCAL(Model):
    """score(h, r, t) = h M_r t  (Nickel et al., 2011)"""

    name = "rescal"
    defaults: ClassVar[Settings] = Model.defaults | {"optimizer.matrix_scale": 0.1, "penalty.weight": 0.02}

    def relation_tables(self, start: Start) -> Tables:
        return {"matrix": start.random(self.dim, self.dim)}

    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return dot(h.vector @ r.matrix, t.vector)


class LFM(RESCAL):
    """score(h, r, t) = h M_r t  (Jenatton et al., 2012)

    That is RESCAL's score, and so the same model under any of our losses.
    """

    name = "lfm"
