from torch import Tensor

from kgdist.kernels.spec import Rows, Tables
from kgdist.models.base import Model, Start


class SLM(Model):
    """score(h, r, t) = u_r . tanh(h A_r + t B_r)  (Socher et al., 2013)"""

    name = "slm"

    def relation_tables(self, start: Start) -> Tables:
        matrices = {name: start.random(self.dim, self.config.slices) for name in ("head_matrix", "tail_matrix")}
        return matrices | {"output": start.full(1, self.config.slices)}

    def hidden(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return h.vector @ r.head_matrix + t.vector @ r.tail_matrix

    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return self.hidden(h, r, t).tanh() @ r.output
