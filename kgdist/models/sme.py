import torch
from torch import Tensor

from kgdist.kernels.free.pairs import dot
from kgdist.kernels.spec import Rows, Tables
from kgdist.models.base import Model, Start


class SME(Model):
    """score(h, r, t) = (h M_1 + r M_2 + b_1) . (t M_3 + r M_4 + b_2)  (Bordes et al., 2014)

    M_k and b_k are `shared_mk` and `shared_bk`.
    """

    name = "sme"

    def relation_tables(self, start: Start) -> Tables:
        matrices = {f"shared_m{k}": torch.eye(self.dim)[None] for k in (1, 2, 3, 4)}
        biases = {f"shared_b{k}": torch.zeros(1, self.dim) for k in (1, 2)}
        return super().relation_tables(start) | matrices | biases

    def combine(self, entity: Tensor, relation: Tensor) -> Tensor:
        return entity + relation

    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        left = self.combine(h.vector @ r.shared_m1, r.vector @ r.shared_m2) + r.shared_b1
        right = self.combine(t.vector @ r.shared_m3, r.vector @ r.shared_m4) + r.shared_b2
        return dot(left, right)


class BilinearSME(SME):
    """score(h, r, t) = (h M_1 * r M_2 + b_1) . (t M_3 * r M_4 + b_2)  (Bordes et al., 2014)

    M_k and b_k are `shared_mk` and `shared_bk`.
    """

    name = "sme-bilinear"

    def combine(self, entity: Tensor, relation: Tensor) -> Tensor:
        return entity * relation
