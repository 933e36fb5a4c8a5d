"""A model's tables, together with the optimiser's state for them."""

import numpy as np
from torch import Tensor

from kgdist.errors import KgdistError
from kgdist.models.base import Declarations, Initializer, Model
from kgdist.optimizers import OPTIMIZERS
from kgdist.tables import FROZEN, Schema, Table, Tables


class Parameters:
    """The `Schema` of a model's `entities` and of its `relations`, and their first values."""

    def __init__(self, model: Model) -> None:
        config, rng = model.whole_config, np.random.default_rng(0)
        self._model, optimizer = model, OPTIMIZERS[config.optimizer.name]()
        self.entities = Schema(self._entity_tables(0, rng), optimizer, config.warm.freeze)
        self.relations = Schema(self._relation_tables(np.ones(0), rng), optimizer, config.warm.freeze)
        if "vector" not in self.entities.declared or FROZEN in self.entities.declared | self.relations.declared:
            raise KgdistError(f"{type(model).__name__} needs an entity table `vector`, and none named `{FROZEN}`.")

    def new_entities(self, rows: int, rng: np.random.Generator) -> Tables:
        """The first values for that many entities."""
        return self.entities.complete({name: t.values for name, t in self._entity_tables(rows, rng).items()})

    def new_relations(self, fan: np.ndarray, rng: np.random.Generator) -> Tables:
        """The first values for relations whose tails per head and heads per tail add up to `fan` [R]."""
        return self.relations.complete({name: t.values for name, t in self._relation_tables(fan, rng).items()})

    def _entity_tables(self, rows: int, rng: np.random.Generator) -> dict[str, Table]:
        return _as_tables(self._model.entity_tables(Initializer(rows, self._model.config.init_scale, rng)), rows)

    def _relation_tables(self, fan: np.ndarray, rng: np.random.Generator) -> dict[str, Table]:
        start = Initializer(len(fan), self._model.config.init_scale, rng, fan)
        one_component = {"weight": Table(start.full(1, 1), trained=False)}
        return one_component | _as_tables(self._model.relation_tables(start), len(fan))


def _as_tables(declarations: Declarations, rows: int) -> dict[str, Table]:
    """A bare tensor is short for a trained table. As `vector`, it is declared as `Model` declares that one."""

    def table(name: str, values: Tensor) -> Table:
        is_vector = name == "vector"
        return Table(
            values, components=is_vector and values.dim() == 3, shared=len(values) != rows, regularised=is_vector
        )

    return {name: own if isinstance(own, Table) else table(name, own) for name, own in declarations.items()}
