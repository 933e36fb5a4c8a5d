"""What a model has to say about itself."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgdist.config import ModelConfig, Settings
from kgdist.kernels.spec import Comparator, Formula, Tables

# Models that multiply their vectors overfit without a penalty.
PRODUCT_DEFAULTS: Settings = {
    "model.dim": 200,
    "model.reciprocal": True,
    "optimizer.learning_rate": 0.3,
    "penalty.name": "n3",
    "penalty.weight": 0.02,
}


class Stage(NamedTuple):
    name: str
    formula: Formula
    epochs: int


class Model(ABC):
    name: ClassVar[str]
    defaults: ClassVar[Settings]  # in place of those of `Config`
    is_mixture: ClassVar[bool] = False

    def __init__(self, config: ModelConfig) -> None:
        self.config = config

    @property
    @abstractmethod
    def formula(self) -> Formula: ...

    @property
    def distance(self) -> Comparator:
        return Comparator[self.config.distance.upper()]

    def stages(self, epochs: int) -> list[Stage]:
        return [Stage(self.name, self.formula, epochs)]

    def new_entities(self, rows: int, rng: np.random.Generator) -> Tables:
        return {"vector": self._random(rng, rows, self.config.dim), "vector_adagrad": torch.zeros(rows)}

    def new_relations(self, rows: int, rng: np.random.Generator) -> Tables:
        """Each relation starts with one component, and with the identity as its matrix if it has one."""
        dim, components = self.config.dim, self.config.max_components if self.is_mixture else 1
        tables = {
            "vector": torch.zeros(rows, components, dim),
            "vector_adagrad": torch.zeros(rows, components),
            "weight": torch.zeros(rows, components),
        }
        tables["vector"][:, 0] = self._random(rng, rows, dim)
        tables["weight"][:, 0] = 1
        if self.formula.projected:
            tables |= {"matrix": torch.eye(dim).repeat(rows, 1, 1), "matrix_adagrad": torch.zeros(rows)}
        return tables

    def _random(self, rng: np.random.Generator, *shape: int) -> Tensor:
        return torch.from_numpy(rng.standard_normal(shape, dtype=np.float32)).mul_(self.config.init_scale)
