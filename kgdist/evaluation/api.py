"""`kgdist evaluate`."""

from functools import partial
from typing import Any

from kgdist.data.dataset import ENTITIES, HEAD, SPLITS, TAIL, read_table
from kgdist.distributed.launch import launch
from kgdist.distributed.team import Team
from kgdist.errors import KgdistError, require_positive, unknown
from kgdist.evaluation.ranking import Ranker, summarise
from kgdist.evaluation.trained import Graph, Trained
from kgdist.runs.run import Run
from kgdist.storage import Location

PROTOCOL = "heads and tails ranked against all entities; filtered by train, valid and test; ties take the mean rank"


def evaluate(
    run: Location, *, data: Location | None = None, split: str = "test", limit: int | None = None, workers: int = 1
) -> dict[str, Any]:
    """The `raw` and `filtered` ranking metrics of a run's best epoch.

    `data` is a dataset to take the triples and filters from, by default the run's own.
    `limit` ranks a sample of that many triples, the same at every call.
    """
    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    require_positive(limit=limit, workers=workers)
    return launch(partial(_evaluate, Run(run), data, split, limit), workers)


def _evaluate(run: Run, data: Location | None, split: str, limit: int | None, team: Team) -> dict[str, Any]:
    trained, graph = Trained(run, team), Graph(run, data)
    if not graph.dataset.triples[split]:
        raise KgdistError(
            f"{graph.dataset.folder} has no {split} triples. Import some with --{split}, or change --split."
        )
    triples = graph.sample(split, limit)
    ranker = Ranker(triples, graph.facts(*SPLITS), run.relations, run.config.model.reciprocal)
    ranks = ranker.rank(trained.model.formula, trained.shards, trained.relations, team.threads())
    is_unseen = read_table(run.folder, ENTITIES, "degree")["degree"].to_numpy() == 0
    return {
        "raw": summarise(ranks.raw),
        "filtered": summarise(ranks.filtered),
        "model": trained.model.name,
        "stage": trained.checkpoint.history[-1]["stage"],
        "epoch": trained.checkpoint.history[-1]["epoch"],
        "split": split,
        "triples": len(triples),
        "with_unseen_entity": int(is_unseen[triples[:, [HEAD, TAIL]]].any(axis=1).sum()),
        "candidates": run.partitions.entities,
        "protocol": PROTOCOL,
    }
