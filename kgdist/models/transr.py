"""TransR, a translation in each relation's own space."""

from typing import ClassVar, override

from kgdist.kernels.operators import translate
from kgdist.kernels.spec import Formula, Projection
from kgdist.models.base import Declarations, Initializer, Stage, Table
from kgdist.models.fused import FusedModel
from kgdist.models.transe import TransE


class TransR(FusedModel):
    """score(h, r, t) = -|h M_r + r - t M_r|  (Lin et al., 2015)

    Training starts as TransE, which is this formula while every M_r is still the identity.
    """

    uses: ClassVar[tuple[str, ...]] = ("model.distance", "model.pretrain_epochs", "penalty.constraints")

    @property
    @override
    def formula(self) -> Formula:
        return Formula(translate, self.comparator, Projection.MATRIX)

    @override
    def relation_tables(self, start: Initializer) -> Declarations:
        return {**super().relation_tables(start), "matrix": Table(start.identity(self.dim))}

    @override
    def stages(self, epochs: int) -> list[Stage]:
        return [Stage(TransE(self.whole_config), self.config.pretrain_epochs), Stage(self, epochs)]
