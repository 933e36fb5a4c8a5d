"""An Optuna study that is stored as plain JSON, which any file system can hold."""

import logging
from statistics import median
from typing import Any

import optuna
from optuna.distributions import distribution_to_json, json_to_distribution

from kgdist.config import Settings
from kgdist.data.dataset import Dataset
from kgdist.errors import KgdistError
from kgdist.storage import Folder
from kgdist.tuning import space
from kgdist.tuning.trial import Outcome

STUDY, FORMAT = "study.json", 1
FIRST_PRUNED, FEWEST_TO_COMPARE = 3, 3  # at earlier validations, a high rate still looks worse than it is

logger = logging.getLogger(__name__)


class Search:
    """The `subject` has the dataset's `fingerprint`, the `models`, and the `fixed` settings."""

    def __init__(self, folder: Folder, subject: dict[str, Any]) -> None:
        self._folder, self._subject, self.trials = folder, subject, list[dict[str, Any]]()
        if folder.has(STUDY):
            stored = folder.read_manifest(STUDY, FORMAT, "subject", "trials")
            if stored["subject"] != subject:
                raise KgdistError(
                    f"{folder} holds a search on other data, models or settings. Give --out a new folder."
                )
            self.trials = stored["trials"]
        elif folder.names():
            raise KgdistError(f"{folder} holds other files. Give --out a new folder.")
        self._store()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(n_startup_trials=5, seed=len(self.trials))
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._study.add_trials(map(_restored, self.trials))
        for parameters, attributes in space.first_trials(subject["models"])[len(self.trials) :]:
            self._study.enqueue_trial(parameters, attributes)

    def best(self) -> dict[str, Any] | None:
        """Of the trials that ran to their end."""
        return max((t for t in self.trials if t["state"] == "complete"), key=lambda t: t["value"], default=None)

    def ask(self, dataset: Dataset) -> tuple[optuna.Trial, Settings, dict[int, float]]:
        """The next trial and its settings, with the earlier ones' median at each validation where it may be stopped."""
        trial, curves = self._study.ask(), [dict(own["values"]) for own in self.trials]
        reached = {n: [curve[n] for curve in curves if n in curve] for curve in curves for n in curve}
        bars = {n: median(own) for n, own in reached.items() if n >= FIRST_PRUNED and len(own) >= FEWEST_TO_COMPARE}
        return trial, space.suggest(trial, self._subject["models"], self._subject["fixed"], dataset), bars

    def tell(self, trial: optuna.Trial, settings: Settings, outcome: Outcome) -> None:
        """A trial that the time cut short is not recorded."""
        if outcome.state == "late":
            return
        value = max(outcome.values.values(), default=0.0)
        self._study.tell(trial, value)  # a stopped trial's too, so that its neighbours are avoided
        self.trials.append(
            {
                "settings": settings,
                **outcome._asdict(),
                "value": value,
                "values": list(outcome.values.items()),
                "parameters": trial.params,
                "distributions": {name: distribution_to_json(own) for name, own in trial.distributions.items()},
            }
        )
        self._store()
        logger.info(f"Trial {len(self.trials)}, {settings['model.name']}: {outcome.state}, {value:.4f} on valid")

    def _store(self) -> None:
        self._folder.publish_manifest(STUDY, FORMAT, {"subject": self._subject, "trials": self.trials})


def _restored(stored: dict[str, Any]) -> optuna.trial.FrozenTrial:
    distributions = {name: json_to_distribution(own) for name, own in stored["distributions"].items()}
    return optuna.trial.create_trial(value=stored["value"], params=stored["parameters"], distributions=distributions)
