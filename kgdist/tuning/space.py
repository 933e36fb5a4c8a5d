"""What the search tries."""

from typing import Any

from optuna import Trial

from kgdist.config import Settings
from kgdist.models.registry import load_model, make_model

MODELS = ("transg", "complex")
EPOCHS = 24
FALLING_RATE: Settings = {
    "optimizer.decay": 0.75,
    "optimizer.decay_after": 12,
    "optimizer.floor": 0.05,
    "epochs": EPOCHS,
}


def first_trials(models: list[str]) -> list[tuple[dict[str, Any], dict[str, bool]]]:
    """Parameters and attributes: each model's defaults, and then the changes that most often pay."""
    near = {"dim": 1, "rate": 1.0, "negatives": 1, "own_entity": True, "margin": 0, "penalty": 1.0}
    changed = [near | {"model": name, "scales": False} for name in models]
    changed += [near | {"model": "transg", "scales": True}] * ("transg" in models)
    return [({"model": name}, {"defaults": True}) for name in models] + [(own, {}) for own in changed]


def suggest(trial: Trial, models: list[str], fixed: Settings) -> Settings:
    """A trial's settings, which are factors on its model's defaults. The `fixed` ones are the user's."""
    name = trial.suggest_categorical("model", models)
    if trial.user_attrs.get("defaults"):
        return {"model.name": name} | fixed
    usual = make_model(load_model(name), fixed).whole_config
    settings: Settings = FALLING_RATE | {
        "model.name": name,
        "model.reciprocal": True,
        "model.dim": usual.model.dim * trial.suggest_int("dim", 1, 3),
        "optimizer.learning_rate": usual.optimizer.learning_rate * trial.suggest_float("rate", 0.25, 2.5, log=True),
        "negatives.count": usual.negatives.count * trial.suggest_int("negatives", 1, 3),
        "negatives.own_entity": trial.suggest_categorical("own_entity", [True, False]),
        "loss.margin": trial.suggest_int("margin", 0, 3),
    }
    if usual.penalty.weight:
        settings["penalty.weight"] = usual.penalty.weight * trial.suggest_float("penalty", 0.05, 5, log=True)
    if name == "transg":
        settings["model.scales"] = trial.suggest_categorical("scales", [True, False])
    return settings | fixed
