"""`kgdist tune`."""

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
import yaml
from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.trial import TrialState

from kgdist.config import Settings
from kgdist.data.dataset import Dataset
from kgdist.errors import KgdistError
from kgdist.logs import log_to_console
from kgdist.runs.history import Epoch
from kgdist.storage import Folder, Location, scratch_folder
from kgdist.training.api import train
from kgdist.training.settings import gather_settings, resolve_model
from kgdist.training.trainer import Diverged
from kgdist.tuning import space
from kgdist.tuning.subgraph import write_subgraph

STUDY, FORMAT = "study.json", 1
BEST, BEST_CONFIG = "best", "best.yaml"

logger = logging.getLogger(__name__)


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
    search = _Search(folder, {"fingerprint": dataset.fingerprint, "models": names, "fixed": fixed}, checked.metric)
    with scratch_folder() as scratch:
        subgraph = write_subgraph(dataset, scratch.path("data"))
        larger = dataset.triples["train"] / subgraph.triples["train"]
        # The time that the best trial would take on the whole graph is kept for that.
        while not (best := search.best()) or time.monotonic() < deadline - larger * best["seconds"]:
            search.try_one(subgraph, deadline - larger * best["seconds"] if best else float("inf"))
    content = yaml.safe_dump(best["settings"]).encode()
    if folder.read_if_there(BEST_CONFIG) != content:
        _set_aside(folder)
        folder.publish(BEST_CONFIG, content)
    run = train(data=data, out=(folder / BEST).url, settings=best["settings"])
    return {"run": run["run"], "valid": run["best"]["valid"], "best": best, "trials": search.trials}


def _set_aside(folder: Folder) -> None:
    """An earlier call's best run may have paths or more epochs by now, so it is kept."""
    if (folder / BEST).exists():
        number = sum(name.startswith(f"{BEST}-") for name in folder.names()) + 1
        folder.fs.mv(folder.path(BEST), folder.path(f"{BEST}-{number}"), recursive=True)


class _Search:
    """An Optuna study that is stored as plain JSON, which any file system can hold."""

    def __init__(self, folder: Folder, subject: dict[str, Any], metric: str) -> None:
        self._folder, self._subject, self._metric, self.trials = folder, subject, metric, []
        if folder.has(STUDY):
            stored = folder.read_manifest(STUDY, FORMAT, "subject", "trials")
            if stored["subject"] != subject:
                raise KgdistError(
                    f"{folder} holds a search on other data, models or settings. Give --out a new folder."
                )
            self.trials = stored["trials"]
        elif folder.names():
            raise KgdistError(f"{folder} holds other files. Give --out a new folder.")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(n_startup_trials=6, seed=len(self.trials)),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=10),
        )
        self._study.add_trials(map(_restored, self.trials))
        for parameters, attributes in space.first_trials(subject["models"])[len(self.trials) :]:
            self._study.enqueue_trial(parameters, attributes)

    def best(self) -> dict[str, Any] | None:
        return max((t for t in self.trials if t["state"] == "complete"), key=lambda t: t["value"], default=None)

    def try_one(self, dataset: Dataset, deadline: float) -> None:
        """A trial that the deadline cuts short is not recorded, and so comes again in a later call."""
        trial, began, values = self._study.ask(), time.monotonic(), dict[int, float]()
        settings: Settings = space.suggest(trial, self._subject["models"], self._subject["fixed"])
        state = TrialState.COMPLETE

        def watch(epoch: Epoch) -> bool:
            nonlocal state
            if "valid" in epoch:
                values[epoch["epoch"]] = epoch["valid"][self._metric]
                trial.report(values[epoch["epoch"]], epoch["epoch"])
                state = TrialState.PRUNED if trial.should_prune() else state
            return state != TrialState.COMPLETE or time.monotonic() > deadline

        try:
            with scratch_folder() as out:
                train(
                    data=dataset.folder.url,
                    out=out.url,
                    settings=settings | {"workers": 1},
                    verbose=False,
                    callback=watch,
                )
        except Diverged:
            if not self.best() and len(self.trials) >= 10:
                raise
            state = TrialState.FAIL
        if time.monotonic() > deadline:
            return
        value = max(values.values(), default=None)
        self._study.tell(trial, value if state == TrialState.COMPLETE else None, state)
        self.trials.append(
            {
                "settings": settings,
                "state": state.name.lower(),
                "value": value,
                "seconds": time.monotonic() - began,
                "values": list(values.items()),
                "parameters": trial.params,
                "distributions": {name: distribution_to_json(own) for name, own in trial.distributions.items()},
            }
        )
        self._folder.publish_manifest(STUDY, FORMAT, {"subject": self._subject, "trials": self.trials})
        with log_to_console(True):
            logger.info(
                "Trial %d, %s: %s, %.4f", len(self.trials), settings["model.name"], state.name.lower(), value or 0
            )


def _restored(stored: dict[str, Any]) -> optuna.trial.FrozenTrial:
    return optuna.trial.create_trial(
        state=TrialState[stored["state"].upper()],
        value=None if stored["state"] == "fail" else stored["value"],
        params=stored["parameters"],
        distributions={name: json_to_distribution(own) for name, own in stored["distributions"].items()},
        intermediate_values=dict(stored["values"]),
    )
