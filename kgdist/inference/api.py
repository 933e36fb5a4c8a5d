"""`kgdist predict`, `score` and `neighbors`. For many calls, keep a `Predictor`: their options are its methods'."""

from typing import Any

from kgdist.data.sources import Source
from kgdist.inference.predictor import Answer, Predictor
from kgdist.storage import Location


def predict(run: Location, *, data: Location | None = None, **options: Any) -> list[Answer]:
    """See `Predictor.predict`."""
    return Predictor(run, data=data).predict(**options)


def score(run: Location, triples: Source, **options: Any) -> list[Answer]:
    """See `Predictor.score`."""
    return Predictor(run).score(triples, **options)


def neighbors(run: Location, entity: str, **options: Any) -> list[Answer]:
    """See `Predictor.neighbors`."""
    return Predictor(run).neighbors(entity, **options)
