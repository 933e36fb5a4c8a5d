"""What a model has to say about itself. `docs/models.md` shows how to add one."""

from abc import ABC, abstractmethod
from math import inf
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgdist.config import Config, Settings
from kgdist.errors import KgdistError
from kgdist.kernels.free.pairs import similarity
from kgdist.kernels.spec import Comparator, Formula, FreeFormula, Loss, Penalty, Recipe, Rows, Selection, Tables

# `anchors` gives each entity that lacks one its vector as its anchor; `clusters` clusters the anchors' offsets.
Preparation = Literal["anchors", "clusters"]

USUAL_MARGINS = {"softmax": 0.0, "margin": 1.0, "self_adversarial": 6.0}


class Stage(NamedTuple):
    model: "Model"
    epochs: int
    preparation: Preparation | None = None
    prepared_before: int = 1  # this epoch


class Start:
    """Makes the first values of tables that have `rows` rows."""

    def __init__(self, rows: int, scale: float, rng: np.random.Generator, fan: np.ndarray | None = None) -> None:
        self.rows, self._scale, self._rng = rows, scale, rng
        # For relations, [rows]: tails per head plus heads per tail, in train.
        self.fan = torch.full((rows,), 2.0) if fan is None else torch.tensor(fan, dtype=torch.float32)

    def random(self, *shape: int) -> Tensor:
        return torch.from_numpy(self._rng.standard_normal((self.rows, *shape), dtype=np.float32)).mul_(self._scale)

    def angles(self, *shape: int) -> Tensor:
        return torch.from_numpy(self._rng.uniform(-np.pi, np.pi, (self.rows, *shape))).float()

    def full(self, value: float, *shape: int) -> Tensor:
        return torch.full((self.rows, *shape), value, dtype=torch.float32)

    def identity(self, dim: int) -> Tensor:
        return torch.eye(dim).repeat(self.rows, 1, 1)


class Model(ABC):
    """A model is its tables and its score. It trains by autograd, unless it is a `FusedModel`."""

    name: ClassVar[str]
    # In place of the defaults of `Config`. Autograd pays dearly for negatives and for ranking.
    defaults: ClassVar[Settings] = {
        "model.dim": 50,
        "negatives.count": 64,
        "batch_size": 2000,
        "epochs": 15,
        "validation.limit": 1000,
    }
    is_complex: ClassVar[bool] = False  # whether a vector is real parts and then imaginary ones
    frozen: tuple[str, ...] = ()  # tables that gradients leave alone

    def __init__(self, config: Config) -> None:
        self.config, self.dim = config.model, config.model.dim
        self.constraint_weight = config.penalty.constraints
        self.whole_config = config
        if self.is_complex and self.dim % 2:
            raise KgdistError(f"{self.name} needs an even --dim, two floats to a number, and got {self.dim}.")

    @classmethod
    def defaults_for(cls, settings: Settings) -> Settings:
        return cls.defaults

    @abstractmethod
    def score(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """Higher is more plausible. Entities [n, 1, ...] and [n or 1, m, ...], and one relation -> [n, m]."""

    def entity_tables(self, start: Start) -> Tables:
        return {"vector": start.random(self.dim)}

    def relation_tables(self, start: Start) -> Tables:
        """`vector` is [R, M, D], where M is 1 unless relations have components."""
        return {"vector": start.random(1, self.dim)}

    def penalty(self, h: Rows, r: Rows, t: Rows) -> Tensor | float:
        """What is added to the loss of each true triple."""
        return 0.0

    def extra_margin(self, r: Rows) -> float:
        return 0.0

    def constrain(self, name: str, rows: Tensor) -> Tensor:
        """What the rows [n, width] of a table become after an update."""
        return rows

    def explain(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        """[n, m, M] how well each component fits. The highest is the one that the triple belongs to."""
        return self.score(h, r, t)[..., None]

    def routed(self, relations: Tables) -> Tensor | None:
        """[R] the relations whose triples each train one component alone, which `route` names."""
        return None

    def route(self, h: Rows, r: Rows, t: Rows) -> Tensor:
        return self.explain(h, r, t).argmax(-1)

    def stages(self, epochs: int) -> list[Stage]:
        return [Stage(self, epochs)]

    def warm_stages(self, epochs: int) -> list[Stage]:
        """The stages of a run that starts from an older one."""
        return [Stage(self, epochs)]

    def recipe(self, epoch: int = 1) -> Recipe:
        loss, optimizer, penalty = self.whole_config.loss, self.whole_config.optimizer, self.whole_config.penalty
        rate = optimizer.learning_rate * optimizer.decay ** max(0, epoch - optimizer.decay_after)
        return Recipe(
            loss=Loss[loss.name.upper()],
            margin=USUAL_MARGINS[loss.name] if loss.margin is None else loss.margin,
            temperature=loss.temperature,
            penalty=Penalty[penalty.name.upper()],
            penalty_weight=penalty.weight,
            adagrad=optimizer.name == "adagrad",
            entity_rate=rate,
            relation_rate=rate * optimizer.relation_scale,
            matrix_rate=rate * optimizer.matrix_scale,
            max_norm=self.config.max_norm or inf,
            projection_weight=penalty.constraints,
        )

    @property
    def training_formula(self) -> Formula | FreeFormula:
        return self

    @property
    def ranking_formula(self) -> Formula | Selection | FreeFormula:
        return self

    @property
    def comparator(self) -> Comparator:
        return Comparator[self.config.distance.upper()]

    def distance(self, a: Tensor, b: Tensor) -> Tensor:
        return -similarity(self.comparator, a, b)

    def new_entities(self, rows: int, rng: np.random.Generator) -> Tables:
        return self._with_accumulators(self.entity_tables(Start(rows, self.config.init_scale, rng)))

    def new_relations(self, fan: np.ndarray, rng: np.random.Generator) -> Tables:
        start = Start(len(fan), self.config.init_scale, rng, fan)
        return {"weight": start.full(1, 1)} | self._with_accumulators(self.relation_tables(start))

    def _with_accumulators(self, tables: Tables) -> Tables:
        return tables | {
            f"{name}_adagrad": torch.zeros(table.shape[:-1] if name == "vector" else table.shape[:1])
            for name, table in tables.items()
            if name not in self.frozen
        }
