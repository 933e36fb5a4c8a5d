from typing import ClassVar

from kgdist.config import ModelConfig, Settings
from kgdist.errors import KgdistError
from kgdist.kernels.operators import complex_multiply
from kgdist.kernels.spec import Comparator, Formula
from kgdist.models.base import PRODUCT_DEFAULTS, Model


class ComplEx(Model):
    """score(h, r, t) = Re sum_k h_k r_k conj(t_k)  (Trouillon et al., 2016)"""

    name = "complex"
    defaults: ClassVar[Settings] = PRODUCT_DEFAULTS

    def __init__(self, config: ModelConfig) -> None:
        if config.dim % 2:
            raise KgdistError(f"complex needs an even --dim, two floats to a number, and got {config.dim}.")
        super().__init__(config)

    @property
    def formula(self) -> Formula:
        return Formula(complex_multiply, Comparator.DOT)
