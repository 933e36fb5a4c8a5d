"""Finds a model's class, and fits the settings to it.

A name is looked up among kgdist's models and the installed entry points. Code is imported by a path only when the
user gives that path, so opening a run never runs code that only the run names.
"""

import inspect
import os
import pkgutil
import sys
from importlib.metadata import entry_points
from typing import Any

from pydantic import TypeAdapter, ValidationError

from kgdist.config import IF_USED, OPTIONAL_SETTINGS, Config, ModelConfig, Settings
from kgdist.errors import KgdistError, unknown
from kgdist.losses import LOSSES
from kgdist.models.base import Model
from kgdist.models.parameters import Parameters
from kgdist.optimizers import OPTIMIZERS
from kgdist.registry import discover

type ModelChoice = str | type[Model]  # a name, `package.module:Class`, or a class

ENTRY_POINTS = "kgdist.models"
MODELS = discover("kgdist.models", Model)  # type: ignore[type-abstract]


def find_model(name: str) -> type[Model] | None:
    """The model of that name, among kgdist's own and those that installed packages offer."""
    if name in MODELS:
        return MODELS[name]
    for point in (point for point in entry_points(group=ENTRY_POINTS) if point.name.lower() == name):
        kind = _checked(_import(point.value), point.value)
        return kind if kind.name == name else type(kind.__name__, (kind,), {"name": name, "__doc__": kind.__doc__})
    return None


def load_model(choice: ModelChoice) -> type[Model]:
    """The class that a user has chosen. A path is imported, from the current folder if from nowhere else."""
    if isinstance(choice, type) or ":" in str(choice):
        kind = _checked(choice if isinstance(choice, type) else _import(choice), choice)
        if MODELS.get(kind.name, kind) is not kind:
            raise KgdistError(f"{kind.__name__} has the name {kind.name!r} of one of kgdist's models. Give it another.")
        return kind
    if (found := find_model(str(choice).lower())) is None:
        raise unknown("model", str(choice), [*MODELS, *entry_points(group=ENTRY_POINTS).names])
    return found


def _import(path: str) -> Any:
    if os.getcwd() not in sys.path and "" not in sys.path:  # noqa: PTH109
        sys.path.append(os.getcwd())  # noqa: PTH109
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise KgdistError(f"Cannot load the model {path}: {error}") from error


def _checked(kind: Any, choice: object) -> type[Model]:
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise KgdistError(f"The model {choice} is no subclass of kgdist.models.base.Model.")
    if inspect.isabstract(kind):
        raise KgdistError(f"The model {kind.__name__} must define {', '.join(sorted(kind.__abstractmethods__))}.")
    return kind


def build_model(config: Config) -> Model:
    """The model that a config names."""
    return load_model(config.model.name)(config)


def configure(given: Settings) -> Config:
    """The given settings, over the defaults of the model that they name."""
    return make_model(load_model(given.get("model.name", ModelConfig().name)), given).whole_config


def make_model(kind: type[Model], given: Settings, stored: Settings | None = None) -> Model:
    """A model with the `given` settings, over those `stored` in a run, over its own defaults.

    A given setting that would have no effect is refused, unless its key starts with `if_used.`.
    """
    stored = stored or {}
    optional = {key.removeprefix(IF_USED): value for key, value in given.items() if key.startswith(IF_USED)}
    given = {key: value for key, value in given.items() if not key.startswith(IF_USED)}
    model = kind(_config(kind, stored | optional | given))
    unused = _unused_settings(model)
    if unused & optional.keys():
        model = kind(_config(kind, stored | {key: optional[key] for key in optional.keys() - unused} | given))
    wanted = model.whole_config.settings()
    usual = _config(kind, stored | {key: given[key] for key in given.keys() - unused}).settings()
    for key in sorted(key for key in unused & given.keys() if wanted[key] != usual[key]):
        user = f"The loss {wanted['loss.name']}" if key.startswith("loss.") else f"The model {kind.name}"
        raise KgdistError(
            f"{user} does not use the setting {key}. Leave it out or, in settings for several models, "
            f"write {IF_USED}{key}."
        )
    model.chosen = frozenset(stored | optional | given)
    return model


def _config(kind: type[Model], settings: Settings) -> Config:
    defaults = kind.defaults_for(settings)
    for section, choices in (("loss", LOSSES), ("optimizer", OPTIMIZERS)):
        if (name := settings.get(f"{section}.name")) is not None and str(name) not in choices:
            raise KgdistError(
                f"The setting {section}.name cannot be {name!r:.100}. The choices are: {', '.join(choices)}."
            )
    own = {key: settings.get(key, value) for key, value in defaults.items() if key not in Config().settings()}
    for key in (key for key in own if defaults[key] is not None):
        try:
            own[key] = TypeAdapter(type(defaults[key])).validate_python(own[key])
        except ValidationError as error:
            raise KgdistError(f"The setting {key} cannot be {own[key]!r:.100}. {error.errors()[0]['msg']}.") from error
    whole = defaults | _fitting_rate(kind, defaults, settings) | settings | own | {"model.name": kind.name}
    return Config.from_settings(whole, own)


def _fitting_rate(kind: type[Model], defaults: Settings, settings: Settings) -> Settings:
    """A model's rate is for its own optimiser and distance. Another of those needs another rate."""
    usual = defaults.get("optimizer.name", Config().optimizer.name)
    optimizer = OPTIMIZERS[settings.get("optimizer.name") or usual]
    if optimizer.name != usual:
        return {"optimizer.learning_rate": optimizer.rate}
    is_l1 = "model.distance" in kind.uses and settings.get("model.distance") == "l1"
    return {"optimizer.learning_rate": optimizer.l1_rate} if is_l1 and optimizer.l1_rate else {}


def _unused_settings(model: Model) -> set[str]:
    parameters = Parameters(model)
    tables = [*parameters.entities.declared.values(), *parameters.relations.declared.values()]
    matrices = ["optimizer.matrix_scale"] * any(table.trained and table.has_matrix_rate for table in tables)
    return set(OPTIONAL_SETTINGS) - {*model.uses, *LOSSES[model.whole_config.loss.name].uses, *matrices}
