"""A whole run on one worker of a team: stages, epochs, validation and checkpoints."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from kgdist.config import Config
from kgdist.data.dataset import Dataset
from kgdist.distributed.replica import open_replica
from kgdist.distributed.schedule import largest_group
from kgdist.distributed.shards import EntityShards
from kgdist.distributed.shelf import open_shelf
from kgdist.distributed.team import Team
from kgdist.kernels.spec import Tables
from kgdist.models import build_model
from kgdist.models.base import Model, Stage
from kgdist.randomness import Purpose, stream
from kgdist.runs.checkpoint import Checkpoint, write_checkpoint
from kgdist.runs.history import Epoch, History, chosen_epoch, epoch_name, epochs_done, validations_without_gain
from kgdist.runs.run import Run
from kgdist.storage import Location
from kgdist.training.capacity import plane_order
from kgdist.training.progress import Progress, show_progress
from kgdist.training.trainer import Trainer
from kgdist.training.validation import Validator


def run_training(config: Config, dataset: Dataset, out: Location, verbose: bool, team: Team) -> Run:
    """Train until the last epoch or an early stop, from the latest checkpoint if there is one."""
    model = build_model(config)
    order = plane_order(config, model, dataset.partitions, team.size)
    team.device(config.device)  # refuse a missing GPU before anything is written
    run = team.lead(lambda: Run.start(out, dataset, config))
    latest = team.lead(run.latest)
    history = list(latest.history) if latest else []
    stages = model.stages(config.epochs)
    epochs = [
        (index, epoch)
        for index, stage in enumerate(stages)
        for epoch in range(epochs_done(history, stage.model.name) + 1, stage.epochs + 1)
    ]
    queries = len(epochs) * dataset.triples["train"] * config.negatives.sides
    with show_progress(verbose and team.is_leader, queries) as progress:
        if latest:
            progress.say(f"{run.folder} has reached epoch {history[-1]['epoch']} of {history[-1]['stage']}.")
        if epochs and not _is_stale(config, history):
            with _open_trainer(config, dataset, model, order, latest, team) as trainer:
                loop = Loop(run, trainer, stages, history, progress)
                for index, epoch in epochs:
                    loop.step(index, epoch)
                    if _is_stale(config, history):
                        break
        if _is_stale(config, history):
            progress.say(
                f"Stopped early: {config.validation.patience} validations in a row brought no gain. "
                "To go on, add --set validation.patience=0."
            )
    return run


def _is_stale(config: Config, history: History) -> bool:
    rule = config.validation
    return bool(rule.every) and 0 < rule.patience <= validations_without_gain(history, rule.metric)


@contextmanager
def _open_trainer(
    config: Config, dataset: Dataset, model: Model, order: int, start: Checkpoint | None, team: Team
) -> Iterator[Trainer]:
    partitions, device = dataset.partitions, team.device(config.device)

    def new_entities(partition: int) -> Tables:
        return model.new_entities(partitions.size(partition), stream(config.seed, Purpose.ENTITIES, partition))

    rng = stream(config.seed, Purpose.RELATIONS)
    fan = np.tile(dataset.fan_outs().sum(axis=0), 1 + config.model.reciprocal)
    relations = start.relations() if start else model.new_relations(fan, rng)
    source, slots = start.entities if start else new_entities, largest_group(partitions.count, order)
    with (
        open_shelf(config.memory.entities_mb is not None, config.memory.spill_dir) as shelf,
        open_replica(team, relations, device) as replica,
    ):
        shards = EntityShards(team, partitions, source, model.new_entities(0, rng), device, slots, shelf)
        yield Trainer(model, dataset, order, shards, replica)


class Loop:
    def __init__(self, run: Run, trainer: Trainer, stages: list[Stage], history: History, progress: Progress) -> None:
        self.run, self.trainer, self.stages, self.history, self.progress = run, trainer, stages, history, progress
        self.config, self.team = trainer.config, trainer.team
        self._validator = Validator(trainer)
        self.validates = bool(self.config.validation.every and trainer.dataset.triples["valid"])

    def step(self, index: int, epoch: int) -> None:
        """Train one epoch of a stage, and validate and save it if that is due."""
        stage = self.stages[index]
        self.progress.begin(stage.model.name, epoch, stage.epochs)
        self.history.append(record := self._train(index, epoch))
        is_last = epoch == stage.epochs
        if self.validates and stage is self.stages[-1]:
            is_regular = epoch % self.config.validation.every == 0
            if is_regular or is_last:
                record["valid"] = self._validator.measure(stage.model)
                record |= {} if is_regular else {"extra_validation": True}

        chosen = chosen_epoch(self.history, self.config.validation.metric if self.validates else None)
        is_best = "valid" in record and chosen is record
        if is_last or is_best or epoch % self.config.checkpoint.every == 0 or _is_stale(self.config, self.history):
            folder = self.run.checkpoints / epoch_name(record)
            write_checkpoint(folder, self.trainer.shards, self.trainer.replica.tables, self.history, epoch_name(chosen))
            self.team.lead(self.run.tidy)
        else:
            self.team.lead(lambda: self.run.record(self.history))
        self.progress.end(record)

    def _train(self, index: int, epoch: int) -> Epoch:
        began, stage = time.perf_counter(), self.stages[index]
        if epoch == 1:
            self.trainer.begin_stage(stage, index)
        loss, queries = self.trainer.train_epoch(stage.model, index, epoch, self.progress.advance)
        record = {
            "stage": stage.model.name,
            "epoch": epoch,
            "loss": loss / queries,
            "seconds": time.perf_counter() - began,
            "queries": queries,
            "workers": self.team.size,
            "most_entities_in_a_worker": self.team.decide(self.trainer.shards.peak_entities, max),
        }
        if "component_id" in (relations := self.trainer.replica.tables):
            record["components"] = int((relations["weight"] > 0).sum())
        return self.team.lead(lambda: record)
