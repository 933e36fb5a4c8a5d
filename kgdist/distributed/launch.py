"""Runs a function on every worker of a job, however the job was started."""

import logging
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist

from kgdist.config import Config
from kgdist.distributed.process_group import ProcessGroup
from kgdist.distributed.rendezvous import form_group
from kgdist.errors import Fault, KgdistError

T = TypeVar("T")

logger = logging.getLogger(__name__)


def is_ray_job() -> bool:
    """Whether `ray job submit` started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def launch[T](work: Callable[[ProcessGroup], T], config: Config) -> T:
    """The leader's result of `work`, which must be picklable. After a `Fault` it may be called again."""
    if dist.is_torchelastic_launched():
        return _under_torchrun(work, config)
    if is_ray_job():
        from kgdist.distributed.ray_job import launch_on_ray

        return launch_on_ray(work, config)
    if config.workers == 1:
        return work(ProcessGroup(timeout=config.timeout))
    from kgdist.distributed.local import launch_local

    for restart in range(1, config.restarts + 1):
        try:
            return launch_local(work, config.workers, config.timeout)
        except Fault as fault:
            logger.warning("%s Restarting the workers (%d of %d).", fault, restart, config.restarts)
    return launch_local(work, config.workers, config.timeout)


def _under_torchrun(work: Callable[[ProcessGroup], Any], config: Config) -> Any:
    """Restarts are torchrun's business."""
    ranks = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"))
    world = ProcessGroup(*ranks, timeout=config.timeout)  # type: ignore[misc]
    if config.workers not in (1, world.size):
        raise KgdistError(f"--workers is {config.workers}, but torchrun started {world.size}. Leave --workers out.")
    if dist.is_initialized():
        return work(world)
    try:
        first_host = os.environ["MASTER_ADDR"] if world.size > world.local_size else "127.0.0.1"
        store, _, _ = next(dist.rendezvous("env://", timeout=timedelta(seconds=world.timeout)))
        form_group(store, world.rank, world.size, world.timeout, first_host)
    except (RuntimeError, OSError) as error:
        raise Fault(f"Worker {world.rank} could not join the others at the start: {error}") from error
    result = work(world)
    dist.destroy_process_group()  # not after an error, when a background thread may be waiting for the others
    return result
