"""ComplEx, a product of complex vectors."""

from typing import ClassVar, override

from kgdist.config import Settings
from kgdist.kernels.operators import complex_multiply
from kgdist.kernels.spec import Comparator, Formula
from kgdist.models.fused import PRODUCT_DEFAULTS, FusedModel


class ComplEx(FusedModel):
    """score(h, r, t) = Re sum_k h_k r_k conj(t_k)  (Trouillon et al., 2016)"""

    uses = ()
    defaults: ClassVar[Settings] = PRODUCT_DEFAULTS
    is_complex = True

    @property
    @override
    def formula(self) -> Formula:
        return Formula(complex_multiply, Comparator.DOT)
