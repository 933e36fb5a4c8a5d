"""A worker's copy of the relation parameters, kept in step with the store."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch

from kgdist.distributed.actor import relation_actor
from kgdist.distributed.store import Change, Patch, RelationStore
from kgdist.distributed.team import Team
from kgdist.kernels.spec import NONE, SHARED, Chunks, Formula, FreeFormula, Tables
from kgdist.meanings.components import Rule, Sample


@contextmanager
def open_replica(team: Team, tables: Tables, device: torch.device) -> Iterator["Replica"]:
    """Only the leader talks to the store, so no other host needs Ray, and changes arrive in rank order."""
    arrays = {name: table.numpy() for name, table in tables.items()}
    with ExitStack() as stack:
        store = None
        if team.is_leader:
            patience = 0.8 * team.patience  # so that the others hear why, before they give up on the leader
            store = (
                RelationStore(arrays)
                if team.size == 1
                else stack.enter_context(relation_actor(arrays, team.size, patience))
            )
        team.lead(lambda: None)  # so that the start of Ray is no part of the first epoch
        yield Replica(team, store, {name: table.to(device) for name, table in tables.items()})


class Replica:
    """All workers call `merge` and `revise` together."""

    def __init__(self, team: Team, store: RelationStore | None, tables: Tables) -> None:
        self.team, self.tables = team, tables
        self._store = store
        self._uses = tables["weight"].new_zeros(len(tables["weight"]), dtype=torch.int64)

    @property
    def store(self) -> RelationStore:
        assert self._store is not None, "only the leader has the store"
        return self._store

    def note_uses(self, chunks: Chunks) -> int:
        """Remember which rows the chunks have trained. Returns their number of queries."""
        count, is_padding = len(self._uses), chunks.known == NONE
        asked = chunks.relation.masked_fill(is_padding, count).flatten().bincount(minlength=count + 1)[:-1]
        self._uses += asked + chunks.rival_relations.flatten().bincount(minlength=count)
        return int(asked.sum())

    def merge(self, formula: Formula | FreeFormula) -> None:
        """Send the rows trained since the last merge, with their optimiser state, and take the merged rows.

        A lone worker has no one to agree with, and waits until the store has something to decide.
        """
        if self.team.size > 1:
            # A formula names its tables, since matrices may be waiting for a later stage.
            self._merge(formula.trained_tables if isinstance(formula, Formula) else list(self.tables))

    def revise(self, rule: Rule, samples: list[Sample], rng: np.random.Generator) -> None:
        if self.team.size == 1:
            self._merge(["vector", "weight"])  # what `merge` has put off
        self._ask_store(samples, lambda all_samples: self.store.revise(rule, list(chain(*all_samples)), rng))

    def _merge(self, names: list[str]) -> None:
        changes = {name: self._change(name) for name in names if f"{name}_adagrad" in self.tables}
        self._ask_store(changes, lambda all_changes: self.store.merge(all_changes))
        self._uses.zero_()

    def _change(self, name: str) -> Change:
        """Frozen rows stay out, since even an average of equal values would round them."""
        table, accumulators = self.tables[name], self.tables[f"{name}_adagrad"]
        uses = self._uses.sum(0, keepdim=True) if name.startswith(SHARED) else self._uses
        if accumulators.dim() > 1:
            is_in_use = self.tables["weight"] > 0
            is_in_use[:, 0] = True  # CTransR trains it, though it has no weight
            table, uses = table.flatten(0, 1), (uses[:, None] * is_in_use).expand_as(accumulators).flatten()
        rows = ((uses > 0) & ~(accumulators.flatten() < 0)).nonzero()[:, 0]
        parts = (part.index_select(0, rows) for part in (table, accumulators.flatten(), uses))
        return Change(*(part.cpu().numpy() for part in (rows, *parts)))

    def _ask_store(self, contribution: Any, request: Callable[[list[Any]], Patch]) -> None:
        with self.team.phase("waiting"):
            for name, (rows, values) in self.team.decide(contribution, self.team.phase("actor")(request)).items():
                table = self.tables[name].view(-1, *values.shape[1:])
                table.index_copy_(0, *(torch.tensor(part, device=table.device) for part in (rows, values)))
