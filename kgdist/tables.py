"""How a model declares its tables of parameters. Kernels, merges, checkpoints, warm starts and export read this."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

from kgdist.errors import KgdistError
from kgdist.optimizers.base import Optimizer

type Tables = dict[str, Tensor]  # by name, each with a row for every entity or for every relation

FROZEN = "frozen"  # uint8 [rows], in a run with `warm.freeze`: 1 for a row that training leaves alone


def unit_norm(rows: Tensor) -> Tensor:
    """A constraint that scales rows [n, width] to length 1. It is the one that the fused kernels know."""
    return normalize(rows, dim=-1)


@dataclass(frozen=True)
class Table:
    """One table of a model: its first `values` [rows, ...], and how it is trained.

    Attributes:
        trained: Whether gradients change it.
        rate: Which of `optimizer.relation_scale` and `optimizer.matrix_scale` applies. By default it is "matrix"
            if a row has several axes, not counting that of the components.
        constraint: What rows [n, width] become after each update, and after a merge between workers.
        components: Whether its second axis runs over a relation's components. Each is then updated on its own.
        shared: Whether it has a single row, which serves all relations.
        regularised: Whether `penalty.weight` and `model.max_norm` apply to it.
    """

    values: Tensor
    trained: bool = True
    rate: Literal["vector", "matrix"] | None = None
    constraint: Callable[[Tensor], Tensor] | None = None
    components: bool = False
    shared: bool = False
    regularised: bool = False

    @property
    def has_matrix_rate(self) -> bool:
        """Whether it is trained at the rate for matrices."""
        return self.rate == "matrix" if self.rate else self.values.dim() > 2 + self.components

    def as_rows(self, tensor: Tensor) -> Tensor:
        """A view of its values or its optimiser state, with each component as a row of its own."""
        return tensor.flatten(0, 1) if self.components else tensor


@dataclass(frozen=True)
class Schema:
    """All that a run keeps for entities, or for relations: the `declared` tables, and what training adds to them.

    The declared values have no rows. Without an `optimizer`, as when a run is only read, training adds nothing.
    """

    declared: dict[str, Table]
    optimizer: Optimizer | None = None
    can_freeze: bool = False

    def state_names(self, name: str) -> dict[str, str]:
        """The tables with the optimiser's state for a declared one, by the optimiser's key."""
        return {key: f"{name}_{key}" for key in self._state_shapes(self.declared[name])}

    def with_state(self, name: str) -> list[str]:
        """A declared table's name, and then those of its optimiser state."""
        return [name, *self.state_names(name).values()]

    def is_shared(self, name: str) -> bool:
        """Whether a table, or the one whose state it holds, has a single row for all relations."""
        return any(table.shared and name in self.with_state(owner) for owner, table in self.declared.items())

    def for_reading(self) -> "Schema":
        """The same without what only training needs."""
        return replace(self, optimizer=None, can_freeze=False)

    def empty(self) -> Tables:
        """All its tables, with no rows."""
        return self.complete({name: table.values[:0] for name, table in self.declared.items()})

    def size(self, rows: int) -> int:
        """The bytes of all its tables for that many entities or relations."""
        return sum(
            table.shape[1:].numel() * table.element_size() * (1 if self.is_shared(name) else rows)
            for name, table in self.empty().items()
        )

    def complete(self, given: Tables) -> Tables:
        """Exactly its tables, from first values or from a checkpoint. State that `given` lacks starts at zero."""
        tables = {}
        for name, table in self.declared.items():
            if name not in given or given[name].shape[1:] != table.values.shape[1:]:
                found = f"the shape {list(given[name].shape[1:])}" if name in given else "no such table"
                raise KgdistError(
                    f"The model's table {name!r} has rows of shape {list(table.values.shape[1:])}, and the run has "
                    f"{found}. It was trained with another model."
                )
            tables[name] = given[name]
            for key, shape in self._state_shapes(table).items():
                whole, state = (*given[name].shape[: 1 + table.components], *shape), given.get(f"{name}_{key}")
                tables[f"{name}_{key}"] = torch.zeros(whole) if state is None else state.view(whole)
        if self.can_freeze:
            rows = max(len(tables[name]) for name, table in self.declared.items() if not table.shared)
            tables[FROZEN] = given.get(FROZEN, torch.zeros(rows, dtype=torch.uint8))
        return tables

    def _state_shapes(self, table: Table) -> dict[str, tuple[int, ...]]:
        width = table.values.shape[1 + table.components :].numel()
        return self.optimizer.state_shapes(width) if self.optimizer and table.trained else {}
