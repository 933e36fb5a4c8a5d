from kgdist.kernels.operators import translate
from kgdist.kernels.spec import Formula
from kgdist.models.fused import FusedModel


class TransE(FusedModel):
    """score(h, r, t) = -|h + r - t|  (Bordes et al., 2013)"""

    name = "transe"

    @property
    def formula(self) -> Formula:
        return Formula(translate, self.comparator)
