"""Runs a function on every worker of a team, however the job was started."""

import os
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist

from kgdist.config import Config
from kgdist.distributed.local import launch_local
from kgdist.distributed.meeting import form_group
from kgdist.distributed.team import Team
from kgdist.errors import Fault, KgdistError

T = TypeVar("T")


def launch[T](work: Callable[[Team], T], config: Config) -> T:
    """The leader's result of `work`, which must be picklable. After a `Fault` it may be called again."""
    if dist.is_torchelastic_launched():
        return _under_torchrun(work, config)
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:  # set by `ray job submit`
        from kgdist.distributed.ray_job import launch_on_ray

        return launch_on_ray(work, config)
    if config.workers == 1:
        return work(Team(patience=config.timeout))
    for restart in range(1, config.restarts + 1):
        try:
            return launch_local(work, config.workers, config.timeout)
        except Fault as fault:
            print(f"{fault} Restarting the workers ({restart} of {config.restarts}).", file=sys.stderr)
    return launch_local(work, config.workers, config.timeout)


def _under_torchrun(work: Callable[[Team], Any], config: Config) -> Any:
    """Restarts are torchrun's business."""
    ranks = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"))
    team = Team(*ranks, patience=config.timeout)  # type: ignore[misc]
    if config.workers not in (1, team.size):
        raise KgdistError(f"--workers is {config.workers}, but torchrun started {team.size}. Leave --workers out.")
    if dist.is_initialized():
        return work(team)
    try:
        first_host = os.environ["MASTER_ADDR"] if team.size > team.local_size else "127.0.0.1"
        store, _, _ = next(dist.rendezvous("env://", timeout=timedelta(seconds=team.patience)))
        form_group(store, team.rank, team.size, team.patience, first_host)
    except (RuntimeError, OSError) as error:
        raise Fault(f"Worker {team.rank} could not join the others at the start: {error}") from error
    try:
        return work(team)
    finally:
        dist.destroy_process_group()
