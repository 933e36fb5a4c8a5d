from typing import ClassVar

import torch
from torch import Tensor

from kgdist.config import Settings
from kgdist.kernels.free.pairs import dot
from kgdist.kernels.spec import Rows, Tables
from kgdist.models.base import Model, Start
from kgdist.models.slm import SLM


class NTN(SLM):
    """score(h, r, t) = u_r . tanh(h W_r t + h A_r + t B_r + b_r)  (Socher et al., 2013)

    u_r, A_r, B_r and b_r are `output`, `head_matrix`, `tail_matrix` and `bias`. Unit k's W_r is `tensor[:, k, :]`.
    """

    name = "ntn"
    defaults: ClassVar[Settings] = Model.defaults

    def entity_tables(self, start: Start) -> Tables:
        return Model.entity_tables(self, start)

    def relation_tables(self, start: Start) -> Tables:
        slices = self.config.slices
        tensor = (
            start.identity(self.dim)[:, :, None] / slices + start.random(self.dim, slices, self.dim) / self.dim**0.5
        )
        return super().relation_tables(start) | {"tensor": tensor, "bias": start.full(0, slices)}

    def hidden(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return dot(torch.tensordot(h.vector, r.tensor, 1), t.vector[..., None, :]) + super().hidden(h, r, t) + r.bias
