"""`kgdist train`."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

from kgdist.config import Config, Settings, flatten
from kgdist.config_files import read_settings
from kgdist.data import dataset as layout
from kgdist.data.dataset import Dataset
from kgdist.distributed.launch import launch
from kgdist.distributed.team import Team
from kgdist.errors import KgdistError
from kgdist.isolation import torch_defaults
from kgdist.models import configure
from kgdist.runs.run import DATASET, MACHINE_SETTINGS, MANIFEST, Run
from kgdist.storage import Folder, Location, lease, masked, reading
from kgdist.storage.folder import is_litter
from kgdist.storage.remote import WebFileSystem
from kgdist.training.job import run_training
from kgdist.training.warm import require_same_model

# What a warm start does not take over from the older run: how long, where and from what that one trained.
_NOT_INHERITED = (*MACHINE_SETTINGS, "epochs", "warm.", "timeout", "tensorboard")

logger = logging.getLogger(__name__)


@torch_defaults()
def train(
    config: Location | None = None,
    *,
    data: Any,
    out: Location,
    model: str | None = None,
    dim: int | None = None,
    epochs: int | None = None,
    workers: int | None = None,
    seed: int | None = None,
    init_from: Location | None = None,
    columns: str | Sequence[str | int] | None = None,
    header: bool | None = None,
    settings: Mapping[str, Any] | None = None,
    verbose: bool = True,
) -> dict[str, Any]:
    """Train on `data` into the folder `out`, or resume the run that is there.

    `data` is a dataset, or any source of `import_triples`, which is then imported into the run with `columns`
    and `header`. `init_from` is an older run to start from, label by label.
    The named arguments override `settings` (nested or dotted keys), which override the YAML file `config`, which
    overrides the settings of the run that is resumed or started from, or else the model's defaults.
    Returns the run's `history`, the `best` epoch in it, which is kept, how many valid and test triples were
    `trained_on`, and the `warm_start` counts if there was one.
    """
    named = {"model.name": model, "model.dim": dim, "epochs": epochs, "workers": workers, "seed": seed}
    given = gather_settings(config, settings, named | {"warm.run": init_from and os.fspath(init_from)})
    folder = Folder(out)
    given = _over_stored_settings(given, folder)
    if not _is_dataset(data):
        work = partial(_import_and_train, given, data, {"columns": columns, "header": header}, folder, verbose)
        result = launch(work, resolve_config(given, None))
    elif columns is not None or header is not None:
        raise KgdistError(f"--columns and --header are for files of triples, and {masked(data)} is a dataset.")
    else:
        resolved = resolve_config(given, dataset := Dataset(data))
        result = launch(partial(run_training, resolved, dataset, folder, verbose), resolved)
    for warning in result["warnings"]:
        logger.warning(warning)
    return result


def gather_settings(config: Location | None, settings: Mapping[str, Any] | None, named: Settings) -> Settings:
    given = (read_settings(config) if config else {}) | dict(flatten(settings or {}))
    return given | {key: value for key, value in named.items() if value is not None}


def resolve_config(given: Settings, dataset: Dataset | None) -> Config:
    config = configure(given)
    if config.negatives.by_type and not (dataset and dataset.types):
        raise KgdistError("negatives.by_type needs entity types. Import a table that has them with --entities.")
    if config.warm.freeze and not config.warm.run:
        raise KgdistError("Only a run that starts from another has vectors to freeze. Name one with --init-from.")
    if config.tensorboard and not find_spec("tensorboard"):
        raise KgdistError("The setting tensorboard needs kgdist's extra `tensorboard`.")
    return config


def _over_stored_settings(given: Settings, out: Folder) -> Settings:
    """The given settings, over those of the run that is resumed or else of the one that a warm start is from."""
    if given.get("warm.run"):
        given = given | {"warm.run": (older := Folder(str(given["warm.run"]))).url}
        if older.url == out.url:
            raise KgdistError("--init-from and --out are the same folder. A warm start makes a new run.")
    if out.has(MANIFEST) and (run := Run(out.url)).has_checkpoints():
        return _settings_of(run, but=MACHINE_SETTINGS) | given
    if given.get("warm.run"):
        given = _settings_of(run := Run(given["warm.run"]), but=_NOT_INHERITED) | given
        require_same_model(run, configure(given))
    return given


def _settings_of(run: Run, but: tuple[str, ...]) -> Settings:
    return {key: value for key, value in run.config.settings().items() if not key.startswith(but)}


def _is_dataset(data: Any) -> bool:
    """Or meant to be one: `Dataset` says what is wrong with a path that leads nowhere."""
    if not isinstance(data, str | os.PathLike):
        return False
    folder = Folder(data)
    with reading(data):
        if folder.fs.isfile(folder.root):  # or a web server's index page
            return isinstance(folder.fs, WebFileSystem) and _serves_manifest(folder)
        if folder.has(layout.MANIFEST) or folder.has(MANIFEST):
            return True
        return all(map(is_litter, folder.names())) if folder.fs.isdir(folder.root) else not folder.fs.glob(folder.root)


def _serves_manifest(folder: Folder) -> bool:
    try:
        return folder.has(layout.MANIFEST)
    except KgdistError:  # a signed address is good for its own file alone
        return False


def _import_and_train(
    given: Settings, source: Any, options: dict[str, Any], out: Folder, verbose: bool, team: Team
) -> dict[str, Any]:
    def import_once() -> Dataset:
        from kgdist.data.importer import import_triples  # training alone needs no DuckDB

        Run.require_own_folder(out)
        if out.has(MANIFEST) and not out.has(f"{DATASET}/{layout.MANIFEST}"):
            raise KgdistError(f"{out} holds another run, trained on {Run(out.url).data}. Give --out a new folder.")
        with lease.hold(out):
            import_triples(source, out=(out / DATASET).url, **options)
        return Dataset((out / DATASET).url)

    with team.phase("importing"):
        dataset = team.lead(import_once)
    return run_training(resolve_config(given, dataset), dataset, out, verbose, team)
