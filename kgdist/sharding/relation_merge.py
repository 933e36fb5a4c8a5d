"""Keeps the workers' copies of the relation tables in step, without making them wait.

At the end of an interval a worker knows its change to each row that it trained. An all-reduce in the background
averages the workers' changes, each by its share of the row's queries. (Their sum would overshoot, since each worker has
already taken the row most of the way.) That average is applied an interval later, always, so the result does not
depend on timing:

    agreed = agreed + the average of the interval before
    own    = agreed + this worker's change in the interval that has just ended
"""

from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from kgdist.kernels.reference.update import constrained
from kgdist.kernels.spec import UpdateRule
from kgdist.sharding.prefetcher import Channel
from kgdist.tables import Tables

type Rules = dict[str, UpdateRule]  # for the tables that are trained
type Rows = dict[str, Tensor]  # ascending rows of each table, where a component counts as a row


class Change(NamedTuple):
    """What an interval did to the tables."""

    uses: Tensor  # int32 [R] the queries of each relation
    rows: Rows
    deltas: Tables  # [rows, ...] of each trained table and of its optimiser state


class RelationMerger:
    """Merges one worker's `tables`, which it trains in place. All workers call the methods together."""

    def __init__(self, channel: Channel, tables: Tables) -> None:
        self._channel, self._own = channel, tables
        self.agreed = {name: table.clone() for name, table in tables.items()}  # the same on every worker
        self._before = {name: table.clone() for name, table in tables.items()}  # `own` when the interval began
        self._touched = torch.zeros_like(tables["weight"][:, 0], dtype=torch.bool)
        self._pending: tuple[Rules, Change] | None = None
        self._sent: Future[Change] | None = None

    def merge(self, rules: Rules, uses: Tensor) -> None:
        """End an interval, in which each relation had that many queries [R]."""
        rows = self._rows(rules, uses)
        deltas = {
            name: rule.table.as_rows(self._own[name])[rows[owner]] - rule.table.as_rows(self._before[name])[rows[owner]]
            for owner, rule in rules.items()
            for name in (owner, *rule.state.values())
        }
        self.finish(rules)
        self._start(rules, Change(uses, rows, deltas))

    def send(self) -> None:
        """Start to average the latest interval's changes in the background."""
        if self._pending and not self._sent:
            self._sent = self._channel.submit(partial(self._average, *self._pending))

    def finish(self, rules: Rules) -> None:
        """Wait for the merge that is under way, and apply it. Right after `merge`, that makes all copies equal."""
        self.send()
        if self._sent:
            average, self._pending, self._sent = self._sent.result(), None, None
            self._apply(rules, average, [self.agreed, self._own, self._before])
            self._touched |= average.uses > 0

    def take_touched(self) -> Tensor:
        """The relations whose agreed rows have changed since the last call."""
        rows = self._touched.nonzero()[:, 0]
        self._touched.zero_()
        return rows

    def overwrite(self, name: str, rows: Tensor, values: Tensor) -> None:
        """Set some relations' rows of a table, as every worker does. No merge may be under way."""
        for tables in (self.agreed, self._own, self._before):
            tables[name][rows] = values

    def state(self) -> Tables:
        """What a checkpoint needs beside `agreed`: this worker's part of the merge that is under way."""
        if self._pending is None:
            return {}
        uses, rows, deltas = self._pending[1]
        return (
            {"uses": uses} | {f"rows/{k}": v for k, v in rows.items()} | {f"deltas/{k}": v for k, v in deltas.items()}
        )

    def resume(self, rules: Rules, state: Tables) -> None:
        """Start that merge again."""
        state = {key: tensor.to(self._touched.device) for key, tensor in state.items()}
        rows, deltas = (
            {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}
            for prefix in ("rows/", "deltas/")
        )
        self._start(rules, Change(state["uses"], rows, deltas))

    def _start(self, rules: Rules, change: Change) -> None:
        self._apply(rules, change, [self._own, self._before])
        self._pending = rules, change

    def _average(self, rules: Rules, own: Change) -> Change:
        """Each worker's cost is that of the rows that any has touched, however many workers there are."""
        total = self._channel.world.all_reduce(own.uses.clone())
        rows, parts = self._rows(rules, total), {}
        for owner, rule in rules.items():
            relation = own.rows[owner] // self._own[owner].shape[1] if rule.table.components else own.rows[owner]
            share = own.uses.sum() / total.sum() if rule.table.shared else own.uses[relation] / total[relation]
            places = torch.searchsorted(rows[owner], own.rows[owner])
            for name in (owner, *rule.state.values()):
                delta = own.deltas[name]
                is_summed = name != owner and rule.optimizer.sums
                weighted = delta if is_summed else delta * share.view(-1, *[1] * (delta.dim() - 1))
                parts[name] = delta.new_zeros(len(rows[owner]), *delta.shape[1:]).index_copy_(0, places, weighted)
        flat = torch.cat([own.uses[:0].float(), *(part.flatten() for part in parts.values())])
        summed = self._channel.world.all_reduce(flat).split([part.numel() for part in parts.values()])
        return Change(
            total, rows, {name: s.view_as(part) for (name, part), s in zip(parts.items(), summed, strict=True)}
        )

    def _rows(self, rules: Rules, uses: Tensor) -> Rows:
        is_used, is_live = uses > 0, self.agreed["weight"] > 0
        is_live[:, 0] = True  # a tie penalty trains it, even if it has no weight

        def mask(name: str, rule: UpdateRule) -> Tensor:
            if rule.table.components:
                return (is_used[:, None] & is_live).expand(self._own[name].shape[:2]).flatten()
            return is_used.any(0, keepdim=True) if rule.table.shared else is_used

        return {name: mask(name, rule).nonzero()[:, 0] for name, rule in rules.items()}

    def _apply(self, rules: Rules, change: Change, targets: list[Tables]) -> None:
        """Set the change's rows to the agreed values plus its deltas."""
        for owner, rule in rules.items():
            rows = change.rows[owner]
            for name in (owner, *rule.state.values()) if len(rows) else ():
                values = rule.table.as_rows(self.agreed[name]).index_select(0, rows) + change.deltas[name]
                if name == owner:  # a sum of changes need not keep the table's constraints
                    values = constrained(rule, values.view(len(rows), -1)).view_as(values)
                for tables in targets:
                    rule.table.as_rows(tables[name]).index_copy_(0, rows, values)
