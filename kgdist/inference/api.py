"""`kgdist predict`, `score` and `neighbors`. For many calls, keep a `Predictor`: their options are its methods'."""

from typing import Any

from kgdist.importing.sources import Source
from kgdist.inference.predictor import Answer, Predictor
from kgdist.models.registry import ModelChoice
from kgdist.storage import Location


def predict(
    run: Location, *, data: Location | None = None, model: ModelChoice | None = None, **options: Any
) -> list[Answer]:
    """See `Predictor.predict`."""
    return Predictor(run, data=data, model=model).predict(**options)


def score(run: Location, triples: Source, *, model: ModelChoice | None = None, **options: Any) -> list[Answer]:
    """See `Predictor.score`."""
    return Predictor(run, model=model).score(triples, **options)


def neighbors(run: Location, entity: str, *, model: ModelChoice | None = None, **options: Any) -> list[Answer]:
    """See `Predictor.neighbors`."""
    return Predictor(run, model=model).neighbors(entity, **options)
