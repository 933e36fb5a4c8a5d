"""TransG, in its default form, its paper's and its authors' program's."""

from collections.abc import Callable
from functools import partial
from math import log

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from kgdist.config import Config, Settings
from kgdist.errors import KgdistError
from kgdist.kernels.operators import scale_and_translate, translate
from kgdist.kernels.spec import Formula, Rows, ScoreFunction, Selection
from kgdist.models.base import Declarations, Graph, Initializer, RelationStatistics
from kgdist.models.mixture.components import Rule
from kgdist.models.mixture.model import MixtureModel, nearest_centre
from kgdist.models.transg.restaurant import chinese_restaurant
from kgdist.models.transg.splitting import EARLY_EPOCHS, split_and_join
from kgdist.tables import Table, Tables

PROGRAM_FIRST_BIRTH = 10  # an epoch
SPARSE = 5  # triples to an entity
FEW_ENTITIES, MANY_JOINED = 200_000, 0.5
FIXED_VARIANCE = 0.5  # so that a pair's is 1
VARIANCE_RANGE = (0.05, 5.0)

_PAPER: Settings = {
    "model.distance": "squared_l2",
    "model.max_components": 20,
    "model.birth_interval": 1,
    "model.weights": "gradient",
    "loss.name": "margin",
    "loss.margin": 2.5,
    "negatives.kind": "filtered",
    "negatives.chunk_size": 1000,
    "batch_size": 4000,
    "optimizer.name": "sgd",
    "optimizer.learning_rate": 0.001,
    "epochs": 2000,
    "validation.every": 50,
    "checkpoint.every": 50,
}
_SCALES: Settings = {"model.reciprocal": True, "negatives.own_entity": True, "optimizer.worker_exponent": 0.8}
FORM_DEFAULTS = {"paper": _PAPER, "program": _PAPER | {"model.distance": "l1", "model.max_norm": 1.0}}


class TransG(MixtureModel):
    """score(h, r, t) = log sum_m weight_rm exp(-|h + u_rm - t|)  (Xiao et al., 2016)

    A relation has a component u_rm for each of its meanings. It starts with one, and gains more in training.
    With learned variances, each term is weight_rm exp(-|h + u_rm - t| / v) / v^p instead, where
    v = variance_h + variance_t, and p is D, or D / 2 under squared L2.
    With `scales`, a component's vector holds u_rm and then s_rm, and (1 + s_rm) * h stands in place of h.
    """

    uses = tuple(
        f"model.{key}"
        for key in (
            "distance",
            "max_components",
            "form",
            "birth_interval",
            "concentration",
            "weights",
            "variances",
            "scales",
        )
    )
    in_formula = ("score", "extra_margin")  # in the settings for which `training_formula` gives the formula
    centre_sign = 1

    @classmethod
    def defaults_for(cls, settings: Settings) -> Settings:
        """Each form has its own, and so do scales."""
        with_scales = _SCALES if settings.get("model.scales") else {}
        return FORM_DEFAULTS.get(str(settings.get("model.form")), cls.defaults) | with_scales

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        if self.config.scales and not self.config.reciprocal:
            raise KgdistError("model.scales needs model.reciprocal, since a scaled head only leads to tails.")

    def graph_defaults(self, graph: Graph) -> Settings:
        """Scales pay, unless the graph is small, or the user has asked for another kind of TransG."""
        config, fitted = self.config, super().graph_defaults(graph)
        is_usual = (config.form, config.distance, self.whole_config.loss.name) == ("default", "l2", "softmax")
        is_refused = any(not getattr(config, key) and f"model.{key}" in self.chosen for key in ("reciprocal", "scales"))
        if graph.is_small or not is_usual or is_refused or self.training_formula is self:
            return fitted
        if graph.triples < SPARSE * graph.entities:  # a few triples cannot settle a longer vector
            return fitted | {"model.scales": True, "loss.margin": 2}
        fitted |= {"model.scales": True, "model.init_scale": 0.02}
        if graph.entities <= FEW_ENTITIES and "model.dim" not in self.chosen:
            fitted |= {"model.dim": 320, "negatives.count": 160}
        if graph.joined_share() < MANY_JOINED:  # there is little to learn by heart, and fast relations would try to
            fitted |= {"optimizer.relation_scale": 0.15, "loss.margin": 2.5, "optimizer.learning_rate": 0.35}
        return fitted

    @property
    def formula(self) -> Formula:
        """TransE's, for each component."""
        return Formula(scale_and_translate if self.config.scales else translate, self.comparator)

    @property
    def training_formula(self) -> Formula | ScoreFunction:
        """The fused kernels learn neither weights nor variances, and lack the paper's margin."""
        is_plain = self.config.form != "paper" and self.config.weights == "counts" and not self._learns_variances
        return super().training_formula if is_plain else self

    @property
    def ranking_formula(self) -> Formula | Selection | ScoreFunction:
        """The fused kernels know no variances."""
        return self if self._learns_variances else super().ranking_formula

    def entity_tables(self, start: Initializer) -> Declarations:
        """A vector and, if those are learned, a variance."""
        variance = Table(start.full(FIXED_VARIANCE), constraint=lambda rows: rows.clamp(*VARIANCE_RANGE))
        return {**super().entity_tables(start), **({"variance": variance} if self._learns_variances else {})}

    def relation_tables(self, start: Initializer) -> Declarations:
        """The components, and whether the relation is `guided` (see `splitting`)."""
        tables = self.component_tables(start, self.config.max_components, self.dim * (1 + self.config.scales))
        if self.config.weights == "gradient":
            tables["weight"] = Table(tables["weight"].values, constraint=self._normalised)
        return tables | {"guided": Table(start.full(0).int(), trained=False)}

    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """Equation 1, in log space."""
        return self._terms(h, r, t, r.weight > 0).logsumexp(-1)

    def extra_margin(self, r: Rows) -> float:
        """Equation 5 stops an update once the odds of true to false pass M_r exp(margin)."""
        return log(int((r.weight > 0).sum())) if self.config.form == "paper" else 0.0

    def own_entity_negatives(self, relations: Tables, statistics: RelationStatistics) -> np.ndarray:
        """Nothing else keeps the +u and -u of a symmetric relation from shrinking to zero."""
        is_split = ((relations["weight"] > 0).sum(-1) > 1).cpu().numpy() & (self.config.form == "default")
        return super().own_entity_negatives(relations, statistics) | (statistics.is_symmetric & is_split)

    def component_scores(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """Each component's log density, without its weight."""
        return self._densities(h, r, t, r.vector)

    def explain(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """Each component's term of the mixture. In a guided relation only the pair's own counts."""
        alive = r.weight > 0
        terms = self._terms(h, r, t, alive)
        terms = terms.new_full((*terms.shape[:-1], len(alive)), -torch.inf).masked_scatter(alive, terms)
        return terms.where(one_hot(self.route(h, r, t), len(alive)) > 0, -torch.inf) if r.guided else terms

    def route(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """In a guided relation, the component whose centre is nearest to h + t."""
        return nearest_centre(r, h.vector, t.vector) if r.guided else super().route(h, r, t)

    def routed(self, relations: Tables) -> Tensor:
        """The guided relations."""
        return relations["guided"] > 0

    def revision(self, epoch: int, statistics: RelationStatistics) -> Rule | None:
        """Splitting and joining in the default form, and the Chinese restaurant process in the others."""
        config = self.config
        if epoch % config.birth_interval or config.max_components == 1:
            return None
        if config.form == "default":
            # Meanings show early, so later revisions come at doubling intervals.
            is_due = epoch <= EARLY_EPOCHS or (epoch // config.birth_interval).bit_count() == 1
            return partial(split_and_join, statistics.is_symmetric, epoch) if is_due else None
        if config.form == "program" and epoch < PROGRAM_FIRST_BIRTH:
            return None
        return partial(chinese_restaurant, self._concentration(statistics), config.weights == "counts")

    def birth_chance(self, statistics: RelationStatistics) -> Callable[[Rows, Rows, Rows], Tensor] | None:
        """Equation 3: how likely a triple is to open a new component in the Chinese restaurant."""

        def chance(h: Rows, r: Rows, t: Rows) -> Tensor:
            variance = h.variance + t.variance if self._learns_variances else 2 * FIXED_VARIANCE
            spread = variance + 2 if self.config.form == "paper" else 1
            new = log(self._concentration(statistics)) - self.distance(h.vector, t.vector) / spread
            return (new - self.score(h, r, t)).sigmoid()

        return None if self.config.form == "default" else chance

    @property
    def _learns_variances(self) -> bool:
        return self.config.variances == "learned"

    def _concentration(self, statistics: RelationStatistics) -> float:
        scale = len(statistics.triples) / int(statistics.triples.sum()) if self.config.form == "program" else 1
        return self.config.concentration * scale

    def _normalised(self, weights: Tensor) -> Tensor:
        return weights.abs() / weights.norm(2 if self.config.form == "program" else 1, dim=-1, keepdim=True)

    def _terms(self, h: Rows, r: Rows, t: Rows, alive: Tensor) -> Tensor:
        return self._densities(h, r, t, r.vector[alive]) + r.weight[alive].log()

    def _densities(self, h: Rows, r: Rows, t: Rows, vectors: Tensor) -> Tensor:
        fits = self.fits(h, r, t, vectors)
        if not self._learns_variances:
            return fits
        # With the density's normalising term, which the paper leaves out. Without it variances only grow.
        variance = (h.variance + t.variance)[..., None]
        power = self.dim / 2 if self.config.distance == "squared_l2" else self.dim
        return fits / variance - power * variance.log()
