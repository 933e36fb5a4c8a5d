from typing import ClassVar

from kgdist.config import Settings
from kgdist.kernels.operators import multiply
from kgdist.kernels.spec import Comparator, Formula
from kgdist.models.base import Model


class DistMult(Model):
    """score(h, r, t) = sum_k h_k r_k t_k  (Yang et al., 2015)"""

    name = "distmult"
    defaults: ClassVar[Settings] = {}

    @property
    def formula(self) -> Formula:
        return Formula(multiply, Comparator.DOT)
