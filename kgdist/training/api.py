"""`kgdist train`."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from kgdist.data import dataset as layout
from kgdist.data.dataset import Dataset
from kgdist.distributed.launch import launch
from kgdist.distributed.process_group import ProcessGroup
from kgdist.errors import KgdistError
from kgdist.isolation import torch_defaults
from kgdist.logs import log_to_console
from kgdist.models.base import Model
from kgdist.models.registry import ModelChoice
from kgdist.runs.history import Callback
from kgdist.runs.run import DATASET, MANIFEST, Run
from kgdist.storage import Folder, Location, lease, masked, reading
from kgdist.storage.folder import is_litter
from kgdist.storage.remote import WebFileSystem
from kgdist.training.job import run_training
from kgdist.training.settings import gather_settings, require_types, resolve_model

logger = logging.getLogger(__name__)


@torch_defaults()
def train(
    config: Location | None = None,
    *,
    data: Any,
    out: Location,
    model: ModelChoice | None = None,
    dim: int | None = None,
    epochs: int | None = None,
    workers: int | None = None,
    seed: int | None = None,
    init_from: Location | None = None,
    columns: str | Sequence[str | int] | None = None,
    header: bool | None = None,
    settings: Mapping[str, Any] | None = None,
    verbose: bool = True,
    callback: Callback | None = None,
) -> dict[str, Any]:
    """Train on `data` into the folder `out`, or resume the run that is there.

    `data` is a dataset, or any source of `import_triples`, which is then imported into the run with `columns`
    and `header`. `init_from` is an older run to start from, label by label.
    `model` is a name, a class, or `package.module:Class`. `verbose` shows the progress on stderr, unless the
    program has set up `logging` itself.
    `callback` is given each epoch's line of metrics.jsonl, in the first worker's process. A true result stops training.
    The named arguments override `settings` (nested or dotted keys), which override the YAML file `config`, which
    overrides the settings of the run that is resumed or started from, or else the model's defaults.
    Returns the run's `history`, the `best` epoch in it, which is kept, how many valid and test triples were
    `trained_on`, and the `warm_start` counts if there was one.
    """
    named = {"model.name": model, "model.dim": dim, "epochs": epochs, "workers": workers, "seed": seed}
    given = gather_settings(config, settings, named | {"warm.run": init_from and os.fspath(init_from)})
    folder = Folder(out)
    built, dataset = resolve_model(given, folder), Dataset(data) if _is_dataset(data) else None
    require_types(built.whole_config, dataset)
    if dataset is None:
        work = partial(_import_and_train, built, data, {"columns": columns, "header": header}, folder, callback)
    elif columns is not None or header is not None:
        raise KgdistError(f"--columns and --header are for files of triples, and {masked(data)} is a dataset.")
    else:
        work = partial(run_training, built, dataset, folder, callback=callback)
    with log_to_console(verbose):
        result = launch(work, built.whole_config)
        for warning in result["warnings"]:
            logger.warning(warning)
    return result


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
    model: Model, source: Any, options: dict[str, Any], out: Folder, callback: Callback | None, world: ProcessGroup
) -> dict[str, Any]:
    def import_once() -> Dataset:
        from kgdist.importing.importer import import_triples  # training alone needs no DuckDB

        Run.require_own_folder(out)
        if out.has(MANIFEST) and not out.has(f"{DATASET}/{layout.MANIFEST}"):
            raise KgdistError(f"{out} holds another run, trained on {Run(out.url).data}. Give --out a new folder.")
        with lease.hold(out):
            import_triples(source, out=(out / DATASET).url, **options)
        return Dataset((out / DATASET).url)

    with world.phase("importing"):
        dataset = world.run_on_leader(import_once)
    return run_training(model, dataset, out, world, callback)
