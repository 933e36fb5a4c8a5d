from typing import ClassVar

from torch import Tensor

from kgdist.config import Settings
from kgdist.kernels.spec import Recipe, Rows, Selection, Tables
from kgdist.models.base import Stage, Start
from kgdist.models.components import FROZEN, component_tables, nearest_centre
from kgdist.models.transe import TransE
from kgdist.models.transr import TransR


class CTransR(TransR):
    """score(h, r, t) = -|h M_r + r_c - t M_r| - alpha |r_c - r|^2  (Lin et al., 2015)

    c is the cluster of some weight whose `centre` is nearest to anchor_t - anchor_h, the pair's offset in TransE's
    space. A relation's component 0 is r, and the others are its r_c. The last term is always squared L2.
    """

    name = "ctransr"
    defaults: ClassVar[Settings] = {"validation.limit": 1000}
    frozen = (*FROZEN, "weight", "anchor")

    def entity_tables(self, start: Start) -> Tables:
        return super().entity_tables(start) | {"anchor": start.full(0, self.dim)}

    def relation_tables(self, start: Start) -> Tables:
        return component_tables(start, 1 + self.config.max_components, self.dim) | {"matrix": start.identity(self.dim)}

    def route(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return nearest_centre(r, -h.anchor, t.anchor)

    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """Each pair takes its own cluster. The true pair's would tell its rivals the answer."""
        first, last = (int(end) for end in r.weight.nonzero()[[0, -1], 0])
        vectors = r.vector[first : last + 1]
        scores = self.fits(h, r, t, vectors) - self.config.alpha * (vectors - r.vector[0]).square().sum(-1)
        return scores[..., 0] if first == last else scores.gather(-1, self.route(h, r, t)[..., None] - first)[..., 0]

    def explain(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        distances = ((t.anchor - h.anchor)[..., None, :] - r.centre).square().sum(-1)
        return -distances.masked_fill(r.weight == 0, float("inf"))

    def routed(self, relations: Tables) -> Tensor:
        """In training, a negative takes the cluster of its positive."""
        return relations["births"] > 0

    def stages(self, epochs: int) -> list[Stage]:
        before = max(1, self.config.pretrain_epochs)
        transe, transr = TransE(self.whole_config), TransR(self.whole_config)
        return [Stage(transe, before), Stage(transr, before, "anchors"), Stage(self, epochs, "clusters")]

    def warm_stages(self, epochs: int) -> list[Stage]:
        """New entities get their anchors once an epoch has put them in place."""
        return [Stage(self, epochs, "anchors", prepared_before=2)]

    def recipe(self, epoch: int = 1) -> Recipe:
        return super().recipe(epoch)._replace(tie_weight=self.config.alpha)

    @property
    def ranking_formula(self) -> Selection:
        return Selection(self.formula, self.config.alpha, plain=self)
