"""RotatE, in which a relation rotates complex numbers."""

from typing import ClassVar, override

from kgdist.config import Settings
from kgdist.kernels.operators import rotate
from kgdist.kernels.spec import Comparator, Formula
from kgdist.models.base import Declarations, Initializer, Model, Table
from kgdist.models.fused import FusedModel


class RotatE(FusedModel):
    """score(h, r, t) = -sum_k |h_k exp(i phase_rk) - t_k|  (Sun et al., 2019)"""

    uses = ()
    defaults: ClassVar[Settings] = Model.defaults
    is_complex = True

    @property
    @override
    def formula(self) -> Formula:
        return Formula(rotate, Comparator.MODULUS, table="phase")

    @override
    def relation_tables(self, start: Initializer) -> Declarations:
        return {"phase": Table(start.angles(self.dim // 2))}
