"""`kgdist evaluate` and `kgdist classify`."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kgdist.arrays import groups
from kgdist.config import Config
from kgdist.data.dataset import ENTITIES, HEAD, RELATION, RELATIONS, SPLITS, TAIL, Triples, read_table
from kgdist.distributed.launch import launch
from kgdist.distributed.process_group import ProcessGroup
from kgdist.errors import require_positive, unknown
from kgdist.evaluation.baselines import MOST_COUNTED, frequency_ranks
from kgdist.evaluation.breakdowns import SIDES, break_down
from kgdist.evaluation.classification import fit_thresholds, is_right, label
from kgdist.evaluation.ranking import Ranker
from kgdist.evaluation.with_paths import rank_with_paths
from kgdist.isolation import torch_defaults
from kgdist.models.registry import ModelChoice
from kgdist.rules.model import PathModel
from kgdist.runs.run import Run
from kgdist.scoring.known_graph import KnownGraph
from kgdist.scoring.search import Bonus
from kgdist.scoring.trained_model import TrainedModel
from kgdist.scoring.triples import score_triples
from kgdist.storage import Location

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
    relations: Sequence[str] = (),
    side: str | None = None,
    workers: int = 1,
    device: str | None = None,
    model: ModelChoice | None = None,
) -> dict[str, Any]:
    """The `raw` and `filtered` ranking metrics of a run's best epoch and those of a frequency `baseline`, and the same
    `by_side`, `by_relation`, `by_category` and `by_degree`. After `paths` there are also those `without_paths`.

    `data` is a dataset to take the triples and filters from, by default the run's own.
    `relations` and `side`, which is head or tail, limit the figures to those questions.
    `limit` ranks a sample of that many triples, the same at every call.
    `typed` ranks each answer only against the entities of its own type. By default it does if the run was
    trained with `negatives.by_type`. `trained_on` counts the ranked triples that the run was trained on.
    `device` is auto, cpu or cuda. By default it is auto, unless the run has the setting `device=cpu`.
    """
    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    if side not in SIDES:
        raise unknown("side", str(side), ("head", "tail"))
    require_positive(limit=limit, workers=workers)
    opened = Run(run, model)
    typed = opened.config.negatives.by_type if typed is None else typed
    if typed:
        opened.require_types()
    asked = _Asked(split, limit, typed, [relations] if isinstance(relations, str) else list(relations), side)
    return _on_workers(partial(_evaluate, opened, data, asked, device), opened, workers)


def _on_workers(work: Callable[[ProcessGroup], dict[str, Any]], run: Run, workers: int) -> dict[str, Any]:
    timeout = max(run.config.timeout, Config().timeout)
    result = launch(work, Config.from_settings({"workers": workers, "timeout": timeout, "restarts": 0}))
    for warning in result["warnings"]:
        logger.warning(warning)
    return result


class _Asked(NamedTuple):
    split: str
    limit: int | None
    typed: bool
    relations: list[str]
    side: str | None


def _evaluate(
    run: Run, data: Location | None, asked: _Asked, device: str | None, world: ProcessGroup
) -> dict[str, Any]:
    trained, graph = TrainedModel(run, world, device, any_stage=True), KnownGraph(run, data)
    triples, types = (
        graph.sample(asked.split, asked.limit, asked.relations),
        run.entity_types() if asked.typed else None,
    )
    ranker = Ranker(triples, graph.facts(), run.relations, run.config.model.reciprocal, types)
    ranks = ranker.rank(trained.model.ranking_formula, trained.shards, trained.relations, trained.backend)._asdict()

    def baseline() -> np.ndarray:
        train = graph.training_sample(MOST_COUNTED)
        return frequency_ranks(triples, train, ranker.known, run.relations, run.partitions.entities, types)

    def bonus() -> Bonus | None:
        steps = np.concatenate([triples[:, RELATION], triples[:, RELATION] + run.relations])
        return paths.bonus(ranker.queries.known.numpy(), steps) if (paths := PathModel.load(run, trained)) else None

    ranks["baseline"] = world.run_on_leader(baseline)
    if raised := world.run_on_leader(bonus):
        ranks |= rank_with_paths(trained, ranker, raised)._asdict() | {"without_paths": ranks["filtered"]}
    protocol = PROTOCOL.replace("all entities", "all entities of their type") if asked.typed else PROTOCOL
    return {
        **break_down(run, ranks, triples, asked.side),
        **_circumstances(run, trained, graph, triples, asked.split),
        "split": asked.split,
        "triples": len(triples),
        "candidates": run.partitions.entities,
        "protocol": protocol.replace("heads and tails", f"{asked.side}s") if asked.side else protocol,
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
