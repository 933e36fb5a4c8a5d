"""Structured embeddings."""

from typing import override

from torch import Tensor

from kgdist.kernels.spec import Rows
from kgdist.models.base import Declarations, Initializer, Model, Table


class SE(Model):
    """score(h, r, t) = -|h A_r - t B_r|  (Bordes et al., 2011)

    A_r and B_r are `head_matrix` and `tail_matrix`.
    """

    @override
    def relation_tables(self, start: Initializer) -> Declarations:
        return {"head_matrix": Table(start.identity(self.dim)), "tail_matrix": Table(start.identity(self.dim))}

    @override
    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return -self.distance(h.vector @ r.head_matrix, t.vector @ r.tail_matrix)
