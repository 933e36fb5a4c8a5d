"""`kgdist plan`: what a run will need, and how long its epochs take, before anything starts."""

from collections.abc import Mapping
from contextlib import suppress
from math import ceil, inf
from typing import Any

import torch

from kgdist.data.dataset import Dataset
from kgdist.errors import KgdistError
from kgdist.isolation import torch_defaults
from kgdist.models.base import Model
from kgdist.models.registry import ModelChoice
from kgdist.sharding.partition_schedule import largest_group
from kgdist.storage import Location
from kgdist.training.defaults import adapt
from kgdist.training.memory import MB, RAY, USABLE, MemoryBudget, MemoryEstimate, place
from kgdist.training.row_loader import BY_ROWS
from kgdist.training.settings import gather_settings, require_types, resolve_model
from kgdist.training.timing import Degrees, Speeds, count_traffic, epoch_seconds

KEPT_CHECKPOINTS = 4  # the best, the two latest and the one being written
WORKER_COUNTS = (1, 2, 4, 8, 16, 32, 64)
SHOWN = ("model.name", "model.dim", "epochs", "batch_size", "negatives.count")  # which may have been fitted
HOST_WORKERS = 8  # unless the plan has several hosts, and so says otherwise
# What is assumed of one worker. The CPU's figures are those of one core with the default model.
CPU_QUERIES, CPU_LOCAL_BYTES = 1.5e5, 1e9
GPU_QUERIES, GPU_LOCAL_BYTES = 1e7, 1e11  # not measured: the kernels' design goal, and NVLink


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
    rate: float | None = None,
    network_gbit: float = 10,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The schedule that `train` would pick, with its memory, disk and traffic in MB. It refuses as `train` would.

    The workers are spread over `hosts` machines like this one. `gpu_mb` plans for GPUs of that size. The times assume
    that one worker trains `rate` queries a second, and that each host has a link of `network_gbit` Gbit/s.
    """
    for name, value in {"hosts": hosts, "gpu_mb": gpu_mb, "rate": rate, "network_gbit": network_gbit}.items():
        if value is not None and not 0 < value < inf:
            raise KgdistError(f"{name} must be a positive number, and is {value}.")
    named = {"model.name": model, "model.dim": dim, "workers": workers}
    dataset = Dataset(data)
    built = resolve_model(gather_settings(config, settings, named))
    require_types(built.whole_config, dataset)
    resolved = built.whole_config
    count, local = resolved.workers, ceil(resolved.workers / hosts)
    has_gpus = resolved.device != "cpu" and torch.cuda.device_count() >= local
    budget = MemoryBudget.here(resolved, torch.device("cuda" if has_gpus else "cpu"), local)
    budget = budget._replace(device=USABLE * gpu_mb * MB) if gpu_mb else budget
    built = adapt(built, dataset, gpus=count * (budget.device > 0))
    queries, within = (GPU_QUERIES, GPU_LOCAL_BYTES) if budget.device else (CPU_QUERIES, CPU_LOCAL_BYTES)
    speeds = Speeds(rate or queries, network_gbit * 1e9 / 8, within)
    per_host = local if hosts > 1 else max(count, HOST_WORKERS)
    return estimate(built, dataset, Degrees.of(dataset), count, budget, per_host, speeds)


def estimate(
    model: Model, dataset: Dataset, degrees: Degrees, workers: int, budget: MemoryBudget, per_host: int, speeds: Speeds
) -> dict[str, Any]:
    """What `plan` returns, for workers with that much memory each, of which a host takes up to `per_host`."""
    seconds, traffics = {}, {}
    placement = place(model, dataset, workers, budget)
    for count in sorted({workers, *WORKER_COUNTS}):
        with suppress(KgdistError):  # so few workers cannot hold the tables
            usage, local = MemoryEstimate(model, dataset, count, budget.device > 0), min(count, per_host)
            own = placement if count == workers else place(model, dataset, count, budget)
            traffics[count] = count_traffic(usage, own, degrees, local)
            seconds[str(count)] = epoch_seconds(usage, traffics[count], degrees, local, speeds)
    usage, traffic = MemoryEstimate(model, dataset, workers, budget.device > 0), traffics[workers]
    host, device, partitions = usage.host(placement), usage.device(placement), dataset.partitions.count
    return {
        "workers": workers,
        "settings": {key: value for key, value in model.whole_config.settings().items() if key in SHOWN},
        "rounds": traffic.rounds,
        "merges": traffic.merges,
        "moves": "rows" if placement.order == BY_ROWS else "partitions",
        "partitions": partitions,
        "resident_partitions": largest_group(partitions, placement.order or workers),
        "waiting_on": placement.offload if placement.order > 1 else None,
        "worker_memory_mb": sum(host.values()) / MB,
        "worker_memory_parts_mb": _in_mb(host),
        "worker_limit_mb": budget.host / MB,
        "device_memory_mb": sum(device.values()) / MB,
        "device_memory_parts_mb": _in_mb(device),
        "ray_memory_mb": (RAY + 2 * usage.relations) * (workers > 1) / MB,
        "disk_mb": _in_mb(
            {
                "checkpoint": usage.checkpoint,
                "run": KEPT_CHECKPOINTS * usage.checkpoint,
                "spill_per_worker": usage.table / workers * (placement.offload == "disk" and placement.order > 1),
            }
        ),
        "traffic_per_epoch_mb": _in_mb(
            {
                "between_workers": traffic.entities + traffic.planning,
                "from_offload": traffic.from_offload,
                "triples": traffic.triples,
                "relations": traffic.relations,
            }
        ),
        "epoch_seconds": seconds,
        "assumed": {"rate": speeds.queries, "network_gbit": speeds.network * 8 / 1e9, "workers_per_host": per_host},
    }


def _in_mb(sizes: Mapping[str, float]) -> dict[str, float]:
    return {name: size / MB for name, size in sizes.items()}
