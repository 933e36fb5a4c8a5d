"""`kgdist evaluate` and `kgdist classify`."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kgdist.arrays import groups
from kgdist.config import Config
from kgdist.data.dataset import ENTITIES, HEAD, RELATION, RELATIONS, SPLITS, TAIL, Triples, fan_outs, read_table
from kgdist.distributed.launch import launch
from kgdist.distributed.process_group import ProcessGroup
from kgdist.errors import require_positive, unknown
from kgdist.evaluation.classification import fit_thresholds, is_right, label
from kgdist.evaluation.ranking import Metrics, Ranker, Ranks, summarise
from kgdist.isolation import torch_defaults
from kgdist.models.registry import ModelChoice
from kgdist.runs.run import Run
from kgdist.scoring.known_graph import KnownGraph
from kgdist.scoring.trained_model import TrainedModel
from kgdist.scoring.triples import score_triples
from kgdist.storage import Location

CATEGORIES = ("1-1", "1-N", "N-1", "N-N")
MANY = 1.5  # tails per head, or heads per tail
PROTOCOL = "heads and tails ranked against all entities; filtered by train, valid and test; ties take the mean rank"

logger = logging.getLogger(__name__)


@torch_defaults()
def evaluate(
    run: Location,
    *,
    data: Location | None = None,
    split: str = "test",
    limit: int | None = None,
    typed: bool | None = None,
    workers: int = 1,
    device: str | None = None,
    model: ModelChoice | None = None,
) -> dict[str, Any]:
    """The `raw` and `filtered` ranking metrics of a run's best epoch, and the same `by_side`, `by_relation`
    and `by_category`.

    `data` is a dataset to take the triples and filters from, by default the run's own.
    `limit` ranks a sample of that many triples, the same at every call.
    `typed` ranks each answer only against the entities of its own type. By default it does if the run was
    trained with `negatives.by_type`. `trained_on` counts the ranked triples that the run was trained on.
    `device` is auto, cpu or cuda. By default it is auto, unless the run has the setting `device=cpu`.
    """
    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    require_positive(limit=limit, workers=workers)
    opened = Run(run, model)
    typed = opened.config.negatives.by_type if typed is None else typed
    if typed:
        opened.require_types()
    return _on_workers(partial(_evaluate, opened, data, split, limit, typed, device), opened, workers)


def _on_workers(work: Callable[[ProcessGroup], dict[str, Any]], run: Run, workers: int) -> dict[str, Any]:
    timeout = max(run.config.timeout, Config().timeout)
    result = launch(work, Config.from_settings({"workers": workers, "timeout": timeout, "restarts": 0}))
    for warning in result["warnings"]:
        logger.warning(warning)
    return result


def _evaluate(
    run: Run, data: Location | None, split: str, limit: int | None, typed: bool, device: str | None, world: ProcessGroup
) -> dict[str, Any]:
    trained, graph = TrainedModel(run, world, device, any_stage=True), KnownGraph(run, data)
    triples = graph.sample(split, limit)
    ranker = Ranker(
        triples, graph.facts(), run.relations, run.config.model.reciprocal, run.entity_types() if typed else None
    )
    ranks = ranker.rank(trained.model.ranking_formula, trained.shards, trained.relations, trained.backend)
    return {
        **_both(ranks, ...),
        **_breakdowns(run, ranks, triples[:, RELATION]),
        **_circumstances(run, trained, graph, triples, split),
        "split": split,
        "triples": len(triples),
        "candidates": run.partitions.entities,
        "protocol": PROTOCOL.replace("all entities", "all entities of their type") if typed else PROTOCOL,
    }


def _circumstances(run: Run, trained: TrainedModel, graph: KnownGraph, triples: Triples, split: str) -> dict[str, Any]:
    """What is needed to judge figures on these triples."""
    trained_on = graph.count_trained_on(triples, split)
    return {
        "model": run.config.model.name,
        "stage": trained.epoch["stage"],
        "epoch": trained.epoch["epoch"],
        "with_unseen_entity": int(np.isin(triples[:, [HEAD, TAIL]], run.untrained(ENTITIES)).any(axis=1).sum()),
        "with_unseen_relation": int(np.isin(triples[:, RELATION], run.untrained(RELATIONS)).sum()),
        "trained_on": trained_on,
        "warnings": [*trained.warnings, *graph.warnings, *graph.leak_warnings(trained_on, len(triples), split)],
    }


def _both(ranks: Ranks, index: Any) -> dict[str, Metrics]:
    return {"raw": summarise(ranks.raw[index]), "filtered": summarise(ranks.filtered[index])}


def _breakdowns(run: Run, ranks: Ranks, relation: np.ndarray) -> dict[str, Any]:
    def sides(members: np.ndarray) -> dict[str, Any]:
        return {"head": _both(ranks, (1, members)), "tail": _both(ranks, (0, members))}

    def part(members: np.ndarray) -> dict[str, Any]:
        return {"triples": len(members), **_both(ranks, (slice(None), members)), **sides(members)}

    table = read_table(run.folder, RELATIONS)
    labels, (many_tails, many_heads) = table["label"].to_pylist(), fan_outs(table) >= MANY
    category = np.array(CATEGORIES)[many_tails + 2 * many_heads]
    return {
        "by_side": sides(np.arange(len(relation))),
        "by_relation": {labels[r]: part(members) | {"category": str(category[r])} for r, members in groups(relation)},
        "by_category": {CATEGORIES[c]: part(members) for c, members in groups((many_tails + 2 * many_heads)[relation])},
    }


@torch_defaults()
def classify(
    run: Location,
    *,
    data: Location | None = None,
    workers: int = 1,
    device: str | None = None,
    model: ModelChoice | None = None,
) -> dict[str, Any]:
    """The `accuracy` with which a run tells the true test triples from the false, and the same `by_relation`.

    Thresholds are fitted on valid alone. A split with no false triples gets a made one for each true one.
    """
    require_positive(workers=workers)
    return _on_workers(partial(_classify, opened := Run(run, model), data, device), opened, workers)


def _classify(run: Run, data: Location | None, device: str | None, world: ProcessGroup) -> dict[str, Any]:
    trained, graph = TrainedModel(run, world, device, any_stage=True), KnownGraph(run, data)
    facts, entities = graph.facts, run.partitions.entities
    valid, test = (
        label(graph.sample(s, None), graph.false_triples(s), facts, entities, SPLITS.index(s)) for s in SPLITS[1:]
    )
    score = partial(score_triples, trained.model, trained.shards, trained.relations)
    valid_scores = score(valid.triples)
    thresholds = fit_thresholds(valid, valid_scores, run.relations)
    right = is_right(test, score(test.triples), thresholds)
    labels = read_table(run.folder, RELATIONS)["label"].to_pylist()
    return {
        "accuracy": float(right.mean()),
        "valid_accuracy": float(is_right(valid, valid_scores, thresholds).mean()),
        "triples": len(right),
        "made_negatives": {"valid": valid.made, "test": test.made},
        "by_relation": {
            labels[r]: {
                "accuracy": float(right[members].mean()),
                "triples": len(members),
                "threshold": float(np.nan_to_num(thresholds[r])),
            }
            for r, members in groups(test.triples[:, RELATION])
        },
        **_circumstances(run, trained, graph, test.triples[test.truth], "test"),
    }
