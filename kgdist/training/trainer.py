"""One worker's epoch: rounds of triples, each cut into intervals between merges of the relations."""

from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, partial
from math import ceil
from typing import NamedTuple

import numpy as np
import torch

from kgdist.errors import KgdistError
from kgdist.kernels.autograd import one_thread
from kgdist.kernels.backend import Backend
from kgdist.kernels.spec import Kernels, StepConfig, Tables
from kgdist.models.base import Model, PathLosses
from kgdist.models.mixture.components import Rule, Sample
from kgdist.models.parameters import Parameters
from kgdist.randomness import Purpose, stream
from kgdist.sharding.relation_replica import RelationReplica
from kgdist.training.components import by_components, draw_sample, relation_statistics, route
from kgdist.training.generator import DeviceGenerator
from kgdist.training.path_loss import PathTrainer
from kgdist.training.round_data import RoundData, RoundLoader, ScheduledRound
from kgdist.training.sampling import Sampler
from kgdist.training.smoothness import smooth
from kgdist.training.step_config import step_config

MERGE = "merge/"  # before the names of a merge's tensors, in a checkpoint


class Diverged(KgdistError):
    """The loss or the parameters are no longer finite. All workers raise it together."""


@dataclass
class EpochState:
    """How far one worker has come in an epoch."""

    round: int = 0
    interval: int = 0  # the next one
    loss: float = 0.0
    queries: int = 0
    seconds: float = 0.0  # before it was resumed
    samples: list[Sample] = field(default_factory=list)
    merge: Tables = field(default_factory=dict)  # see `RelationMerger.state`

    def tables(self) -> Tables:
        """The totals and samples, to be stored in a checkpoint."""
        totals = torch.tensor([self.loss, self.queries, self.seconds], dtype=torch.float64)
        columns = zip(Sample._fields, zip(*self.samples, strict=True), strict=False)
        merge = {MERGE + key: table.cpu() for key, table in self.merge.items()}
        return (
            {"totals": totals}
            | merge
            | {name: torch.from_numpy(np.concatenate(parts)).contiguous() for name, parts in columns}
        )

    @classmethod
    def from_tables(cls, round_: int, interval: int, tables: Tables) -> "EpochState":
        """The state at a place in the epoch, from what `tables` gave."""
        loss, queries, seconds = tables.pop("totals").tolist()
        merge = {key.removeprefix(MERGE): tables.pop(key) for key in list(tables) if key.startswith(MERGE)}
        samples = [Sample(**{name: table.numpy() for name, table in tables.items()})] if tables else []
        return cls(round_, interval, loss, int(queries), seconds, samples, merge)


class Trainer:
    """Trains one worker's share of each epoch. All workers call its methods together."""

    def __init__(self, model: Model, loader: RoundLoader, replica: RelationReplica, backend: Backend) -> None:
        self.config, self.dataset, self.backend = model.whole_config, loader.dataset, backend
        self.loader, self.shards, self.replica, self.world = loader, loader.shards, replica, replica.world
        self._parameters, self._sampler = Parameters(model), Sampler(self.config, self.dataset.fan_outs())
        self._statistics = relation_statistics(self.dataset, self.config.model.reciprocal)
        self._kernels: dict[Model, Kernels] = {}
        self._random = partial(stream, self.config.seed)

    @one_thread()
    def revise(self, model: Model, stage: int, rule: Rule) -> None:
        """Apply a rule to the components outside an epoch, which takes a pass over the graph."""
        samples = [own for round_ in self.loader.rounds(stage, 0, is_last=True) for own in self._sample(model, *round_)]
        self.replica.revise(rule, samples, self._statistics.triples, self._random(Purpose.BIRTHS, stage, 0))

    @one_thread()
    def train_epoch(
        self,
        model: Model,
        stage: int,
        epoch: int,
        is_last: bool,
        state: EpochState,
        after_interval: Callable[[float], None],
    ) -> tuple[float, int]:
        """Go on from the state, and return the workers' summed loss and their number of queries.

        `after_interval` gets the interval's queries, at moments when the state and the tables can be saved.
        """
        rule, step = (
            model.revision(epoch, self._statistics),
            step_config(model, self._parameters, epoch, self.world.size),
        )
        irreflexive = torch.from_numpy(model.own_entity_negatives(self.replica.tables, self._statistics))
        irreflexive = irreflexive.to(self.backend.device)
        if model not in self._kernels:
            self._kernels[model] = self.backend.select(model.training_formula, step)
        if self.replica.merger and state.merge:
            self.replica.merger.resume(step.relations, state.merge)
        for scheduled, resident in self.loader.rounds(stage, epoch, state.round, is_last):
            intervals = ceil(max(scheduled.sizes) / (self.config.batch_size * self.config.merge_steps))
            draws = partial(self._generator, *scheduled[:3], self.world.rank)
            if intervals > 1:  # with the draws of an interval that does not exist
                resident = self._sampler.arrange(resident, model.training_formula, draws(intervals))
            for interval in resident.intervals(intervals)[state.interval :] if intervals else []:
                self.replica.send()  # only now, so that it does not hold up the rows that this round waits for
                self.loader.prefetch(Fraction(state.interval + 1, intervals))
                if len(interval.triples):
                    self._train_interval(model, step, interval, irreflexive, draws(state.interval), state)
                self.replica.merge(step.relations)
                state.interval += 1
                after_interval(sum(scheduled.sizes) * self.config.negatives.sides / intervals)
            if rule:
                state.samples += self._sample(model, scheduled, resident)
            state.round, state.interval = scheduled.number + 1, 0

        self.replica.finish(step.relations)
        loss, queries = self.world.all_reduce(torch.tensor([state.loss, state.queries], dtype=torch.float64)).tolist()
        if share := self.config.penalty.smoothness:
            smooth(self.shards, self.dataset.entity_types, len(self.dataset.types), share)
        self.require_finite(loss, epoch)
        if rule:
            self.replica.revise(
                rule, state.samples, self._statistics.triples, self._random(Purpose.BIRTHS, stage, epoch)
            )
        return loss, int(queries)

    @one_thread()
    def train_paths(self, model: Model, losses: PathLosses, epoch: int) -> None:
        """See `Training`."""
        rule, rng = step_config(model, self._parameters, epoch).relations["vector"], self._random(Purpose.PATHS, epoch)
        names = self._parameters.relations.with_state("vector")
        self.replica.update(names, lambda tables: self._paths.train(losses, rule, rng, tables))

    @cached_property
    def _paths(self) -> PathTrainer:
        return PathTrainer(self.dataset)

    def require_finite(self, loss: float, epoch: int) -> None:
        """The loss does not show what the last step did, so the parameters are checked too."""
        total = loss + self.shards.total() + sum(table.sum().item() for table in self.replica.tables.values())
        if not self.world.all_reduce(torch.tensor(total, dtype=torch.float64)).isfinite():
            raise Diverged(
                f"Training diverged in epoch {epoch}: the loss or the parameters are NaN or infinite. "
                f"Start again, in a new folder, with an optimizer.learning_rate "
                f"below {self.config.optimizer.learning_rate:g}."
            )

    def _train_interval(
        self,
        model: Model,
        step: StepConfig,
        interval: RoundData,
        irreflexive: torch.Tensor,
        generator: DeviceGenerator,
        state: EpochState,
    ) -> None:
        formula, entities, relations = model.training_formula, self.shards.buffer, self.replica.tables
        with self.world.phase("training"):
            for part in by_components(interval, model, relations):
                chunks = self._sampler.chunks(part, formula, irreflexive, generator)
                route(chunks, model, entities, relations)
                state.loss += self._kernels[model].train(step, entities, relations, chunks, self.config.chunks_per_step)
                state.queries += self.replica.note_uses(chunks)

    def _generator(self, *place: int) -> DeviceGenerator:
        return DeviceGenerator(self._random(Purpose.NEGATIVES, *place), self.backend.device)

    def _sample(self, model: Model, scheduled: ScheduledRound, resident: RoundData) -> list[Sample]:
        generator = DeviceGenerator(self._random(Purpose.SAMPLES, *scheduled[:3], self.world.rank), self.backend.device)
        return draw_sample(model, self._statistics, self.shards, self.replica.tables, resident.triples, generator)


class StageTraining(NamedTuple):
    """The `Training` that a stage's hooks are given."""

    trainer: Trainer
    model: Model
    stage: int

    def update_entities(self, change: Callable[[Tables], None]) -> None:
        """See `Training`."""
        self.trainer.shards.update(lambda _, tables: change(tables))

    def revise(self, rule: Rule) -> None:
        """See `Training`."""
        self.trainer.revise(self.model, self.stage, rule)

    def train_paths(self, losses: PathLosses, epoch: int) -> None:
        """See `Training`."""
        self.trainer.train_paths(self.model, losses, epoch)
