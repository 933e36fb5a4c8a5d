"""TransH, a translation within a plane."""

from typing import ClassVar, override

from kgdist.config import Settings
from kgdist.kernels.operators import translate
from kgdist.kernels.spec import Formula, Projection
from kgdist.models.base import Declarations, Initializer, Model, Table
from kgdist.models.fused import FusedModel
from kgdist.tables import unit_norm


class TransH(FusedModel):
    """score(h, r, t) = -|h' + r - t'|, where e' = e - (w_r . e) w_r and |w_r| = 1  (Wang et al., 2014)

    w_r is the `normal`.
    """

    uses = ("model.distance", "penalty.constraints")
    defaults: ClassVar[Settings] = Model.defaults | {"penalty.constraints": 1e-4}

    @property
    @override
    def formula(self) -> Formula:
        return Formula(translate, self.comparator, Projection.PLANE)

    @override
    def relation_tables(self, start: Initializer) -> Declarations:
        return {
            **super().relation_tables(start),
            "normal": Table(unit_norm(start.random(self.dim)), constraint=unit_norm),
        }
