"""Models made of the parts that the fused kernels know."""

from abc import abstractmethod
from typing import ClassVar

from torch import Tensor

from kgdist.config import Settings
from kgdist.kernels.autograd.pairs import similarity
from kgdist.kernels.reference.penalties import outside_ball, tilt
from kgdist.kernels.reference.scoring import into_space
from kgdist.kernels.spec import Comparator, Formula, Projection, Rows, ScoreFunction, Selection, Side
from kgdist.models.base import Graph, Model

# Models that multiply their vectors overfit without a penalty.
PRODUCT_DEFAULTS: Settings = {
    "model.dim": 200,
    "model.reciprocal": True,
    "optimizer.learning_rate": 0.3,
    "penalty.name": "n3",
    "penalty.weight": 0.02,
}


class FusedModel(Model):
    """A model that states a `Formula`. Its score follows from that, and the fused kernels train it.

    The kernels cannot call a model's methods. So a subclass that overrides `score`, `penalty` or `extra_margin` trains
    by autograd, unless it lists the method in `in_formula`, to say that the formula computes the same.
    """

    defaults: ClassVar[Settings] = {}
    in_formula: ClassVar[tuple[str, ...]] = ("score", "penalty")

    @property
    @abstractmethod
    def formula(self) -> Formula:
        """The operator, the comparator and the projection."""

    def graph_defaults(self, graph: Graph) -> Settings:
        """A distance favours a query's own entity, and among many entities that is hardly ever drawn as a negative."""
        is_distance = self.formula.comparator is not Comparator.DOT
        return super().graph_defaults(graph) | (
            {"negatives.own_entity": True} if is_distance and not graph.is_small else {}
        )

    def fits(self, h: Rows, r: Rows, t: Rows, vectors: Tensor) -> Tensor:
        """[n, m, M] the score with each of the relation vectors [M, D]."""
        heads, tails, projection = h.vector, t.vector, self.formula.projection
        if self.formula.is_projected:
            heads, tails = (into_space(projection, getattr(r, projection.table), e) for e in (heads, tails))
        queries = self.formula.operator(heads[..., None, :], vectors, vectors.new_full((), Side.TAIL))
        return similarity(self.formula.comparator, queries, tails[..., None, :])

    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """The formula, with the relation's first vector."""
        return self.fits(h, r, t, getattr(r, self.formula.table).view(len(r.weight), -1)[:1])[..., 0]

    def penalty(self, h: Rows, r: Rows, t: Rows) -> Tensor | float:
        """The soft constraints of a projection: points stay in the unit ball, and a translation in its plane."""
        match self.formula.projection:
            case Projection.MATRIX:
                return self.constraint_weight * sum(outside_ball(e.vector @ r.matrix) for e in (h, t))
            case Projection.PLANE:
                return self.constraint_weight * (
                    outside_ball(h.vector) + outside_ball(t.vector) + tilt(r.vector, r.normal)
                )
        return 0.0

    @property
    def training_formula(self) -> Formula | ScoreFunction:
        """The formula, unless training needs more than it says."""
        is_fused = self._is_in_formula("score", "penalty", "extra_margin") and not self.whole_config.negatives.relations
        return self.formula if is_fused else self

    @property
    def ranking_formula(self) -> Formula | Selection | ScoreFunction:
        """The formula, unless the score is another."""
        return self.formula if self._is_in_formula("score") else self

    def _is_in_formula(self, *methods: str) -> bool:
        owners = {method: next(kind for kind in type(self).__mro__ if method in vars(kind)) for method in methods}
        return all(kind is Model or method in vars(kind).get("in_formula", ()) for method, kind in owners.items())
