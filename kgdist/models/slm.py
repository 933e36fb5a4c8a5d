"""The single-layer model."""

from typing import ClassVar, override

import torch
from torch import Tensor

from kgdist.config import Settings
from kgdist.kernels.spec import Rows
from kgdist.models.base import Declarations, Initializer, Model, Table

BIAS = 10.0  # large, so that the steps of training change it little


class SLM(Model):
    """score(h, r, t) = u_r . tanh(h A_r + t B_r)  (Socher et al., 2013)

    u_r, A_r and B_r are `output`, `head_matrix` and `tail_matrix`.
    """

    uses = ("model.slices",)
    defaults: ClassVar[Settings] = Model.defaults | {
        "model.dim": 25,
        "model.slices": 48,
        "negatives.count": 32,
        "epochs": 24,
    }

    def entity_tables(self, start: Initializer) -> Declarations:
        """tanh is odd and has no bias here, so the entities' last element starts alike, and stands in for one."""
        vectors = start.random(self.dim)
        vectors[:, -1] = BIAS
        return {"vector": Table(vectors, regularised=True)}

    @override
    def relation_tables(self, start: Initializer) -> Declarations:
        """The units start in pairs tanh(1 + x) + tanh(1 - x), which peak where an element x of h - t is 0.

        From random matrices, training hardly ever finds that the score should compare h with t.
        """
        units, gaps = torch.arange(self.config.slices), torch.zeros(self.dim, self.config.slices)
        gaps[units // 2 % max(1, self.dim - 1), units] = 1.0 - 2 * (units % 2)
        heads, tails = (sign * gaps + start.random(*gaps.shape) / self.dim for sign in (1, -1))
        heads[:, -1], tails[:, -1] = 1 / BIAS, 0
        return {"head_matrix": Table(heads), "tail_matrix": Table(tails), "output": Table(start.full(1, len(units)))}

    def hidden(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """[n, m, slices] the hidden units before tanh."""
        return h.vector @ r.head_matrix + t.vector @ r.tail_matrix

    @override
    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        # tanh(x) = 2 sigmoid(2x) - 1, which torch works out several times as fast.
        return self.hidden(h, r, t).mul_(2).sigmoid_() @ (2 * r.output) - r.output.sum()
