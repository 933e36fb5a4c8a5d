"""TransE, in which a relation is a translation."""

from typing import override

from kgdist.kernels.operators import translate
from kgdist.kernels.spec import Formula
from kgdist.models.fused import FusedModel


class TransE(FusedModel):
    """score(h, r, t) = -|h + r - t|  (Bordes et al., 2013)"""

    @property
    @override
    def formula(self) -> Formula:
        return Formula(translate, self.comparator)
