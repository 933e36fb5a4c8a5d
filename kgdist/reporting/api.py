"""`kgdist report`."""

import posixpath
from importlib.resources import files
from typing import Any

import jinja2

from kgdist.data.dataset import SPLITS
from kgdist.errors import require_positive
from kgdist.evaluation.api import evaluate
from kgdist.evaluation.components import ComponentSample
from kgdist.inference.predictor import Predictor
from kgdist.isolation import torch_defaults
from kgdist.models.registry import ModelChoice
from kgdist.reporting.figures import COLOURS, calibration_plot, curves, offset_plot
from kgdist.reporting.samples import sample_predictions
from kgdist.runs.run import Run
from kgdist.scoring.known_graph import KnownGraph
from kgdist.storage import Location
from kgdist.storage.outputs import OutputPage

MOST_POINTS, FEWEST_POINTS, POINTS_IN_ALL = 600, 60, 150_000
CALIBRATED = 1000  # triples


@torch_defaults()
def report(
    run: Location, *, out: Location, data: Location | None = None, limit: int = 20_000, model: ModelChoice | None = None
) -> dict[str, Any]:
    """Write one HTML page that needs no other file. It ranks at most `limit` triples, of test or else of valid."""
    require_positive(limit=limit)
    opened, target = Run(run, model), OutputPage(out)
    graph, summary = KnownGraph(opened, data), opened.summary()
    split = next((name for name in reversed(SPLITS[1:]) if graph.dataset.triples[name]), None)
    sample = ComponentSample(opened, graph, min(MOST_POINTS, max(FEWEST_POINTS, POINTS_IN_ALL // opened.relations)))
    relations = sample.describe(examples=3)
    for relation, (offsets, membership) in zip(relations, sample.offsets(), strict=True):
        relation["plot"] = offset_plot(offsets, membership) if len(relation["components"]) > 1 else None
    predictor, asked = (
        Predictor(run, data=data, model=model),
        graph.sample(split, min(limit, CALIBRATED)) if split else None,
    )
    top_answers = None if asked is None else predictor.finder.top_answers(asked)
    metrics = evaluate(run, data=data, split=split, limit=limit, model=model) if split else {}
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"count": "{:,.0f}".format, "share": "{:.3f}".format, "percent": "{:.0%}".format}
    page = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8")).render(
        title=posixpath.basename(str(opened.folder)),
        run=opened,
        summary=summary,
        triples=graph.dataset.triples,
        curves=curves(summary["history"]),
        metrics=metrics,
        samples=sample_predictions(predictor, graph.training_sample(CALIBRATED) if asked is None else asked),
        calibration=top_answers and calibration_plot(*top_answers),
        relations=sorted(relations, key=lambda relation: -relation["triples"]),
        colours=COLOURS,
    )
    target.write(page.encode(errors="backslashreplace"))
    found = {key: metrics[key] for key in ("trained_on", "warnings") if metrics}
    return {"out": str(target), "relations": len(relations), "split": split, **found}
