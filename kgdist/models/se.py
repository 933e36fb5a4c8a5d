from torch import Tensor

from kgdist.kernels.spec import Rows, Tables
from kgdist.models.base import Model, Start


class SE(Model):
    """score(h, r, t) = -|h A_r - t B_r|  (Bordes et al., 2011)

    A_r and B_r are `head_matrix` and `tail_matrix`.
    """

    name = "se"

    def relation_tables(self, start: Start) -> Tables:
        return {"head_matrix": start.identity(self.dim), "tail_matrix": start.identity(self.dim)}

    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return -self.distance(h.vector @ r.head_matrix, t.vector @ r.tail_matrix)
