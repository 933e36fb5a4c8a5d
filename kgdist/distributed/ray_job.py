"""Runs the workers under Ray Train, on the cluster that a job was submitted to."""

import logging
import tempfile
from collections.abc import Callable
from contextlib import suppress
from math import ceil
from typing import Any

import ray

from kgdist.config import Config
from kgdist.distributed.process_group import ProcessGroup, raise_first_cause
from kgdist.distributed.rendezvous import listen_on
from kgdist.errors import Fault, KgdistError
from kgdist.logs import log_to_console


class _Results:
    """Ray Train hands results back through a shared folder, which a cluster need not have."""

    def __init__(self) -> None:
        self._outcomes: dict[int, Any] = {}

    def post(self, rank: int, outcome: Any) -> None:
        self._outcomes[rank] = outcome

    def collect(self) -> dict[int, Any]:
        return self._outcomes


def launch_on_ray(work: Callable[[ProcessGroup], Any], config: Config) -> Any:
    """The leader's result of `work`. Ray Train starts the workers again after a `Fault`."""
    try:
        from ray import train
        from ray.train.torch import TorchConfig, TorchTrainer
    except ImportError as error:
        raise KgdistError(f"A Ray job needs kgdist's extra `ray` on every node: {error}") from error
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    ray.init(ignore_reinit_error=True, logging_level=logging.ERROR)
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    results: Any = ray.remote(_Results).options(num_cpus=0, scheduling_strategy=here).remote()
    has_gpus = config.device == "auto" and ray.cluster_resources().get("GPU", 0) >= config.workers
    use_gpu, cores = config.device == "cuda" or has_gpus, config.threads or 1
    _require_resources(config.workers, {"CPU": cores, "GPU": int(use_gpu)}, config.timeout)

    class OnNodeAddress(TorchConfig().backend_cls):  # type: ignore[misc]
        """Left alone, gloo listens where the host's name leads, which on Debian and Ubuntu is loopback."""

        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            worker_group.execute(lambda: listen_on(ray.util.get_node_ip_address()))
            super().on_start(worker_group, backend_config)

    class GlooConfig(TorchConfig):
        backend_cls = OnNodeAddress

    def serve() -> None:
        context = train.get_context()
        local = context.get_local_rank(), context.get_local_world_size()
        world = ProcessGroup(context.get_world_rank(), context.get_world_size(), *local, config.timeout, cores)
        try:
            with log_to_console(always=True):
                outcome = work(world)
        except KgdistError as error:
            outcome = error
        ray.get(results.post.remote(world.rank, outcome))
        if isinstance(outcome, Fault):
            raise outcome  # Ray Train starts all workers again; a user's mistake would only come back

    with tempfile.TemporaryDirectory(prefix="kgdist-") as folder, suppress(train.TrainingFailedError):
        TorchTrainer(
            serve,
            torch_config=GlooConfig(backend="gloo", timeout_s=ceil(config.timeout)),
            scaling_config=train.ScalingConfig(
                num_workers=config.workers, use_gpu=use_gpu, resources_per_worker={"CPU": cores}
            ),
            run_config=train.RunConfig(
                storage_path=folder, failure_config=train.FailureConfig(max_failures=config.restarts)
            ),
        ).fit()
    outcomes = ray.get(results.collect.remote())
    raise_first_cause(outcomes.values())
    if len(outcomes) < config.workers:
        raise Fault(f"Ray Train gave up after {config.restarts} restarts. Its log, above, has the cause.")
    return outcomes[0]


def _require_resources(workers: int, needs: dict[str, int], timeout: float) -> None:
    """Ray Train would wait for ever. Asking for the room also makes an autoscaler provide it."""
    from ray.util.placement_group import placement_group, remove_placement_group

    group = placement_group([{name: float(count) for name, count in needs.items() if count}] * workers)
    is_ready = group.wait(timeout)
    remove_placement_group(group)
    if not is_ready:
        raise KgdistError(f"In {timeout:g} s the Ray cluster found no room for {workers} workers with {needs} each.")
