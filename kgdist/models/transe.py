from typing import ClassVar

from kgdist.config import Settings
from kgdist.kernels.operators import translate
from kgdist.kernels.spec import Formula
from kgdist.models.base import Model


class TransE(Model):
    """score(h, r, t) = -|h + r - t|  (Bordes et al., 2013)"""

    name = "transe"
    defaults: ClassVar[Settings] = {}

    @property
    def formula(self) -> Formula:
        return Formula(translate, self.distance)
