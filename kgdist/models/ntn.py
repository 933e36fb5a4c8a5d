"""The neural tensor network."""

from typing import ClassVar, override

import torch
from torch import Tensor

from kgdist.config import Settings
from kgdist.kernels.autograd.pairs import dot
from kgdist.kernels.spec import Rows
from kgdist.models.base import Declarations, Initializer, Model, Table
from kgdist.models.slm import SLM


class NTN(SLM):
    """score(h, r, t) = u_r . tanh(h W_r t + h A_r + t B_r + b_r)  (Socher et al., 2013)

    u_r, A_r, B_r and b_r are `output`, `head_matrix`, `tail_matrix` and `bias`. Unit k's W_r is `tensor[:, k, :]`.
    """

    defaults: ClassVar[Settings] = Model.defaults

    @override
    def entity_tables(self, start: Initializer) -> Declarations:
        return Model.entity_tables(self, start)

    @override
    def relation_tables(self, start: Initializer) -> Declarations:
        slices = self.config.slices
        tensor = (
            start.identity(self.dim)[:, :, None] / slices + start.random(self.dim, slices, self.dim) / self.dim**0.5
        )
        matrices = {name: Table(start.random(self.dim, slices)) for name in ("head_matrix", "tail_matrix")}
        return matrices | {
            "output": Table(start.full(1, slices)),
            "tensor": Table(tensor),
            "bias": Table(start.full(0, slices)),
        }

    @override
    def hidden(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return dot(torch.tensordot(h.vector, r.tensor, 1), t.vector[..., None, :]) + super().hidden(h, r, t) + r.bias
