"""One worker's whole job: it takes the run, finds where to go on from, and builds the trainer."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import torch

from kgdist.config import Config
from kgdist.data.buckets import BucketReader
from kgdist.data.dataset import Dataset
from kgdist.distributed.process_group import ProcessGroup
from kgdist.kernels.backend import Backend
from kgdist.models.base import Model
from kgdist.models.parameters import Parameters
from kgdist.models.ptranse import PTransE
from kgdist.runs.checkpoint import Checkpoint
from kgdist.runs.history import Callback, History, epochs_done, has_stopped_early
from kgdist.runs.recovery import last_whole_checkpoint
from kgdist.runs.run import Run
from kgdist.runs.saver import open_saver
from kgdist.runs.tracking import track
from kgdist.scoring.known_graph import KnownGraph
from kgdist.sharding.offload import open_offload_store
from kgdist.sharding.partition_schedule import largest_group
from kgdist.sharding.partition_shards import PartitionShards
from kgdist.sharding.prefetcher import Prefetcher, open_channel
from kgdist.sharding.relation_replica import open_replica
from kgdist.sharding.row_shards import RowShards
from kgdist.storage import Folder, lease
from kgdist.training.defaults import adapt
from kgdist.training.initialisation import random_entities, random_relations
from kgdist.training.loop import Loop
from kgdist.training.memory import MemoryBudget, MemoryEstimate, Placement, place
from kgdist.training.partition_loader import PartitionLoader
from kgdist.training.progress import Progress
from kgdist.training.round_data import RoundLoader
from kgdist.training.row_loader import BY_ROWS, RowLoader
from kgdist.training.trainer import Diverged, Trainer
from kgdist.training.warm_start import WarmStart


def run_training(
    model: Model, dataset: Dataset, out: Folder, world: ProcessGroup, callback: Callback | None = None
) -> dict[str, Any]:
    """Train until the last epoch or an early stop, from the latest whole checkpoint if there is one."""
    device, progress = world.device(model.whole_config.device), Progress(visible=world.is_leader)
    model = adapt(model, dataset, gpus=world.size * (device.type != "cpu"))
    config = model.whole_config
    if config.validation.relations:  # so that a wrong name does not wait for the first validation
        dataset.sample("valid", 1, config.validation.relations)
    budget = world.reduce_on_leader(MemoryBudget.here(config, device, world.local_size), MemoryBudget.smallest)
    placement = place(model, dataset, world.size, budget)
    with ExitStack() as stack:
        warm: list[WarmStart] = []  # the leader's, which refuses before anything is written
        if not world.run_on_leader(lambda: Run.require_fit(out, dataset, config)) and config.warm.run:
            world.run_on_leader(lambda: warm.append(WarmStart(model, dataset, progress.say)))
        held = world.run_on_leader(lambda: stack.enter_context(lease.hold(out)))
        run = world.run_on_leader(lambda: Run.start(out, dataset, model))
        start = last_whole_checkpoint(run, world, progress.say)
        if start is None and config.warm.run:
            start = world.run_on_leader(lambda: warm.pop().write(run, held))
        history = list(start.history) if start else []
        if history:
            progress.say(f"{run.folder} has reached epoch {history[-1]['epoch']} of {history[-1]['stage']}.")

        stages = model.warm_stages(config.epochs) if config.warm.run else model.stages(config.epochs)
        left = [range(epochs_done(history, stage.model.name) + 1, stage.epochs + 1) for stage in stages]
        if any(left) and not has_stopped_early(history, config.validation):
            progress.expect(sum(map(len, left)) * dataset.triples["train"] * config.negatives.sides)
            if config.mlflow:
                callback = _tracked(callback, run, len(history), world, stack)
            epochs = ((index, epoch) for index, own in enumerate(left) for epoch in own)
            try:
                size = MemoryEstimate(model, dataset, world.size, on_gpu=False).checkpoint
                with (
                    _open_trainer(model, dataset, placement, device, start, world) as trainer,
                    open_channel(world, torch.device("cpu")) as votes,
                    open_saver(run, held, world, start.serial if start else 0, size, votes) as saver,
                ):
                    Loop(trainer, saver, stages, history, progress, placement.copies).run(epochs, start, callback)
            except Diverged:
                world.run_on_leader(lambda: run.mark_diverged(True))
                raise
        world.run_on_leader(lambda: run.mark_diverged(False))
        _explain_early_stop(config, history, progress)
        if isinstance(model, PTransE):
            world.run_on_leader(lambda: _store_own_paths(run, dataset))
        return world.run_on_leader(lambda: _result(run, dataset))


def _tracked(callback: Callback | None, run: Run, done: int, world: ProcessGroup, stack: ExitStack) -> Callback:
    """The callback, after the leader has logged the epoch to MLflow."""
    logs: list[Callback] = []
    world.run_on_leader(lambda: logs.append(stack.enter_context(track(run, done))))
    return lambda epoch: logs[0](epoch) or (callback and callback(epoch))


def _store_own_paths(run: Run, dataset: Dataset) -> None:
    from kgdist.rules.api import store_own_paths  # SciPy is slow to import

    store_own_paths(run, KnownGraph(run, dataset.folder.url))


def _result(run: Run, dataset: Dataset) -> dict[str, Any]:
    summary, graph = run.summary(), KnownGraph(run, dataset.folder.url)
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
    model: Model,
    dataset: Dataset,
    placement: Placement,
    device: torch.device,
    start: Checkpoint | None,
    world: ProcessGroup,
) -> Iterator[Trainer]:
    config, parameters, partitions = model.whole_config, Parameters(model), dataset.partitions
    entities = (
        partial(start.entities, parameters.entities) if start else partial(random_entities, parameters, config, dataset)
    )
    relations = start.relations(parameters.relations) if start else random_relations(parameters, config, dataset)
    backend = Backend(device, config.threads or world.threads(), config.kernels, config.precision)
    reader, host = BucketReader(dataset, placement.keeps_triples, backend.threads), torch.device("cpu")
    with ExitStack() as stack:
        # Rows and merges share one channel, since two threads' NCCL calls could block each other.
        exchange = stack.enter_context(open_channel(world, device))
        loader: RoundLoader
        if placement.order == BY_ROWS:
            rows = RowShards(world, partitions, entities, parameters.entities, device, exchange, world.fork(host))
            loader = RowLoader(config, reader, rows, stack.enter_context(open_channel(world, host)))
        else:
            offload = stack.enter_context(open_offload_store(placement.offload, device, config.memory.spill_dir))
            slots = largest_group(partitions.count, placement.order)
            shards = PartitionShards(world, partitions, entities, parameters.entities, device, slots, offload)
            prefetcher = stack.enter_context(closing(Prefetcher(device)))
            loader = PartitionLoader(config, reader, placement.order, shards, prefetcher)
        replica = stack.enter_context(open_replica(world, exchange, parameters.relations, relations, device))
        yield Trainer(model, loader, replica, backend)
