"""`kgdist plan`: what a run will need, before anything starts."""

from collections.abc import Mapping
from itertools import chain
from math import ceil
from typing import Any

import numpy as np
import torch

from kgdist.data.dataset import Dataset
from kgdist.isolation import torch_defaults
from kgdist.models.base import Model
from kgdist.models.registry import ModelChoice
from kgdist.sharding.schedule import largest_group, plan_epoch
from kgdist.storage import Location
from kgdist.training.memory import MB, RAY, USABLE, MemoryBudget, MemoryEstimate, Placement, place
from kgdist.training.settings import gather_settings, require_types, resolve_model

KEPT_CHECKPOINTS = 4  # the best, the two latest and the one being written


@torch_defaults()
def plan(
    config: Location | None = None,
    *,
    data: Location,
    model: ModelChoice | None = None,
    dim: int | None = None,
    workers: int | None = None,
    hosts: int = 1,
    gpu_mb: float | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The schedule that `train` would pick, with its memory, disk and traffic in MB. It refuses as `train` would.

    The workers are spread over `hosts` machines like this one. `gpu_mb` plans for GPUs of that size.
    """
    named = {"model.name": model, "model.dim": dim, "workers": workers}
    dataset = Dataset(data)
    built = resolve_model(gather_settings(config, settings, named))
    require_types(built.whole_config, dataset)
    resolved = built.whole_config
    count, local = resolved.workers, ceil(resolved.workers / max(hosts, 1))
    has_gpus = resolved.device != "cpu" and torch.cuda.device_count() >= local
    budget = MemoryBudget.here(resolved, torch.device("cuda" if has_gpus else "cpu"), local)
    budget = budget._replace(device=USABLE * gpu_mb * MB) if gpu_mb else budget
    return estimate(built, dataset, count, budget)


def estimate(model: Model, dataset: Dataset, workers: int, budget: MemoryBudget) -> dict[str, Any]:
    """What `plan` returns, for workers with that much memory each."""
    placement, usage = (
        place(model, dataset, workers, budget),
        MemoryEstimate(model, dataset, workers, budget.device > 0),
    )
    host, device, partitions = usage.host(placement), usage.device(placement), dataset.partitions
    rounds, merges, traffic = _traffic(usage, placement)
    return {
        "workers": workers,
        "rounds": rounds,
        "merges": merges,
        "partitions": partitions.count,
        "resident_partitions": largest_group(partitions.count, placement.order),
        "waiting_on": placement.offload if placement.order > 1 else None,
        "worker_memory_mb": sum(host.values()) / MB,
        "worker_memory_parts_mb": _in_mb(host),
        "worker_limit_mb": budget.host / MB,
        "device_memory_mb": sum(device.values()) / MB,
        "device_memory_parts_mb": _in_mb(device),
        "ray_memory_mb": (RAY + 2 * usage.relations) * (workers > 1) / MB,
        "disk_mb": _in_mb(
            {
                "checkpoint": usage.table + usage.relations,
                "run": KEPT_CHECKPOINTS * (usage.table + usage.relations),
                "spill_per_worker": usage.table / workers * (placement.offload == "disk" and placement.order > 1),
            }
        ),
        "traffic_per_epoch_mb": _in_mb(traffic),
    }


def _traffic(usage: MemoryEstimate, placement: Placement) -> tuple[int, int, dict[str, float]]:
    """An epoch's rounds and merges, and its bytes over all workers, counted on the schedule of a second epoch."""
    dataset, config, workers, rng = usage.dataset, usage.config, usage.workers, np.random.default_rng(0)
    first, second = (plan_epoch(dataset.partitions.count, workers, placement.order, rng) for _ in range(2))
    owner, resident = dict[int, int](), dict[int, int]()
    sent = fetched = read = merges = 0
    for number, round_ in enumerate(chain(first, second)):
        wanted = {partition: worker for worker, group in enumerate(round_) for partition in group.partitions}
        if number >= len(first):
            sent += sum(owner[p] != worker for p, worker in wanted.items())
            fetched += sum(resident.get(p) != worker for p, worker in wanted.items())
            read += sum(int(group.sizes(dataset.bucket_sizes).sum()) for group in round_)
            longest = max(group.count(dataset.bucket_sizes) for group in round_)
            merges += ceil(longest / (config.batch_size * config.merge_steps))
        owner, resident = owner | wanted, wanted
    return (
        len(second),
        merges,
        {
            "between_workers": sent * usage.partition,
            "from_offload": fetched * usage.partition,
            "triples": 0 if placement.keeps_triples else read * usage.triple,
            "relations_at_most": 2 * merges * workers * usage.relations * (workers > 1),
        },
    )


def _in_mb(sizes: Mapping[str, float]) -> dict[str, float]:
    return {name: size / MB for name, size in sizes.items()}
