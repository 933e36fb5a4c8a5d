"""A worker's copy of the relation tables, kept in step with the other workers and with the store."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from kgdist.distributed.process_group import ProcessGroup
from kgdist.kernels.spec import NONE, Chunks
from kgdist.models.mixture.components import Rule, Sample
from kgdist.sharding.prefetcher import Channel
from kgdist.sharding.relation_actor import StoreCall, open_store
from kgdist.sharding.relation_merge import RelationMerger, Rules
from kgdist.sharding.relation_store import Part, Patch
from kgdist.sharding.revision import propose, revisable
from kgdist.tables import FROZEN, Schema, Tables


@contextmanager
def open_replica(
    world: ProcessGroup, channel: Channel, schema: Schema, tables: Tables, device: torch.device
) -> Iterator["RelationReplica"]:
    """A replica that merges over the channel. Only the leader talks to the store, so no other host needs Ray."""
    stored = tables if world.size > 1 else revisable(schema)  # a lone worker's checkpoints need no second copy
    with ExitStack() as stack:
        store = None
        if world.is_leader:
            timeout = 0.8 * world.timeout  # so that the others hear why, before they give up on the leader
            store = stack.enter_context(
                open_store({name: tables[name].numpy() for name in stored}, world.size, timeout)
            )
        world.run_on_leader(lambda: None)
        yield RelationReplica(world, channel, store, schema, {name: table.to(device) for name, table in tables.items()})


class RelationReplica:
    """The `tables` that a worker trains. All workers call the methods together, except `note_uses`.

    A lone worker has no one to agree with, and so no `merger`.
    """

    def __init__(
        self, world: ProcessGroup, channel: Channel, store: StoreCall | None, schema: Schema, tables: Tables
    ) -> None:
        self.world, self.tables, self._store, self._schema = world, tables, store, schema
        self.merger = RelationMerger(channel, tables) if world.size > 1 else None
        self._uses = tables["weight"].new_zeros(len(tables["weight"]), dtype=torch.int32)
        self._published: Callable[[], None] = lambda: None

    def note_uses(self, chunks: Chunks) -> int:
        """Remember which rows the chunks have trained. Returns their number of queries."""
        count, is_padding = len(self._uses), chunks.known == NONE
        asked = chunks.relation.masked_fill(is_padding, count).flatten().bincount(minlength=count + 1)[:-1]
        self._uses += asked + chunks.negative_relations.flatten().bincount(minlength=count)
        return int(asked.sum())

    def merge(self, rules: Rules) -> None:
        """End an interval: take the merge of the one before, and note this one's change. Frozen relations stay out."""
        uses, self._uses = self._uses, torch.zeros_like(self._uses)
        if self.merger:
            with self.world.phase("waiting"):
                self.merger.merge(rules, uses * (self.tables[FROZEN] == 0) if FROZEN in self.tables else uses)

    def send(self) -> None:
        """Start the merge of the interval that has ended."""
        if self.merger:
            self.merger.send()

    def finish(self, rules: Rules) -> None:
        """End an epoch: make all workers' tables equal, and send the store what has changed."""
        if self.merger:
            with self.world.phase("waiting"):
                self.merger.finish(rules)
            self._publish()

    def revise(self, rule: Rule, samples: list[Sample], sizes: np.ndarray, rng: np.random.Generator) -> None:
        """Between epochs, apply a rule to the components. See `propose`."""
        with self.world.phase("actor"):
            proposals = propose(self.world, rule, self._schema, self.tables, samples, sizes, rng)
            self._write(proposals)
            self._write(self.world.run_on_leader(lambda: self._store("revise", proposals)() if self._store else {}))

    def update(self, names: list[str], change: Callable[[Tables], None]) -> None:
        """Between epochs, let the leader change some tables in place, in a copy of all on its CPU."""

        def changed() -> Patch:
            change(copies := {name: table.to("cpu", copy=True) for name, table in self.tables.items()})
            patch = {name: Part(np.arange(len(copies[name])), copies[name].numpy()) for name in names}
            if self.merger and self._store:
                self._store("update", patch)()
            return patch

        with self.world.phase("actor"):
            self._write(self.world.run_on_leader(changed))

    def for_checkpoint(self) -> Callable[[], Tables]:
        """A function that gives the leader the agreed tables of this moment. It may be called in another thread."""
        if self.merger is None:
            copies = {name: table.to("cpu", copy=True) for name, table in self.tables.items()}
            return lambda: copies
        self._publish()
        arrays = self._store("tables") if self._store else dict
        return lambda: {name: torch.tensor(array) for name, array in arrays().items()}

    def _publish(self) -> None:
        """The store takes the rows while the workers go on. Only the call before is checked."""
        assert self.merger is not None
        touched, patch = self.merger.take_touched(), {}
        if self._store and len(touched):
            with self.world.phase("actor"):
                for owner in (name for name, table in self._schema.declared.items() if table.trained):
                    rows = touched[:1] * 0 if self._schema.is_shared(owner) else touched
                    for name in self._schema.with_state(owner):
                        patch[name] = Part(rows.cpu().numpy(), self.merger.agreed[name][rows].cpu().numpy())
                self._published()
                self._published = self._store("update", patch)

    def _write(self, patch: Patch) -> None:
        for name, part in patch.items():
            rows, values = (torch.tensor(array, device=self._uses.device) for array in part)
            if self.merger:
                self.merger.overwrite(name, rows, values)
            else:
                self.tables[name][rows] = values
