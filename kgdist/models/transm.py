"""TransM, which weighs TransE's distance for each relation."""

from typing import override

from torch import Tensor

from kgdist.kernels.operators import translate
from kgdist.kernels.spec import Formula, Rows, ScoreFunction
from kgdist.models.base import Declarations, Initializer, Model, Table


class TransM(Model):
    """score(h, r, t) = -|h + r - t| / log(tails per head + heads per tail)  (Fan et al., 2014)

    One over that logarithm is the relation's `scale`.
    """

    @override
    def relation_tables(self, start: Initializer) -> Declarations:
        return {**super().relation_tables(start), "scale": Table(1 / start.fan.log(), trained=False)}

    @override
    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return -r.scale * self.distance(h.vector + r.vector, t.vector)

    @property
    @override
    def ranking_formula(self) -> Formula | ScoreFunction:
        """A relation's scale changes no rank, so TransE's kernels serve, unless a subclass has another score."""
        return Formula(translate, self.comparator) if type(self).score is TransM.score else self
