"""KG2E, in which entities and relations are Gaussians."""

from typing import override

from torch import Tensor

from kgdist.kernels.spec import Rows
from kgdist.models.base import Declarations, Initializer, Model, Table

VARIANCE_RANGE = (0.05, 5.0)


class KG2E(Model):
    """score(h, r, t) = -sum_k ((S_h + S_t + (h - r - t)^2) / S_r + log(S_r / (S_h + S_t)) - 1) / 2  (He et al., 2015)

    That is minus the KL divergence of N(h - t, S_h + S_t) from N(r, S_r), where each diagonal S is a `variance`.
    With the `similarity` of likelihood it is -sum_k ((h - r - t)^2 / S + log S) / 2, for S = S_h + S_t + S_r.
    """

    uses = ("model.similarity",)

    @override
    def entity_tables(self, start: Initializer) -> Declarations:
        return {**super().entity_tables(start), "variance": Table(start.full(0.5, self.dim), constraint=_bounded)}

    @override
    def relation_tables(self, start: Initializer) -> Declarations:
        return {**super().relation_tables(start), "variance": Table(start.full(1, self.dim), constraint=_bounded)}

    @override
    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        squared_gap, variance = (h.vector - r.vector - t.vector).square(), h.variance + t.variance
        if self.config.similarity == "likelihood":
            variance = variance + r.variance
            return -(squared_gap / variance + variance.log()).sum(-1) / 2
        return (
            -((variance + squared_gap) @ (1 / r.variance) - variance.log().sum(-1) + r.variance.log().sum() - self.dim)
            / 2
        )


def _bounded(variances: Tensor) -> Tensor:
    return variances.clamp(*VARIANCE_RANGE)
