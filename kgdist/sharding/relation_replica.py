"""A worker's copy of the relation parameters, kept in step with the store."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch

from kgdist.distributed.process_group import ProcessGroup
from kgdist.kernels.spec import NONE, Chunks, Tables, UpdateRule
from kgdist.models.mixture.components import Arrays, Rule, Sample
from kgdist.sharding.relation_actor import relation_actor
from kgdist.sharding.relation_store import Change, Patch, RelationStore, Revisable
from kgdist.tables import FROZEN, Schema


@contextmanager
def open_replica(
    world: ProcessGroup, schema: Schema, tables: Tables, device: torch.device
) -> Iterator["RelationReplica"]:
    """Only the leader talks to the store, so no other host needs Ray, and changes arrive in rank order."""
    arrays = {name: table.numpy() for name, table in tables.items()}
    revisable = _revisable(schema, arrays)
    with ExitStack() as stack:
        store = None
        if world.is_leader:
            timeout = 0.8 * world.timeout  # so that the others hear why, before they give up on the leader
            store = (
                RelationStore(arrays, revisable)
                if world.size == 1
                else stack.enter_context(relation_actor(arrays, revisable, world.size, timeout))
            )
        world.run_on_leader(lambda: None)  # so that the start of Ray is no part of the first epoch
        yield RelationReplica(world, store, schema, {name: table.to(device) for name, table in tables.items()})


def _revisable(schema: Schema, arrays: Arrays) -> Revisable:
    declared = schema.declared.items()
    names = [name for name, table in declared if name == "weight" or table.components or not table.trained]
    inherited = [
        own for name, table in declared if table.components and table.trained for own in schema.with_state(name)
    ]
    frozen = arrays.get(FROZEN, np.zeros(len(arrays["weight"]))) > 0
    return Revisable(
        [own for name in names if not schema.is_shared(name) for own in schema.with_state(name)], inherited, frozen
    )


class RelationReplica:
    """All workers call `merge` and `revise` together."""

    def __init__(self, world: ProcessGroup, store: RelationStore | None, schema: Schema, tables: Tables) -> None:
        self.world, self.tables = world, tables
        self._store, self._schema = store, schema
        self._uses = tables["weight"].new_zeros(len(tables["weight"]), dtype=torch.int64)

    @property
    def store(self) -> RelationStore:
        """The store, or its actor. Only the leader has it."""
        assert self._store is not None, "only the leader has the store"
        return self._store

    def note_uses(self, chunks: Chunks) -> int:
        """Remember which rows the chunks have trained. Returns their number of queries."""
        count, is_padding = len(self._uses), chunks.known == NONE
        asked = chunks.relation.masked_fill(is_padding, count).flatten().bincount(minlength=count + 1)[:-1]
        self._uses += asked + chunks.negative_relations.flatten().bincount(minlength=count)
        return int(asked.sum())

    def merge(self, rules: dict[str, UpdateRule]) -> None:
        """Send the rows trained since the last merge, with their optimiser state, and take the merged rows.

        A lone worker has no one to agree with, and waits until the store has something to decide.
        """
        if self.world.size > 1:
            patch = self._merge(list(rules))
            for name, rule in rules.items():
                if rule.constraint and len(rows := torch.tensor(patch[name].rows)):  # an average need not keep it
                    table = rule.table.as_rows(self.tables[name])
                    table[rows] = rule.constraint(table[rows].view(len(rows), -1)).view_as(table[rows])

    def revise(self, rule: Rule, samples: list[Sample], rng: np.random.Generator) -> None:
        """Have the store apply a rule to all workers' samples, and take the changed components."""
        if self.world.size == 1:  # what `merge` has put off
            declared = self._schema.declared.items()
            self._merge([name for name, table in declared if table.trained and (table.components or name == "weight")])
        self._ask_store(samples, lambda all_samples: self.store.revise(rule, list(chain(*all_samples)), rng))

    def _merge(self, names: list[str]) -> Patch:
        patch = self._ask_store({name: self._change(name) for name in names}, lambda changes: self.store.merge(changes))
        self._uses.zero_()
        return patch

    def _change(self, name: str) -> Change:
        """Frozen rows stay out, since even an average of equal values would round them."""
        table = self._schema.declared[name]
        uses = self._uses * (self.tables[FROZEN] == 0) if FROZEN in self.tables else self._uses
        uses = uses.sum(0, keepdim=True) if table.shared else uses
        if table.components:
            is_in_use = self.tables["weight"] > 0
            is_in_use[:, 0] = True  # a tie penalty trains it, even if it has no weight
            uses = (uses[:, None] * is_in_use).expand(self.tables[name].shape[:2]).flatten()
        rows = uses.nonzero()[:, 0]
        values = {own: table.as_rows(self.tables[own])[rows].cpu().numpy() for own in self._schema.with_state(name)}
        return Change(rows.cpu().numpy(), uses[rows].cpu().numpy(), values)

    def _ask_store(self, contribution: Any, request: Callable[[list[Any]], Patch]) -> Patch:
        with self.world.phase("waiting"):
            patch = self.world.reduce_on_leader(contribution, self.world.phase("actor")(request))
            for name, (rows, values) in patch.items():
                table = self.tables[name].view(-1, *values.shape[1:])
                table.index_copy_(0, *(torch.tensor(part, device=table.device) for part in (rows, values)))
        return patch
