from typing import ClassVar

from torch import Tensor
from torch.nn.functional import normalize

from kgdist.config import Settings
from kgdist.kernels.free.pairs import dot
from kgdist.kernels.spec import Rows, Tables
from kgdist.models.base import Model, Start

TILT = 1e-3  # how far a translation may leave its plane for free


class TransH(Model):
    """score(h, r, t) = -|h' + r - t'|, where e' = e - (w_r . e) w_r and |w_r| = 1  (Wang et al., 2014)"""

    name = "transh"
    defaults: ClassVar[Settings] = Model.defaults | {"penalty.constraints": 1e-4}

    def relation_tables(self, start: Start) -> Tables:
        return super().relation_tables(start) | {"normal": normalize(start.random(self.dim), dim=-1)}

    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        head, tail = (e.vector - (e.vector @ r.normal)[..., None] * r.normal for e in (h, t))
        return -self.distance(head + r.vector, tail)

    def penalty(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """Entities stay in the unit ball, and the translation in its plane."""
        outside = sum((dot(e.vector, e.vector) - 1).relu() for e in (h, t))
        tilt = (r.vector @ r.normal).square() / dot(r.vector, r.vector).clamp_min(1e-12)
        return self.constraint_weight * (outside + (tilt - TILT**2).relu())

    def constrain(self, name: str, rows: Tensor) -> Tensor:
        return normalize(rows, dim=-1)
