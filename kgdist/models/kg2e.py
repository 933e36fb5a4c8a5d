from torch import Tensor

from kgdist.kernels.spec import Rows, Tables
from kgdist.models.base import Model, Start

VARIANCE_RANGE = (0.05, 5.0)


class KG2E(Model):
    """Compares N(h - t, S_h + S_t) with N(r, S_r), all S being diagonal  (He et al., 2015)

    The score is minus their KL divergence, or the log of their expected likelihood less a constant.
    """

    name = "kg2e"

    def entity_tables(self, start: Start) -> Tables:
        return super().entity_tables(start) | {"variance": start.full(0.5, self.dim)}

    def relation_tables(self, start: Start) -> Tables:
        return super().relation_tables(start) | {"variance": start.full(1, self.dim)}

    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        squared_gap, variance = (h.vector - r.vector - t.vector).square(), h.variance + t.variance
        if self.config.similarity == "likelihood":
            variance = variance + r.variance
            return -(squared_gap / variance + variance.log()).sum(-1) / 2
        return (
            -((variance + squared_gap) @ (1 / r.variance) - variance.log().sum(-1) + r.variance.log().sum() - self.dim)
            / 2
        )

    def constrain(self, name: str, rows: Tensor) -> Tensor:
        return rows.clamp(*VARIANCE_RANGE)
