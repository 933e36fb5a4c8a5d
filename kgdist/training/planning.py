"""`kgdist plan`: what a run will need, before anything starts."""

from collections.abc import Mapping
from itertools import chain
from math import ceil
from typing import Any

import numpy as np
import torch

from kgdist.data.dataset import Dataset
from kgdist.distributed.schedule import largest_group, plan_epoch
from kgdist.isolation import torch_defaults
from kgdist.models import build_model
from kgdist.models.base import Model
from kgdist.storage import Location
from kgdist.training.api import gather_settings, resolve_config
from kgdist.training.capacity import MB, RAY, USABLE, Needs, Placement, Room, place

KEPT_CHECKPOINTS = 4  # the best, the two latest and the one being written


@torch_defaults()
def plan(
    config: Location | None = None,
    *,
    data: Location,
    model: str | None = None,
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
    resolved = resolve_config(gather_settings(config, settings, named), dataset)
    built, count, local = build_model(resolved), resolved.workers, ceil(resolved.workers / max(hosts, 1))
    has_gpus = resolved.device != "cpu" and torch.cuda.device_count() >= local
    room = Room.here(resolved, torch.device("cuda" if has_gpus else "cpu"), local)
    room = room._replace(device=USABLE * gpu_mb * MB) if gpu_mb else room
    return estimate(built, dataset, count, room)


def estimate(model: Model, dataset: Dataset, workers: int, room: Room) -> dict[str, Any]:
    placement, needs = place(model, dataset, workers, room), Needs(model, dataset, workers, room.device > 0)
    host, device, partitions = needs.host(placement), needs.device(placement), dataset.partitions
    rounds, merges, traffic = _traffic(needs, placement)
    return {
        "workers": workers,
        "rounds": rounds,
        "merges": merges,
        "partitions": partitions.count,
        "resident_partitions": largest_group(partitions.count, placement.order),
        "waiting_on": placement.shelf if placement.order > 1 else None,
        "worker_memory_mb": sum(host.values()) / MB,
        "worker_memory_parts_mb": _in_mb(host),
        "worker_limit_mb": room.host / MB,
        "device_memory_mb": sum(device.values()) / MB,
        "device_memory_parts_mb": _in_mb(device),
        "ray_memory_mb": (RAY + 2 * needs.relations) * (workers > 1) / MB,
        "disk_mb": _in_mb(
            {
                "checkpoint": needs.table + needs.relations,
                "run": KEPT_CHECKPOINTS * (needs.table + needs.relations),
                "spill_per_worker": needs.table / workers * (placement.shelf == "disk" and placement.order > 1),
            }
        ),
        "traffic_per_epoch_mb": _in_mb(traffic),
    }


def _traffic(needs: Needs, placement: Placement) -> tuple[int, int, dict[str, float]]:
    """An epoch's rounds and merges, and its bytes over all workers, counted on the schedule of a second epoch."""
    dataset, config, workers, rng = needs.dataset, needs.config, needs.workers, np.random.default_rng(0)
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
            "between_workers": sent * needs.partition,
            "from_shelves": fetched * needs.partition,
            "triples": 0 if placement.keeps_triples else read * needs.triple,
            "relations_at_most": 2 * merges * workers * needs.relations * (workers > 1),
        },
    )


def _in_mb(sizes: Mapping[str, float]) -> dict[str, float]:
    return {name: size / MB for name, size in sizes.items()}
