"""RESCAL and the latent factor model, which are bilinear."""

from typing import ClassVar, override

from torch import Tensor

from kgdist.config import Settings
from kgdist.kernels.autograd.pairs import dot
from kgdist.kernels.spec import Rows
from kgdist.models.base import Declarations, Initializer, Model, Table


class RESCAL(Model):
    """score(h, r, t) = h M_r t  (Nickel et al., 2011)"""

    uses = ()
    defaults: ClassVar[Settings] = Model.defaults | {"optimizer.matrix_scale": 0.1, "penalty.weight": 0.02}

    @override
    def relation_tables(self, start: Initializer) -> Declarations:
        return {"matrix": Table(start.random(self.dim, self.dim))}

    @override
    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return dot(h.vector @ r.matrix, t.vector)


class LFM(RESCAL):
    """score(h, r, t) = h M_r t  (Jenatton et al., 2012)

    That is RESCAL's score, and so the same model under any of our losses.
    """
