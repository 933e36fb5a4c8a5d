from typing import ClassVar

from kgdist.config import Settings
from kgdist.kernels.operators import rotate
from kgdist.kernels.spec import Comparator, Formula, Tables
from kgdist.models.base import Model, Start
from kgdist.models.fused import FusedModel


class RotatE(FusedModel):
    """score(h, r, t) = -sum_k |h_k exp(i phase_rk) - t_k|  (Sun et al., 2019)"""

    name = "rotate"
    defaults: ClassVar[Settings] = Model.defaults
    is_complex = True

    @property
    def formula(self) -> Formula:
        return Formula(rotate, Comparator.MODULUS, table="phase")

    def relation_tables(self, start: Start) -> Tables:
        return {"phase": start.angles(self.dim // 2)}
