"""DistMult, a product of real vectors."""

from typing import ClassVar, override

from kgdist.config import Settings
from kgdist.kernels.operators import multiply
from kgdist.kernels.spec import Comparator, Formula
from kgdist.models.fused import PRODUCT_DEFAULTS, FusedModel


class DistMult(FusedModel):
    """score(h, r, t) = sum_k h_k r_k t_k  (Yang et al., 2015)"""

    uses = ()
    defaults: ClassVar[Settings] = PRODUCT_DEFAULTS

    @property
    @override
    def formula(self) -> Formula:
        return Formula(multiply, Comparator.DOT)
