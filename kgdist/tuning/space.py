"""What the search tries. Numbers are factors on a model's defaults for the graph."""

from typing import Any

from optuna import Trial

from kgdist.config import Settings
from kgdist.data.dataset import Dataset
from kgdist.training.defaults import adapt, graph_defaults
from kgdist.training.settings import resolve_model

MODELS = ("transg", "complex")


def first_trials(models: list[str]) -> list[tuple[dict[str, Any], dict[str, bool]]]:
    """Parameters and attributes: each model's defaults, and then the changes that most often pay."""
    larger = {"dim": 2.0, "rate": 1.3, "negatives": 1.0, "own_entity": True, "margin": 2, "penalty": 2.0}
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
    if usual.penalty.weight:
        settings["penalty.weight"] = usual.penalty.weight * trial.suggest_float("penalty", 0.05, 8, log=True)
    return settings | fixed
