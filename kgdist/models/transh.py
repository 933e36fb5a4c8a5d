from typing import ClassVar

from torch import Tensor
from torch.nn.functional import normalize

from kgdist.config import Settings
from kgdist.kernels.operators import translate
from kgdist.kernels.reference.losses import outside_ball, tilt
from kgdist.kernels.spec import Formula, Projection, Rows, Tables
from kgdist.models.base import Model, Start
from kgdist.models.fused import FusedModel


class TransH(FusedModel):
    """score(h, r, t) = -|h' + r - t'|, where e' = e - (w_r . e) w_r and |w_r| = 1  (Wang et al., 2014)

    w_r is the `normal`.
    """

    name = "transh"
    defaults: ClassVar[Settings] = Model.defaults | {"penalty.constraints": 1e-4}

    @property
    def formula(self) -> Formula:
        return Formula(translate, self.comparator, Projection.PLANE)

    def relation_tables(self, start: Start) -> Tables:
        return super().relation_tables(start) | {"normal": normalize(start.random(self.dim), dim=-1)}

    def penalty(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """Entities stay in the unit ball, and the translation in its plane."""
        return self.constraint_weight * (outside_ball(h.vector) + outside_ball(t.vector) + tilt(r.vector, r.normal))

    def constrain(self, name: str, rows: Tensor) -> Tensor:
        return normalize(rows, dim=-1)
