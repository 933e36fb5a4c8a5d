"""Works out a run's model and settings from all the places that have a say."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from kgdist.config import Config, ModelConfig, Settings, flatten
from kgdist.config_files import read_settings
from kgdist.data.dataset import Dataset
from kgdist.errors import KgdistError
from kgdist.models.base import Model
from kgdist.models.registry import load_model, make_model
from kgdist.runs.run import MACHINE_SETTINGS, MANIFEST, Run
from kgdist.storage import Folder, Location
from kgdist.training.warm_start import require_same_model

# What a warm start does not take over from the older run: how long, where and from what that one trained.
_NOT_INHERITED = (*MACHINE_SETTINGS, "epochs", "warm.", "timeout", "tensorboard", "mlflow")
# Nor does it take over a setting that suits only the older run's choice for another.
_DEPENDS_ON = {"optimizer.learning_rate": "optimizer.name", "loss.margin": "loss.name"}


def gather_settings(config: Location | None, settings: Mapping[str, Any] | None, named: Settings) -> Settings:
    """The `named` arguments that were given, over `settings`, over those in the YAML file `config`."""
    given = (read_settings(config) if config else {}) | dict(flatten(settings or {}))
    return given | {key: value for key, value in named.items() if value is not None}


def resolve_model(given: Settings, out: Folder | None = None) -> Model:
    """The model with the given settings, over those of the run in `out` or else of the one that it starts from."""
    kind = load_model(given["model.name"]) if "model.name" in given else None
    if given.get("warm.run"):
        given = given | {"warm.run": (older := Folder(str(given["warm.run"]))).url}
        if out and older.url == out.url:
            raise KgdistError("--init-from and --out are the same folder. A warm start makes a new run.")
    is_resumed = bool(out and out.has(MANIFEST) and Run(out.url).has_checkpoints())
    source = out.url if out and is_resumed else given.get("warm.run")
    run, stored = Run(source) if source else None, {}
    kind = kind or (run.model_class() if run else load_model(ModelConfig().name))
    if run and run.config.model.name == kind.name:  # another model is refused, by name
        old = run.config.settings()
        skipped = (*_NOT_INHERITED, *(key for key, by in _DEPENDS_ON.items() if given.get(by, old[by]) != old[by]))
        stored = {
            key: value for key, value in old.items() if not key.startswith(MACHINE_SETTINGS if is_resumed else skipped)
        }

    config = (model := make_model(kind, given, stored)).whole_config
    if run and not is_resumed:
        require_same_model(run, config)
    if config.warm.freeze and not config.warm.run:
        raise KgdistError("Only a run that starts from another has vectors to freeze. Name one with --init-from.")
    for extra in (extra for extra in ("tensorboard", "mlflow") if getattr(config, extra) and not find_spec(extra)):
        raise KgdistError(f"The setting {extra} needs kgdist's extra `{extra}`.")
    return model


def require_types(config: Config, dataset: Dataset | None) -> None:
    """Refuse settings that need types without them. Triples that `train` has yet to import have none."""
    for key in ("negatives.by_type", "penalty.smoothness"):
        if config.settings()[key] and not (dataset and dataset.types):
            raise KgdistError(f"{key} needs entity types. Import a table that has them with --entities.")
