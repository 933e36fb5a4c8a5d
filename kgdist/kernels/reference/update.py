"""Sparse updates of a table."""

from collections.abc import Callable
from math import inf

from torch import Tensor

from kgdist.kernels.spec import NONE, Tables, UpdateRule
from kgdist.tables import FROZEN

Update = Callable[[Tables, str, Tensor, Tensor, UpdateRule], None]  # see `update`


def take_rows(table: Tensor, index: Tensor) -> Tensor:
    """A copy of the rows at an index of any shape. NONE gives row 0."""
    return table.index_select(0, index.flatten().clamp_min(0)).view(index.shape + table.shape[1:])


def unless_frozen(tables: Tables, name: str, rule: UpdateRule, rows: Tensor) -> Tensor:
    """The rows that `update` would be given, with NONE in place of the frozen ones."""
    if FROZEN not in tables:
        return rows
    owners = rows // tables[name].shape[1] if rule.table.components else rows
    return rows.where(tables[FROZEN][owners] == 0, NONE)


def update(tables: Tables, name: str, rows: Tensor, row_gradients: Tensor, rule: UpdateRule) -> None:
    """Sum the gradients [..., width] of repeated `rows` [...], then take one step for each row. NONE is no row."""
    table, rows = rule.table.as_rows(tables[name]), rows.flatten()
    table, used = table.view(len(table), -1), rows != NONE
    distinct, position = rows[used].unique(return_inverse=True)
    gradients = table.new_zeros(len(distinct), table.shape[1])
    gradients.index_add_(0, position, row_gradients.reshape(len(rows), -1)[used])

    whole_state = {key: rule.table.as_rows(tables[own]) for key, own in rule.state.items()}
    state = {key: whole[distinct] for key, whole in whole_state.items()}
    moved = table[distinct] - rule.rate * rule.optimizer.direction(gradients, state)
    for key, whole in whole_state.items():
        whole[distinct] = state[key]
    table[distinct] = constrained(rule, moved)


def constrained(rule: UpdateRule, rows: Tensor) -> Tensor:
    """Rows [n, width] after the rule's limit on their length, and its constraint."""
    if rule.max_norm < inf:
        norms = rows.norm(dim=-1, keepdim=True).clamp_min(1e-30)
        rows = rows * (norms.clamp_max(rule.max_norm) / norms)
    return rule.constraint(rows) if rule.constraint else rows
