"""`kgdist compare`."""

from collections.abc import Sequence
from typing import Any

from kgdist.errors import KgdistError
from kgdist.evaluation.api import evaluate
from kgdist.runs.run import Run
from kgdist.storage import Location


def compare(runs: Sequence[Location], *, split: str = "valid", **options: Any) -> list[dict[str, Any]]:
    """For each run, its `filtered` and `baseline` metrics, its training `seconds`, and the `settings` that differ.

    All are ranked on the first run's dataset, by the first run's protocol. The options are those of `evaluate`.
    """
    if isinstance(runs, str) or len(runs) < 2:
        raise KgdistError("Name two or more runs to compare.")
    opened = [Run(run) for run in runs]
    options["data"] = options.get("data") or opened[0].dataset().folder.url
    options["typed"] = opened[0].config.negatives.by_type if options.get("typed") is None else options["typed"]
    settings = [run.config.settings() for run in opened]
    keys = sorted({key for own in settings for key in own if any(own[key] != other.get(key) for other in settings)})
    compared = []
    for location, run, own in zip(runs, opened, settings, strict=True):
        result = evaluate(location, split=split, **options)
        compared.append(
            {
                "run": str(run.folder),
                **{key: result[key] for key in ("split", "epoch", "filtered", "baseline", "trained_on")},
                "has_paths": "without_paths" in result,
                "seconds": sum(epoch["seconds"] for epoch in run.summary()["history"]),
                "settings": {key: own.get(key) for key in keys},
            }
        )
    return compared
