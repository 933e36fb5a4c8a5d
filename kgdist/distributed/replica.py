"""A worker's copy of the relation parameters, kept in step with the store."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from kgdist.distributed.actor import relation_actor
from kgdist.distributed.components import Sample
from kgdist.distributed.store import Change, Patch, RelationStore
from kgdist.distributed.team import Team
from kgdist.kernels.spec import Formula, Tables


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
        self._uses = np.zeros(len(tables["vector"]), dtype=np.int64)

    @property
    def store(self) -> RelationStore:
        assert self._store is not None, "only the leader has the store"
        return self._store

    def note_uses(self, relation_rows: np.ndarray) -> None:
        self._uses += np.bincount(relation_rows, minlength=len(self._uses))

    def merge(self, formula: Formula) -> None:
        """Send the rows trained since the last merge, with their optimiser state, and take the merged rows."""
        trained = ("vector", "matrix") if formula.projected else ("vector",)
        index = np.flatnonzero(self._uses)
        tables = {
            name: self.tables[name][index].cpu().numpy() for base in trained for name in (base, f"{base}_adagrad")
        }
        change = Change(Patch(index, tables), self._uses[index])
        self._uses[:] = 0
        self._take(self.team.decide(change, lambda changes: self.store.merge(changes)))

    def revise(self, samples: list[Sample], symmetric: np.ndarray, rng: np.random.Generator) -> None:
        def revise(all_samples: list[list[Sample]]) -> Patch:
            return self.store.revise([sample for own in all_samples for sample in own], symmetric, rng)

        self._take(self.team.decide(samples, revise))

    def _take(self, patch: Patch) -> None:
        for name, values in patch.tables.items():
            self.tables[name][patch.rows.copy()] = torch.tensor(values, device=self.tables[name].device)
