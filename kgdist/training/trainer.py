"""One worker's epoch: rounds of resident partitions, each cut into spans between merges of the relations."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from math import ceil

import numpy as np
import torch

from kgdist.distributed.replica import Replica
from kgdist.errors import KgdistError
from kgdist.kernels.engine import Engine
from kgdist.kernels.free import one_thread
from kgdist.kernels.spec import Formula, Recipe, Tables
from kgdist.meanings.components import Sample
from kgdist.models.base import Model, Preparation
from kgdist.randomness import Purpose, stream
from kgdist.training.dice import Dice
from kgdist.training.feeder import Feeder, Turn
from kgdist.training.loading import Resident
from kgdist.training.mixture import Mixture, route
from kgdist.training.sampling import Sampler


class Diverged(KgdistError):
    """All workers raise it together."""


@dataclass
class Tally:
    """How far one worker has come in an epoch."""

    round: int = 0
    span: int = 0  # the next one
    loss: float = 0.0
    queries: int = 0
    seconds: float = 0.0  # before it was resumed
    samples: list[Sample] = field(default_factory=list)

    def tables(self) -> Tables:
        totals = torch.tensor([self.loss, self.queries, self.seconds], dtype=torch.float64)
        columns = zip(Sample._fields, zip(*self.samples, strict=True), strict=False)
        return {"totals": totals} | {
            name: torch.from_numpy(np.concatenate(parts)).contiguous() for name, parts in columns
        }

    @classmethod
    def from_tables(cls, round_: int, span: int, tables: Tables) -> "Tally":
        loss, queries, seconds = tables.pop("totals").tolist()
        samples = [Sample(**{name: table.numpy() for name, table in tables.items()})] if tables else []
        return cls(round_, span, loss, int(queries), seconds, samples)


class Trainer:
    """All workers call its methods together."""

    def __init__(self, model: Model, feeder: Feeder, replica: Replica, engine: Engine) -> None:
        self.config, self.dataset, self.engine = model.whole_config, feeder.dataset, engine
        self.feeder, self.shards, self.replica, self.team = feeder, feeder.shards, replica, replica.team
        self._mixture, self._sampler = Mixture(model, self.dataset), Sampler(self.config, self.dataset.fan_outs())
        self._kernels = cache(lambda model: engine.select(model.training_formula))
        self._random = partial(stream, self.config.seed)

    @one_thread()
    def prepare(self, preparation: Preparation, stage: int) -> None:
        """Do what a stage starts with, in one pass over the graph."""
        samples, arena = [], self.shards.arena
        for turn, resident in self.feeder.rounds(stage, 0, is_last=True):
            if preparation == "anchors":
                arena["anchor"].copy_(arena["anchor"].where(arena["anchor"].any(-1, keepdim=True), arena["vector"]))
            else:
                samples += self._sample(turn, resident)
        if preparation == "clusters":
            self.replica.revise(self._mixture.clustering(), samples, self._random(Purpose.BIRTHS, stage, 0))

    @one_thread()
    def train_epoch(
        self, model: Model, stage: int, epoch: int, is_last: bool, tally: Tally, after_span: Callable[[float], None]
    ) -> tuple[float, int]:
        """Go on from the tally, and return the workers' summed loss and their number of queries.

        `after_span` gets the span's queries, at moments when the tally and the tables can be saved.
        """
        rule, irreflexive = self._mixture.rule_after(epoch), self._mixture.irreflexive(self.replica.tables)
        recipe = model.recipe(epoch)
        for turn, resident in self.feeder.rounds(stage, epoch, tally.round, is_last):
            sizes = [group.count(self.dataset.bucket_sizes) for group in turn.round]
            spans = ceil(max(sizes) / (self.config.batch_size * self.config.merge_steps))
            for span in resident.spans(spans)[tally.span :] if spans else []:
                if len(span.triples):
                    rng = self._random(Purpose.NEGATIVES, *turn[:3], self.team.rank, tally.span)
                    self._train_span(model, recipe, span, irreflexive, Dice(rng, self.engine.device), tally)
                self.replica.merge(model.training_formula)
                tally.span += 1
                after_span(sum(sizes) * self.config.negatives.sides / spans)
            if rule:
                tally.samples += self._sample(turn, resident)
            tally.round, tally.span = turn.number + 1, 0

        loss, queries = self.team.sum(torch.tensor([tally.loss, tally.queries], dtype=torch.float64)).tolist()
        self.require_finite(loss, epoch)
        if rule:
            self.replica.revise(rule, tally.samples, self._random(Purpose.BIRTHS, stage, epoch))
        return loss, int(queries)

    def require_finite(self, loss: float, epoch: int) -> None:
        """The loss does not show what the last step did, so the parameters are checked too."""
        parts = chain([self.replica.tables], (tables for _, tables in self.shards.held()))
        total = loss + sum(table.sum().item() for tables in parts for table in tables.values())
        if not self.team.sum(torch.tensor(total, dtype=torch.float64)).isfinite():
            raise Diverged(
                f"Training diverged in epoch {epoch}: the loss or the parameters are NaN or infinite. "
                f"Start again, in a new folder, with an optimizer.learning_rate "
                f"below {self.config.optimizer.learning_rate:g}."
            )

    def _train_span(
        self, model: Model, recipe: Recipe, span: Resident, irreflexive: torch.Tensor, dice: Dice, tally: Tally
    ) -> None:
        formula, entities, relations = model.training_formula, self.shards.arena, self.replica.tables
        with self.team.phase("training"):
            chunks = self._sampler.chunks(span, formula, irreflexive, dice)
            if isinstance(formula, Formula):
                route(chunks, model, entities, relations)
            kernels, steps = self._kernels(model), self.config.chunks_per_step
            tally.loss += kernels.train(recipe, entities, relations, chunks, steps)
            tally.queries += self.replica.note_uses(chunks)

    def _sample(self, turn: Turn, resident: Resident) -> list[Sample]:
        dice = Dice(self._random(Purpose.SAMPLES, *turn[:3], self.team.rank), self.engine.device)
        return self._mixture.sample(self.shards, self.replica.tables, resident.triples, dice)
