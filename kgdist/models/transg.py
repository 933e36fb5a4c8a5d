from math import log

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from kgdist.config import Config, Settings
from kgdist.kernels.operators import translate
from kgdist.kernels.spec import Formula, FreeFormula, Rows, Tables
from kgdist.models.base import Start
from kgdist.models.components import FROZEN, component_tables, nearest_centre
from kgdist.models.fused import FusedModel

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
FORM_DEFAULTS = {"paper": _PAPER, "program": _PAPER | {"model.distance": "l1", "model.max_norm": 1.0}}


class TransG(FusedModel):
    """score(h, r, t) = log sum_m weight_rm exp(-|h + u_rm - t|)  (Xiao et al., 2016)

    A relation has a component u_rm for each of its meanings. It starts with one, and gains more in training.
    With learned variances, each term is weight_rm exp(-|h + u_rm - t| / v) / v^p instead, where
    v = variance_h + variance_t, and p is D, or D / 2 under squared L2.
    """

    name = "transg"

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.learns_variances = self.config.variances == "learned"
        self.frozen = (*FROZEN, "guided", *(["weight"] if self.config.weights == "counts" else []))

    @classmethod
    def defaults_for(cls, settings: Settings) -> Settings:
        return FORM_DEFAULTS.get(str(settings.get("model.form")), cls.defaults)

    @property
    def formula(self) -> Formula:
        return Formula(translate, self.comparator)

    def entity_tables(self, start: Start) -> Tables:
        return super().entity_tables(start) | (
            {"variance": start.full(FIXED_VARIANCE)} if self.learns_variances else {}
        )

    def relation_tables(self, start: Start) -> Tables:
        return component_tables(start, self.config.max_components, self.dim) | {"guided": start.full(0).int()}

    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return self._terms(h, r, t, r.weight > 0).logsumexp(-1)

    def explain(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        alive = r.weight > 0
        terms = self._terms(h, r, t, alive)
        terms = terms.new_full((*terms.shape[:-1], len(alive)), -torch.inf).masked_scatter(alive, terms)
        return terms.where(one_hot(self.route(h, r, t), len(alive)) > 0, -torch.inf) if r.guided else terms

    def _terms(self, h: Rows, r: Rows, t: Rows, alive: Tensor) -> Tensor:
        fits = self.fits(h, r, t, r.vector[alive])
        if self.learns_variances:
            # The density's normalising term, which the paper leaves out. Without it variances only grow.
            variance = (h.variance + t.variance)[..., None]
            power = self.dim / 2 if self.config.distance == "squared_l2" else self.dim
            fits = fits / variance - power * variance.log()
        return fits + r.weight[alive].log()

    def birth_chance(self, h: Rows, r: Rows, t: Rows, concentration: float) -> Tensor:
        """Equation 3: how likely the triple is to open a new component in the Chinese restaurant."""
        variance = h.variance + t.variance if self.learns_variances else 2 * FIXED_VARIANCE
        spread = variance + 2 if self.config.form == "paper" else 1
        return (log(concentration) - self.distance(h.vector, t.vector) / spread - self.score(h, r, t)).sigmoid()

    def extra_margin(self, r: Rows) -> float:
        """Equation 5 stops an update once the odds of true to false pass M_r exp(margin)."""
        return log(int((r.weight > 0).sum())) if self.config.form == "paper" else 0.0

    def constrain(self, name: str, rows: Tensor) -> Tensor:
        if name == "weight":
            return rows.abs() / rows.norm(2 if self.config.form == "program" else 1, dim=-1, keepdim=True)
        return rows.clamp(*VARIANCE_RANGE)

    def routed(self, relations: Tables) -> Tensor:
        return relations["guided"] > 0

    def route(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return nearest_centre(r, h.vector, t.vector) if r.guided else super().route(h, r, t)

    @property
    def training_formula(self) -> Formula | FreeFormula:
        is_plain = self.config.form != "paper" and self.config.weights == "counts" and not self.learns_variances
        return super().training_formula if is_plain else self

    @property
    def ranking_formula(self) -> Formula | FreeFormula:
        return self if self.learns_variances else self.formula
