from typing import ClassVar

from kgdist.config import Settings
from kgdist.kernels.operators import multiply
from kgdist.kernels.spec import Comparator, Formula
from kgdist.models.base import PRODUCT_DEFAULTS, Model


class DistMult(Model):
    """score(h, r, t) = sum_k h_k r_k t_k  (Yang et al., 2015)"""

    name = "distmult"
    defaults: ClassVar[Settings] = PRODUCT_DEFAULTS

    @property
    def formula(self) -> Formula:
        return Formula(multiply, Comparator.DOT)
