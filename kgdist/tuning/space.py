"""What the search tries. Numbers are factors on a model's defaults for the graph."""

from typing import Any

from optuna import Trial

from kgdist.config import Settings
from kgdist.data.dataset import Dataset
from kgdist.training.defaults import SCHEDULE, adapt, graph_defaults
from kgdist.training.settings import resolve_model

MODELS = ("transg", "complex")


def first_trials(models: list[str]) -> list[tuple[dict[str, Any], dict[str, bool]]]:
    """Parameters and attributes: each model's defaults, and then the changes that most often pay."""
    larger = {"dim": 1.5, "rate": 1.6, "negatives": 1.3, "own_entity": True, "margin": 3, "penalty": 3.0, "length": 2}
    defaults = [({"model": name}, {"defaults": True}) for name in models]
    return [*defaults, *((larger | {"model": name}, {}) for name in models[::-1])]


def suggest(trial: Trial, models: list[str], fixed: Settings, dataset: Dataset) -> Settings:
    """A trial's settings. They spell out the defaults for the whole graph, and the `fixed` ones are the user's."""
    name = trial.suggest_categorical("model", models)
    model = resolve_model(fixed | {"model.name": name})
    settings, usual = {"model.name": name} | graph_defaults(model, dataset), adapt(model, dataset, 0).whole_config
    if trial.user_attrs.get("defaults"):
        return settings | fixed
    settings |= {
        "model.dim": 2 * round(usual.model.dim / 2 * trial.suggest_float("dim", 0.75, 2.5, log=True)),
        "optimizer.learning_rate": usual.optimizer.learning_rate * trial.suggest_float("rate", 0.4, 2.5, log=True),
        "negatives.count": round(usual.negatives.count * trial.suggest_float("negatives", 0.5, 2.5, log=True)),
        "negatives.own_entity": trial.suggest_categorical("own_entity", [True, False]),
        "loss.margin": trial.suggest_int("margin", 0, 4),
    }
    if not fixed.keys() & {"epochs", "validation.every", *SCHEDULE}:  # the same course, with as many validations
        length = trial.suggest_int("length", 1, 2)
        settings |= {
            "epochs": length * usual.epochs,
            "validation.every": length * usual.validation.every,
            "optimizer.decay_after": (length - 1) * usual.epochs + usual.optimizer.decay_after,
            "optimizer.decay": usual.optimizer.decay,
            "optimizer.floor": usual.optimizer.floor,
            "validation.patience": 0,
        }
    if usual.penalty.weight:
        settings["penalty.weight"] = usual.penalty.weight * trial.suggest_float("penalty", 0.1, 8, log=True)
    return settings | fixed
