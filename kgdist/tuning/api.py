"""`kgdist tune`."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from math import inf
from typing import Any

import yaml

from kgdist.config import Settings
from kgdist.data.dataset import Dataset
from kgdist.distributed.launch import is_ray_job
from kgdist.errors import KgdistError
from kgdist.logs import log_to_console
from kgdist.storage import Folder, Location
from kgdist.training.api import train
from kgdist.training.settings import gather_settings, resolve_model
from kgdist.tuning import space
from kgdist.tuning.search import Search
from kgdist.tuning.subgraph import write_subgraph
from kgdist.tuning.trial import Outcome, run_trial

BEST, BEST_CONFIG, SUBGRAPH = "best", "best.yaml", "subgraph"
MOST_FAILURES = 10


def tune(
    config: Location | None = None,
    *,
    data: Location,
    out: Location,
    minutes: float,
    models: Sequence[str] = (),
    relations: Sequence[str] = (),
    side: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Search for about that many minutes, and leave the best settings in `out`/best.yaml and their run in `out`/best.

    Trials are judged on valid, by `relations` and `side` if those are given. `settings` and those in the YAML file
    `config` are held fixed. Repeat the call to search on. Returns all `trials`, and the `best` one's `settings`.
    """
    if not 0 < minutes < float("inf"):
        raise KgdistError(f"--minutes must be a positive number, and is {minutes}.")
    deadline, dataset, folder = time.monotonic() + 60 * minutes, Dataset(data), Folder(out)
    fixed = gather_settings(
        config, settings, {"validation.relations": list(relations) or None, "validation.side": side}
    )
    named = fixed.pop("model.name", None)
    names = [models] if isinstance(models, str) else list(models) or ([named] if named else list(space.MODELS))
    checked, *_ = (resolve_model(fixed | {"model.name": name}).whole_config.validation for name in names)
    if not dataset.triples["valid"] or not checked.every:
        raise KgdistError("Tuning goes by validation, so it needs a valid split. `kgdist split` makes one.")
    search = Search(folder, {"fingerprint": dataset.fingerprint, "models": names, "fixed": fixed})
    subgraph = write_subgraph(dataset, (folder / SUBGRAPH).url)
    with log_to_console():
        best = _search(search, dataset, subgraph, deadline, fixed.get("threads"))
    content = yaml.safe_dump(best["settings"]).encode()
    if folder.read_if_there(BEST_CONFIG) != content:
        _set_aside(folder)
        folder.publish(BEST_CONFIG, content)
    run = train(data=data, out=(folder / BEST).url, settings=best["settings"])
    return {"run": run["run"], "valid": run["best"]["valid"], "best": best, "trials": search.trials}


def _search(
    search: Search, dataset: Dataset, subgraph: Dataset, deadline: float, threads: int | None
) -> dict[str, Any]:
    """Returns the best trial. The time that it would take on the whole graph is kept for that."""

    def seconds_left() -> float:
        best, larger = search.best(), dataset.triples["train"] / subgraph.triples["train"]
        return deadline - time.monotonic() - larger * best["seconds"] if best else inf

    (submit, slots), running = _workers(threads), dict[Future[Outcome], Any]()
    while running or seconds_left() > 0:
        while len(running) < slots and seconds_left() > 0:
            trial, settings, bars = search.ask(dataset)
            running[submit(subgraph.folder.url, settings, bars, seconds_left())] = trial, settings
        for done in wait(running, return_when=FIRST_COMPLETED).done:
            trial, settings = running.pop(done)
            search.tell(trial, settings, done.result())
        if not search.best() and len(search.trials) >= MOST_FAILURES:
            raise KgdistError("Every trial has diverged. Fix a lower optimizer.learning_rate with --set.")
    return search.best() or {}


def _workers(threads: int | None) -> tuple[Callable[..., Future[Outcome]], int]:
    """How to start a trial, and how many may run at once: in a Ray job, one for a GPU or for `threads` cores."""
    if not is_ray_job():

        def run_here(*arguments: Any) -> Future[Outcome]:
            (future := Future[Outcome]()).set_result(run_trial(*arguments))
            return future

        return run_here, 1
    import ray

    ray.init(ignore_reinit_error=True, logging_level=logging.ERROR)
    cores, gpus = (int(ray.cluster_resources().get(name, 0)) for name in ("CPU", "GPU"))
    task = ray.remote(run_trial).options(num_cpus=threads or 1, num_gpus=int(gpus > 0))

    def run_there(data: str, settings: Settings, *arguments: Any) -> Future[Outcome]:
        return task.remote(data, settings | {"threads": threads or 1}, *arguments).future()

    return run_there, gpus or max(1, cores // (threads or 1))


def _set_aside(folder: Folder) -> None:
    """An earlier call's best run may have paths or more epochs by now, so it is kept."""
    if (folder / BEST).exists():
        number = sum(name.startswith(f"{BEST}-") for name in folder.names()) + 1
        folder.fs.mv(folder.path(BEST), folder.path(f"{BEST}-{number}"), recursive=True)
