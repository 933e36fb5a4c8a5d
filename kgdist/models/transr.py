from typing import ClassVar

from kgdist.config import Settings
from kgdist.kernels.operators import translate
from kgdist.kernels.spec import Formula
from kgdist.models.base import Model, Stage
from kgdist.models.transe import TransE


class TransR(Model):
    """score(h, r, t) = -|h M_r + r - t M_r|  (Lin et al., 2015)

    Training starts as TransE, which is this formula while every M_r is still the identity.
    """

    name = "transr"
    defaults: ClassVar[Settings] = {}

    @property
    def formula(self) -> Formula:
        return Formula(translate, self.distance, projected=True)

    def stages(self, epochs: int) -> list[Stage]:
        return TransE(self.config).stages(self.config.pretrain_epochs) + super().stages(epochs)
