"""A worker's copy of the relation parameters, kept in step with the store."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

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
            store = RelationStore(arrays) if team.size == 1 else stack.enter_context(relation_actor(arrays, team.size))
        yield Replica(team, store, {name: table.to(device) for name, table in tables.items()})


class Replica:
    """All workers call `merge` and `revise` together."""

    def __init__(self, team: Team, store: RelationStore | None, tables: Tables) -> None:
        self.team, self.tables = team, tables
        self._store = store
        self._uses = np.zeros(len(tables["weight"]), dtype=np.int64)

    @property
    def store(self) -> RelationStore:
        assert self._store is not None, "only the leader has the store"
        return self._store

    def note_uses(self, chunks: Chunks) -> int:
        """Remember which rows the chunks have trained. Returns their number of queries."""
        trained = chunks.relation[chunks.known != NONE]
        self._uses += np.bincount(np.concatenate([trained, chunks.rival_relations.ravel()]), minlength=len(self._uses))
        return len(trained)

    def merge(self, formula: Formula | FreeFormula) -> None:
        """Send the rows trained since the last merge, with their optimiser state, and take the merged rows."""
        trained = [name for name in self.tables if f"{name}_adagrad" in self.tables]
        if isinstance(formula, Formula) and not formula.projected:
            trained = ["vector"]  # matrices may be waiting for a later stage
        self._merge([name for name in trained if not name.startswith(SHARED)], self._uses)
        self._merge([name for name in trained if name.startswith(SHARED)], self._uses.sum(keepdims=True))
        self._uses[:] = 0

    def _merge(self, names: list[str], uses: np.ndarray) -> None:
        if names:
            rows = np.flatnonzero(uses)
            tables = {
                name: self.tables[name][rows].cpu().numpy() for base in names for name in (base, f"{base}_adagrad")
            }
            self._take(
                self.team.decide(Change(Patch(rows, tables), uses[rows]), lambda changes: self.store.merge(changes))
            )

    def revise(self, rule: Rule, samples: list[Sample], rng: np.random.Generator) -> None:
        def revise(all_samples: list[list[Sample]]) -> Patch:
            return self.store.revise(rule, [sample for own in all_samples for sample in own], rng)

        if self.team.size == 1:  # a lone worker merges only when the store has something to decide
            self._merge([name for name in ("vector", "weight") if f"{name}_adagrad" in self.tables], self._uses)
        self._take(self.team.decide(samples, revise))

    def _take(self, patch: Patch) -> None:
        for name, values in patch.tables.items():
            self.tables[name][patch.rows.copy()] = torch.tensor(values, device=self.tables[name].device)
