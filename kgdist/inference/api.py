"""`kgdist predict`, `score`, `neighbors` and `explain`.

For many calls, keep a `Predictor`: their options are its methods'.
"""

from typing import Any

from kgdist.data.dataset import COLUMNS
from kgdist.importing.sources import Source
from kgdist.inference.predictor import Answer, Predictor
from kgdist.inference.table import TableFile, to_table
from kgdist.models.registry import ModelChoice
from kgdist.storage import Location


def predict(
    run: Location,
    *,
    out: Location | None = None,
    data: Location | None = None,
    model: ModelChoice | None = None,
    **options: Any,
) -> list[Answer]:
    """See `Predictor.predict`. `out` is a new .csv or .parquet file, which gets a row for each answer."""
    file, found = TableFile(out) if out is not None else None, Predictor(run, data=data, model=model).predict(**options)
    if file:
        question = {column: None if options.get(column) is None else str(options[column]) for column in COLUMNS}
        file.write(to_table(found if options.get("queries") is not None else [question | {"answers": found}]))
    return found


def explain(run: Location, *, data: Location | None = None, model: ModelChoice | None = None, **options: Any) -> Answer:
    """See `Predictor.explain`."""
    return Predictor(run, data=data, model=model).explain(**options)


def score(run: Location, triples: Source, *, model: ModelChoice | None = None, **options: Any) -> list[Answer]:
    """See `Predictor.score`."""
    return Predictor(run, model=model).score(triples, **options)


def neighbors(run: Location, entity: str, *, model: ModelChoice | None = None, **options: Any) -> list[Answer]:
    """See `Predictor.neighbors`."""
    return Predictor(run, model=model).neighbors(entity, **options)
