"""Models made of the parts that the fused kernels know."""

from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from kgdist.config import Settings
from kgdist.kernels.free.pairs import similarity
from kgdist.kernels.reference.scoring import into_space
from kgdist.kernels.spec import Formula, FreeFormula, Rows, Selection, Side
from kgdist.models.base import Model

# Models that multiply their vectors overfit without a penalty.
PRODUCT_DEFAULTS: Settings = {
    "model.dim": 200,
    "model.reciprocal": True,
    "optimizer.learning_rate": 0.3,
    "penalty.name": "n3",
    "penalty.weight": 0.02,
}


class FusedModel(Model):
    """It states a `Formula`, and its score follows from that."""

    defaults: ClassVar[Settings] = {}

    @property
    @abstractmethod
    def formula(self) -> Formula: ...

    def fits(self, h: Rows, r: Rows, t: Rows, vectors: Tensor) -> Tensor:
        """[n, m, M] the score with each of the relation vectors [M, D]."""
        heads, tails, projection = h.vector, t.vector, self.formula.projection
        if self.formula.is_projected:
            heads, tails = (into_space(projection, getattr(r, projection.table), e) for e in (heads, tails))
        queries = self.formula.operator(heads[..., None, :], vectors, torch.tensor(Side.TAIL))
        return similarity(self.formula.comparator, queries, tails[..., None, :])

    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return self.fits(h, r, t, getattr(r, self.formula.table).view(len(r.weight), -1)[:1])[..., 0]

    @property
    def training_formula(self) -> Formula | FreeFormula:
        return self if self.whole_config.negatives.relations else self.formula

    @property
    def ranking_formula(self) -> Formula | Selection | FreeFormula:
        return self.formula
