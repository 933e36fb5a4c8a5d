"""`kgdist train`."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

from kgdist.config import Config, Settings, flatten, read_settings
from kgdist.data import dataset as layout
from kgdist.data.dataset import Dataset
from kgdist.distributed.launch import launch
from kgdist.distributed.team import Team
from kgdist.errors import KgdistError
from kgdist.models import configure
from kgdist.runs import lease
from kgdist.runs.run import DATASET, MANIFEST, Run
from kgdist.storage import Folder, Location
from kgdist.training.job import run_training
from kgdist.training.warm import require_same_model

# What a warm start does not take over from the older run: how long, where and from what that one trained.
_NOT_INHERITED = ("epochs", "workers", "threads", "device", "kernels", "memory.", "warm.", "timeout", "tensorboard")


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
    overrides the older run's settings or the model's defaults. Returns the run's `history`, the `best` epoch in
    it, which is kept, and the `warm_start` counts if there was one.
    """
    named = {"model.name": model, "model.dim": dim, "epochs": epochs, "workers": workers, "seed": seed}
    given = gather_settings(config, settings, named | {"warm.run": init_from and os.fspath(init_from)})
    folder = Folder(out)
    if given.get("warm.run"):
        given = _inherit(given, folder)
    if not _is_dataset(data):
        work = partial(_import_and_train, given, data, {"columns": columns, "header": header}, folder, verbose)
        return launch(work, resolve_config(given, None))
    if columns is not None or header is not None:
        raise KgdistError(f"--columns and --header are for files of triples, and {data} is a dataset.")
    resolved = resolve_config(given, dataset := Dataset(data))
    return launch(partial(run_training, resolved, dataset, folder, verbose), resolved)


def gather_settings(config: Location | None, settings: Mapping[str, Any] | None, named: Settings) -> Settings:
    given = (read_settings(config) if config else {}) | flatten(settings or {})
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


def _inherit(given: Settings, out: Folder) -> Settings:
    """The older run's settings under the given ones. A run that has begun no longer needs the older one."""
    older = Folder(str(given["warm.run"]))
    if older.url == out.url:
        raise KgdistError("--init-from and --out are the same folder. A warm start makes a new run.")
    has_begun = out.has(MANIFEST) and Run(out.url).has_checkpoints()
    source = Run(out.url if has_begun else older.url)
    inherited = {key: value for key, value in source.config.settings().items() if not key.startswith(_NOT_INHERITED)}
    settings = inherited | given | {"warm.run": older.url}
    if not has_begun:
        require_same_model(source, configure(settings))
    return settings


def _is_dataset(data: Any) -> bool:
    """Or meant to be one: `Dataset` says what is wrong with a path that leads nowhere."""
    if not isinstance(data, str | os.PathLike):
        return False
    folder = Folder(data)
    if folder.fs.isdir(folder.root):
        return any(map(folder.has, (layout.MANIFEST, layout.INCOMPLETE, MANIFEST))) or not folder.names()
    return not (folder.fs.isfile(folder.root) or folder.fs.glob(folder.root))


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
