"""Stages, epochs, validation and checkpoints."""

import time
from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import partial
from statistics import fmean

from kgdist.kernels.spec import Tables
from kgdist.models.base import Stage
from kgdist.runs import checkpoint
from kgdist.runs.checkpoint import Checkpoint, EpochPosition
from kgdist.runs.history import Callback, Epoch, History, chosen_epoch, epoch_name, has_stopped_early
from kgdist.runs.saver import Saver
from kgdist.training.progress import Progress
from kgdist.training.trainer import Diverged, EpochState, StageTraining, Trainer
from kgdist.training.validation import Validator

TIMED_PHASES = ("training", "loading", "exchange", "actor", "waiting")


class Loop:
    """Trains epoch after epoch, and validates and saves as the settings say. All workers call `run` together."""

    def __init__(
        self, trainer: Trainer, saver: Saver, stages: list[Stage], history: History, progress: Progress, copies: bool
    ) -> None:
        """If it `copies`, a checkpoint holds training up only while the tables are copied in memory."""
        self._trainer, self._saver, self._progress = trainer, saver, progress
        self._stages, self._history = stages, history
        self._config, self._world, self._validator = trainer.config, trainer.world, Validator(trainer)
        self._validates = bool(self._config.validation.every and trainer.dataset.triples["valid"])
        self._chosen: str | None = None
        self._copies, self._unpolled = copies, 0.0

    def run(self, epochs: Iterable[tuple[int, int]], start: Checkpoint | None, callback: Callback | None) -> None:
        """Train these epochs, each given with its stage's index, unless the run stops early."""
        self._chosen, state = start.chosen if start else None, self._resumed_state(start)
        try:
            for index, epoch in epochs:
                with self._world.phase(f"{self._stages[index].model.name} epoch {epoch}"):
                    if self._step(index, epoch, state, callback):
                        break
                state = None
        except Diverged:
            self._saver.finish()
            raise

    def _resumed_state(self, start: Checkpoint | None) -> EpochState | None:
        """On another schedule, an epoch that was under way goes through all its rounds again."""
        if start is None or (position := start.position) is None:
            return None
        if (position.workers, position.order) != (self._world.size, self._trainer.loader.order):
            return EpochState()
        return EpochState.from_tables(
            position.round, position.interval, start.tables(checkpoint.worker_file(self._world.rank))
        )

    def _step(self, index: int, epoch: int, state: EpochState | None, callback: Callback | None) -> bool:
        """Train one epoch of a stage, and validate and save it if that is due. Returns whether to stop."""
        stage, history = self._stages[index], self._history
        self._progress.begin(stage.model.name, epoch, stage.epochs)
        history.append(record := self._train(index, epoch, state))
        is_last = epoch == stage.epochs
        if self._validates and stage is self._stages[-1]:
            is_regular = epoch % self._config.validation.every == 0
            if is_regular or is_last:
                with self._world.phase("validation"):
                    record["valid"] = self._validator.measure(stage.model)
                record |= {} if is_regular else {"extra_validation": True}

        chosen = chosen_epoch(history, self._config.validation.metric, self._chosen)
        is_best = "valid" in record and chosen is record
        stops = bool(callback and self._world.run_on_leader(lambda: bool(callback(deepcopy(record)))))
        stops |= has_stopped_early(history, self._config.validation)
        every, is_final = self._config.checkpoint.every, is_last or stops
        if is_final or is_best or (epoch % every == 0 if every else self._saver.is_affordable()):
            self._chosen = epoch_name(chosen)
            self._save(epoch_name(record))
        self._saver.record(history)
        self._progress.end(record)
        return stops

    def _train(self, index: int, epoch: int, resumed: EpochState | None) -> Epoch:
        stage, state, world = self._stages[index], resumed or EpochState(), self._world
        world.seconds.clear()
        began = time.perf_counter() - state.seconds
        record: Epoch = {"stage": stage.model.name, "epoch": epoch}
        training = StageTraining(self._trainer, stage.model, index)
        if resumed is None:
            stage.before_epoch(epoch, training)
        after_interval = partial(self._after_interval, record, state, began)
        loss, queries = self._trainer.train_epoch(
            stage.model, index, epoch, epoch == stage.epochs, state, after_interval
        )
        stage.after_epoch(epoch, training)
        record |= {"loss": loss / queries, "seconds": time.perf_counter() - began, "queries": queries}
        record |= stage.model.metrics(self._trainer.replica.tables)

        def complete(reports: list[tuple[int, dict[str, float]]]) -> Epoch:
            split = {phase: round(fmean(seconds.get(phase, 0) for _, seconds in reports), 4) for phase in TIMED_PHASES}
            most = max(entities for entities, _ in reports)
            return record | {"seconds_in": split, "workers": world.size, "most_entities_in_a_worker": most}

        return world.reduce_on_leader((self._trainer.shards.peak_entities, dict(world.seconds)), complete)

    def _after_interval(self, record: Epoch, state: EpochState, began: float, queries: float) -> None:
        self._progress.advance(queries)
        self._unpolled += queries / self._world.size
        if self._unpolled < self._config.batch_size * self._config.merge_steps / 2:  # short rounds share a poll
            return
        self._unpolled = 0
        if self._saver.poll():
            self._trainer.require_finite(state.loss, record["epoch"])
            state.seconds = time.perf_counter() - began
            state.merge = merger.state() if (merger := self._trainer.replica.merger) else {}
            self._save(f"{epoch_name(record)}-part-{self._saver.serial + 1}", state)

    def _save(self, name: str, state: EpochState | None = None) -> None:
        """Start a checkpoint, which is from within an epoch if it has a state."""
        self._saver.finish()  # first, so that there is never more than one copy
        world, trainer = self._world, self._trainer
        with world.phase("saving"):
            entities, relations = trainer.shards.for_checkpoint(self._copies), trainer.replica.for_checkpoint()
            progress = {checkpoint.worker_file(world.rank): state.tables()} if state else {}

        def files() -> Iterator[tuple[str, Tables]]:
            yield from ((checkpoint.entity_file(partition), tables) for partition, tables in entities)
            yield from progress.items()
            if world.is_leader:
                yield checkpoint.RELATIONS, relations()

        position = EpochPosition(world.size, trainer.loader.order, state.round, state.interval) if state else None
        self._saver.save(name, files(), self._history, self._chosen, position, in_background=self._copies)
