"""`kgdist train`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from kgdist.config import flatten, read_settings
from kgdist.data.dataset import Dataset
from kgdist.distributed.launch import launch
from kgdist.models import configure
from kgdist.storage import Location
from kgdist.training.loop import run_training


def train(
    config: Location | None = None,
    *,
    data: Location,
    out: Location,
    model: str | None = None,
    dim: int | None = None,
    epochs: int | None = None,
    workers: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    verbose: bool = True,
) -> dict[str, Any]:
    """Train on the dataset `data` into the folder `out`, or resume the run that is there.

    The named arguments override `settings` (nested or dotted keys), which override the YAML file `config`,
    which overrides the model's defaults. Returns the run's `history`, and the `best` epoch in it, which is kept.
    """
    named = {"model.name": model, "model.dim": dim, "epochs": epochs, "workers": workers, "seed": seed}
    given = (read_settings(config) if config else {}) | flatten(settings or {})
    resolved = configure(given | {key: value for key, value in named.items() if value is not None})
    run = launch(partial(run_training, resolved, Dataset(data), out, verbose), resolved.workers)
    latest = run.latest()
    assert latest is not None
    return {"run": run.folder.url, "best": run.chosen().history[-1], "history": latest.history}
