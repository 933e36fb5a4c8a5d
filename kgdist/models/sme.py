"""Semantic matching energy, linear and bilinear."""

from typing import override

from torch import Tensor

from kgdist.kernels.autograd.pairs import dot
from kgdist.kernels.spec import Rows
from kgdist.models.base import Declarations, Initializer, Model, Table


class SME(Model):
    """score(h, r, t) = (h M_1 + r M_2 + b_1) . (t M_3 + r M_4 + b_2)  (Bordes et al., 2014)

    M_k and b_k are `shared_mk` and `shared_bk`.
    """

    uses = ()

    @override
    def relation_tables(self, start: Initializer) -> Declarations:
        matrices = {f"shared_m{k}": Table(start.shared().identity(self.dim), shared=True) for k in (1, 2, 3, 4)}
        biases = {f"shared_b{k}": Table(start.shared().full(0, self.dim), shared=True) for k in (1, 2)}
        return {**super().relation_tables(start), **matrices, **biases}

    def combine(self, entity: Tensor, relation: Tensor) -> Tensor:
        """How a transformed entity meets the transformed relation."""
        return entity + relation

    @override
    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        left = self.combine(h.vector @ r.shared_m1, r.vector @ r.shared_m2) + r.shared_b1
        right = self.combine(t.vector @ r.shared_m3, r.vector @ r.shared_m4) + r.shared_b2
        return dot(left, right)


class BilinearSME(SME):
    """score(h, r, t) = (h M_1 * r M_2 + b_1) . (t M_3 * r M_4 + b_2)  (Bordes et al., 2014)

    M_k and b_k are `shared_mk` and `shared_bk`.
    """

    name = "sme-bilinear"

    @override
    def combine(self, entity: Tensor, relation: Tensor) -> Tensor:
        return entity * relation
