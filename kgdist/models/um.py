"""The unstructured model."""

from typing import override

from torch import Tensor

from kgdist.kernels.spec import Rows
from kgdist.models.base import Declarations, Initializer, Model


class UM(Model):
    """score(h, r, t) = -|h - t|, whatever the relation  (Bordes et al., 2012)"""

    @override
    def relation_tables(self, start: Initializer) -> Declarations:
        return {}

    @override
    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return -self.distance(h.vector, t.vector)
