import torch
from torch import Tensor

from kgdist.kernels.operators import complex_multiply
from kgdist.kernels.spec import MIN_SQUARED_DISTANCE, Rows, Side, Tables
from kgdist.models.base import Model, Start


class RotatE(Model):
    """score(h, r, t) = -sum_k |h_k exp(i phase_rk) - t_k|  (Sun et al., 2019)"""

    name = "rotate"
    is_complex = True

    def relation_tables(self, start: Start) -> Tables:
        return {"phase": start.angles(self.dim // 2)}

    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        rotated = complex_multiply(h.vector, torch.cat([r.phase.cos(), r.phase.sin()]), torch.tensor(Side.TAIL))
        real, imaginary = (a - b for a, b in zip(rotated.chunk(2, -1), t.vector.chunk(2, -1), strict=True))
        return -(real.square() + imaginary.square() + MIN_SQUARED_DISTANCE).sqrt().sum(-1)
