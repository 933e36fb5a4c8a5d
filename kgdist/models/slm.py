"""The single-layer model."""

from typing import ClassVar, override

from torch import Tensor

from kgdist.config import Settings
from kgdist.kernels.spec import Rows
from kgdist.models.base import Declarations, Initializer, Model, Table


class SLM(Model):
    """score(h, r, t) = u_r . tanh(h A_r + t B_r)  (Socher et al., 2013)

    u_r, A_r and B_r are `output`, `head_matrix` and `tail_matrix`.
    """

    uses = ("model.slices",)
    defaults: ClassVar[Settings] = Model.defaults | {
        "model.dim": 8,
        "model.slices": 32,
        "optimizer.matrix_scale": 0.1,
        "epochs": 30,
    }

    def entity_tables(self, start: Initializer) -> Declarations:
        """tanh is odd and has no bias here. Unless the entities' mean stands in for one, h and t never interact."""
        return {"vector": Table(start.random(self.dim) + 1, regularised=True)}

    @override
    def relation_tables(self, start: Initializer) -> Declarations:
        matrices = {name: Table(start.random(self.dim, self.config.slices)) for name in ("head_matrix", "tail_matrix")}
        return matrices | {"output": Table(start.full(1, self.config.slices))}

    def hidden(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """[n, m, slices] the hidden units before tanh."""
        return h.vector @ r.head_matrix + t.vector @ r.tail_matrix

    @override
    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        # tanh(x) = 2 sigmoid(2x) - 1, which torch works out several times as fast.
        return self.hidden(h, r, t).mul_(2).sigmoid_() @ (2 * r.output) - r.output.sum()
