"""One worker's whole job: it takes the run, finds where to go on from, and builds the trainer."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np
import torch

from kgdist.config import Config
from kgdist.data.buckets import BucketReader
from kgdist.data.dataset import Dataset
from kgdist.distributed.courier import Courier
from kgdist.distributed.replica import open_replica
from kgdist.distributed.schedule import largest_group
from kgdist.distributed.shards import EntityShards
from kgdist.distributed.shelf import open_shelf
from kgdist.distributed.team import Team
from kgdist.evaluation.trained import Graph
from kgdist.kernels.engine import Engine
from kgdist.models import build_model
from kgdist.models.base import Model
from kgdist.runs.checkpoint import Checkpoint
from kgdist.runs.history import History, epochs_done, has_stopped_early
from kgdist.runs.recovery import last_whole_checkpoint
from kgdist.runs.run import Run
from kgdist.runs.saver import open_saver
from kgdist.storage import Folder, lease
from kgdist.training.capacity import Placement, Room, place
from kgdist.training.feeder import Feeder
from kgdist.training.loop import Loop
from kgdist.training.origin import Fresh
from kgdist.training.progress import Progress, show_progress
from kgdist.training.trainer import Diverged, Trainer
from kgdist.training.warm import WarmStart


def run_training(config: Config, dataset: Dataset, out: Folder, verbose: bool, team: Team) -> dict[str, Any]:
    """Train until the last epoch or an early stop, from the latest whole checkpoint if there is one."""
    model, device = build_model(config), team.device(config.device)
    room = team.decide(Room.here(config, device, team.local_size), Room.smallest)
    placement = place(model, dataset, team.size, room)
    with ExitStack() as stack:
        progress = stack.enter_context(show_progress(verbose and team.is_leader))
        warm: list[WarmStart] = []  # the leader's, which refuses before anything is written
        if not team.lead(lambda: Run.require_fit(out, dataset, config)) and config.warm.run:
            team.lead(lambda: warm.append(WarmStart(Fresh(model, dataset), progress.say)))
        held = team.lead(lambda: stack.enter_context(lease.hold(out)))
        run = team.lead(lambda: Run.start(out, dataset, config))
        start = last_whole_checkpoint(run, team, progress.say)
        if start is None and config.warm.run:
            start = team.lead(lambda: warm.pop().write(run, held))
        history = list(start.history) if start else []
        if history:
            progress.say(f"{run.folder} has reached epoch {history[-1]['epoch']} of {history[-1]['stage']}.")

        stages = model.warm_stages(config.epochs) if config.warm.run else model.stages(config.epochs)
        left = [range(epochs_done(history, stage.model.name) + 1, stage.epochs + 1) for stage in stages]
        if any(left) and not has_stopped_early(history, config.validation):
            progress.expect(sum(map(len, left)) * dataset.triples["train"] * config.negatives.sides)
            epochs = ((index, epoch) for index, own in enumerate(left) for epoch in own)
            try:
                with (
                    _open_trainer(model, dataset, placement, device, start, team) as trainer,
                    open_saver(run, held, team, start.serial if start else 0) as saver,
                ):
                    Loop(trainer, saver, stages, history, progress).run(epochs, start)
            except Diverged:
                team.lead(lambda: run.mark_diverged(True))
                raise
        team.lead(lambda: run.mark_diverged(False))
        _explain_early_stop(config, history, progress)
        return team.lead(lambda: _result(run, dataset))


def _result(run: Run, dataset: Dataset) -> dict[str, Any]:
    summary, graph = run.summary(), Graph(run, dataset.folder.url)
    summary |= {"trained_on": {}, "warnings": []}
    for split in (split for split in ("valid", "test") if dataset.triples[split]):
        summary["trained_on"][split] = count = graph.count_trained_on(graph.sample(split, None), split)
        summary["warnings"] += graph.leak_warnings(count, dataset.triples[split], split)
    if "valid" in summary["best"] and "valid" not in summary["history"][-1]:
        summary["warnings"].append("The last epochs were not validated, so the run keeps its best validated epoch.")
    return summary


def _explain_early_stop(config: Config, history: History, progress: Progress) -> None:
    if has_stopped_early(history, config.validation):
        progress.say(
            f"Stopped early: {config.validation.patience} validations in a row brought no gain. "
            "To go on, add --set validation.patience=0."
        )


@contextmanager
def _open_trainer(
    model: Model, dataset: Dataset, placement: Placement, device: torch.device, start: Checkpoint | None, team: Team
) -> Iterator[Trainer]:
    config, partitions, origin = model.whole_config, dataset.partitions, start or Fresh(model, dataset)
    empty, slots = model.new_entities(0, np.random.default_rng(0)), largest_group(partitions.count, placement.order)
    engine = Engine(device, config.threads or team.threads(), config.kernels, config.precision)
    with (
        open_shelf(placement.shelf, device, config.memory.spill_dir) as shelf,
        open_replica(team, origin.relations(), device) as replica,
        closing(Courier(device)) as courier,
    ):
        shards = EntityShards(team, partitions, origin.entities, empty, device, slots, shelf)
        feeder = Feeder(config, BucketReader(dataset, placement.keeps_triples), placement.order, shards, courier)
        yield Trainer(model, feeder, replica, engine)
