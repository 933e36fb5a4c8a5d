"""`kgdist evaluate` and `kgdist classify`."""

from functools import partial
from typing import Any

import numpy as np

from kgdist.arrays import groups
from kgdist.config import Config
from kgdist.data.dataset import ENTITIES, HEAD, RELATION, RELATIONS, SPLITS, TAIL, fan_outs, read_table
from kgdist.data.vocabulary import describe
from kgdist.distributed.launch import launch
from kgdist.distributed.team import Team
from kgdist.errors import require_positive, unknown
from kgdist.evaluation.classification import fit_thresholds, is_right, label
from kgdist.evaluation.ranking import Metrics, Ranker, Ranks, summarise
from kgdist.evaluation.scoring import score_triples
from kgdist.evaluation.trained import Graph, Trained
from kgdist.runs.run import Run
from kgdist.storage import Location

CATEGORIES = ("1-1", "1-N", "N-1", "N-N")
MANY = 1.5  # tails per head, or heads per tail
PROTOCOL = "heads and tails ranked against all entities; filtered by train, valid and test; ties take the mean rank"


def evaluate(
    run: Location,
    *,
    data: Location | None = None,
    split: str = "test",
    limit: int | None = None,
    typed: bool = False,
    workers: int = 1,
) -> dict[str, Any]:
    """The `raw` and `filtered` ranking metrics of a run's best epoch, and the same `by_side`, `by_relation`
    and `by_category`.

    `data` is a dataset to take the triples and filters from, by default the run's own.
    `limit` ranks a sample of that many triples, the same at every call.
    `typed` ranks each answer only against the entities of its own type.
    """
    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    require_positive(limit=limit, workers=workers)
    opened = Run(run)
    if typed:
        opened.require_types()
    return launch(partial(_evaluate, opened, data, split, limit, typed), _for_reading(opened, workers))


def _for_reading(run: Run, workers: int) -> Config:
    return Config(workers=workers, timeout=max(run.config.timeout, Config().timeout), restarts=0)


def _evaluate(
    run: Run, data: Location | None, split: str, limit: int | None, typed: bool, team: Team
) -> dict[str, Any]:
    trained, graph = Trained(run, team), Graph(run, data)
    triples = graph.sample(split, limit)
    ranker = Ranker(
        triples, graph.facts(*SPLITS), run.relations, run.config.model.reciprocal, run.entity_types() if typed else None
    )
    ranks = ranker.rank(trained.model.ranking_formula, trained.shards, trained.relations, trained.engine)
    is_unseen = describe(run.folder, ENTITIES, triples[:, [HEAD, TAIL]], "degree")["degree"].to_numpy() == 0
    return {
        **_both(ranks, ...),
        **_breakdowns(run, ranks, triples[:, RELATION]),
        **_origin(run, trained),
        "split": split,
        "triples": len(triples),
        "with_unseen_entity": int(is_unseen.reshape(-1, 2).any(axis=1).sum()),
        "candidates": run.partitions.entities,
        "protocol": PROTOCOL.replace("all entities", "all entities of their type") if typed else PROTOCOL,
    }


def _origin(run: Run, trained: Trained) -> dict[str, Any]:
    return {"model": run.config.model.name, "stage": trained.epoch["stage"], "epoch": trained.epoch["epoch"]}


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


def classify(run: Location, *, data: Location | None = None, workers: int = 1) -> dict[str, Any]:
    """The `accuracy` with which a run tells the true test triples from the false, and the same `by_relation`.

    Thresholds are fitted on valid alone. A split with no false triples gets a made one for each true one.
    """
    require_positive(workers=workers)
    return launch(partial(_classify, opened := Run(run), data), _for_reading(opened, workers))


def _classify(run: Run, data: Location | None, team: Team) -> dict[str, Any]:
    trained, graph = Trained(run, team), Graph(run, data)
    facts, entities = partial(graph.facts, *SPLITS), run.partitions.entities
    valid, test = (
        label(graph.sample(s, None), graph.falsehoods(s), facts, entities, SPLITS.index(s)) for s in SPLITS[1:]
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
        **_origin(run, trained),
    }
