from torch import Tensor

from kgdist.kernels.operators import translate
from kgdist.kernels.reference.losses import outside_ball
from kgdist.kernels.spec import Formula, Projection, Rows, Tables
from kgdist.models.base import Stage, Start
from kgdist.models.fused import FusedModel
from kgdist.models.transe import TransE


class TransR(FusedModel):
    """score(h, r, t) = -|h M_r + r - t M_r|  (Lin et al., 2015)

    Training starts as TransE, which is this formula while every M_r is still the identity.
    """

    name = "transr"

    @property
    def formula(self) -> Formula:
        return Formula(translate, self.comparator, Projection.MATRIX)

    def relation_tables(self, start: Start) -> Tables:
        return super().relation_tables(start) | {"matrix": start.identity(self.dim)}

    def penalty(self, h: Rows, r: Rows, t: Rows) -> Tensor | float:
        """The soft form of |e M_r| <= 1."""
        return self.constraint_weight * sum(outside_ball(e.vector @ r.matrix) for e in (h, t))

    def stages(self, epochs: int) -> list[Stage]:
        return [Stage(TransE(self.whole_config), self.config.pretrain_epochs), Stage(self, epochs)]
