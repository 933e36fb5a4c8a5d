from typing import ClassVar

import numpy as np
import torch

from kgdist.config import Settings
from kgdist.kernels.operators import translate
from kgdist.kernels.spec import Formula, Tables
from kgdist.models.base import Model


class TransG(Model):
    """score(h, r, t) = log sum_m weight_rm exp(-|h + u_rm - t|)  (Xiao et al., 2016)

    A relation has a component u_rm for each of its meanings. It starts with one, and gains more in training.
    """

    name = "transg"
    is_mixture = True
    defaults: ClassVar[Settings] = {}

    @property
    def formula(self) -> Formula:
        return Formula(translate, self.distance)

    def new_relations(self, rows: int, rng: np.random.Generator) -> Tables:
        """A component's id counts the births in its relation, so it is never used twice."""
        ids = torch.zeros(rows, self.config.max_components, dtype=torch.int32)
        return super().new_relations(rows, rng) | {"component_id": ids, "births": torch.zeros_like(ids[:, 0])}
