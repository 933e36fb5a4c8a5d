"""CTransR: TransR with a vector for each cluster of a relation's pairs."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

from torch import Tensor

from kgdist.config import Settings
from kgdist.kernels.spec import Formula, Rows, ScoreFunction, Selection
from kgdist.models.base import Declarations, Initializer, Stage, Training
from kgdist.models.ctransr.clustering import cluster
from kgdist.models.mixture.model import MixtureModel, nearest_centre
from kgdist.models.transe import TransE
from kgdist.models.transr import TransR
from kgdist.tables import Table, Tables


class CTransR(MixtureModel, TransR):
    """score(h, r, t) = -|h M_r + r_c - t M_r| - alpha |r_c - r|^2  (Lin et al., 2015)

    c is the cluster of some weight whose `centre` is nearest to anchor_t - anchor_h, the pair's offset in TransE's
    space. A relation's component 0 is r, and the others are its r_c. The last term is always squared L2.
    """

    defaults: ClassVar[Settings] = {"validation.limit": 1000}
    uses = (*TransR.uses, "model.max_components", "model.clustering", "model.alpha")
    in_formula = ("score",)
    revised_on, centre_sign = "anchor", -1

    @property
    def formula(self) -> Formula:
        """TransR's, with each cluster's vector tied to the relation's."""
        return replace(super().formula, tie_weight=self.config.alpha)

    @property
    def ranking_formula(self) -> Selection | ScoreFunction:
        """Each pair selects a cluster, where a plain formula would mix them."""
        return Selection(self.formula, plain=self) if self._is_in_formula("score") else self

    def entity_tables(self, start: Initializer) -> Declarations:
        """A vector, and an `anchor`: the vector as the stage of TransE left it."""
        return {**super().entity_tables(start), "anchor": Table(start.full(0, self.dim), trained=False)}

    def relation_tables(self, start: Initializer) -> Declarations:
        """The relation's vector and its clusters', and its matrix."""
        return self.component_tables(start, 1 + self.config.max_components) | {
            "matrix": Table(start.identity(self.dim))
        }

    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """Each pair takes its own cluster. The true pair's would tell the other candidates the answer."""
        scores = self.fits(h, r, t, r.vector) - self.config.alpha * (r.vector - r.vector[0]).square().sum(-1)
        return scores.gather(-1, self.route(h, r, t)[..., None])[..., 0]

    def explain(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """Minus the squared distance of the anchors' offset from each cluster's centre."""
        distances = ((t.anchor - h.anchor)[..., None, :] - r.centre).square().sum(-1)
        return -distances.masked_fill(r.weight == 0, float("inf"))

    def route(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """The cluster whose centre is nearest to the anchors' offset."""
        return nearest_centre(r, -h.anchor, t.anchor)

    def routed(self, relations: Tables) -> Tensor:
        """All relations that have clusters. In training, a negative takes the cluster of its positive."""
        return relations["births"] > 0

    def stages(self, epochs: int) -> list[Stage]:
        """TransE, whose vectors become the anchors, then TransR, and then the clusters."""

        def anchor(epoch: int, training: Training) -> None:
            if epoch == 1:
                training.update_entities(_set_missing_anchors)

        def make_clusters(epoch: int, training: Training) -> None:
            if epoch == 1:
                training.revise(partial(cluster, self.config.clustering))

        before = max(1, self.config.pretrain_epochs)
        transe, transr = TransE(self.whole_config), TransR(self.whole_config)
        return [Stage(transe, before), Stage(transr, before, anchor), Stage(self, epochs, make_clusters)]

    def warm_stages(self, epochs: int) -> list[Stage]:
        """New entities get their anchors once an epoch has put them in place."""

        def anchor(epoch: int, training: Training) -> None:
            if epoch <= 2:  # a run of format 2 has none after its first epoch
                training.update_entities(_set_missing_anchors)

        return [Stage(self, epochs, after_epoch=anchor)]


def _set_missing_anchors(entities: Tables) -> None:
    anchors = entities["anchor"]
    anchors.copy_(anchors.where(anchors.any(-1, keepdim=True), entities["vector"]))
