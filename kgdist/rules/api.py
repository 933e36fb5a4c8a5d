"""`kgdist paths`."""

from itertools import chain
from typing import Any

import numpy as np
import torch

from kgdist.arrays import NONE
from kgdist.data.dataset import RELATIONS, Triples, read_table
from kgdist.distributed.process_group import ProcessGroup
from kgdist.isolation import torch_defaults
from kgdist.models.ptranse import PTransE
from kgdist.models.registry import ModelChoice
from kgdist.rules.evidence import RESOURCE_TERMS, TERMS, PathFinder
from kgdist.rules.fitting import Examples, fit_weights
from kgdist.rules.mining import MOST_TRIPLES, Rules, index_edges, mine_rules
from kgdist.rules.model import PathModel
from kgdist.runs.run import Run
from kgdist.scoring.known_graph import KnownGraph
from kgdist.scoring.queries import find_known_answers, is_known_answer, queries_for_both_sides
from kgdist.scoring.search import Exclusions, model_scorer, search
from kgdist.scoring.trained_model import TrainedModel
from kgdist.scoring.triples import score_candidates
from kgdist.storage import Location

MOST_EXAMPLES = 10_000  # triples of valid
RIVALS = 100  # the model's own best answers, which compete with those of the paths
SHOWN = 3


@torch_defaults()
def paths(run: Location, *, data: Location | None = None, model: ModelChoice | None = None) -> dict[str, Any]:
    """Learn which paths in train predict each relation, weigh them on valid, and store them in the run.

    `predict` and `evaluate` then use both. Returns the number of `rules`, and the `best` of each relation.
    """
    opened = Run(run, model)
    trained, graph = TrainedModel(opened, ProcessGroup(), "cpu"), KnownGraph(opened, data)
    valid, triples = graph.sample("valid", MOST_EXAMPLES), graph.training_sample(MOST_TRIPLES)
    edges = index_edges(triples, opened.partitions.entities, opened.relations)
    finder = PathFinder(edges, mine_rules(edges))
    weights = fit_weights(_examples(opened, trained, finder, valid, graph), 2 * opened.relations)
    PathModel(opened, triples, finder.rules, weights).save(trained)
    labels = read_table(opened.folder, RELATIONS, "label")["label"].to_pylist()
    return {
        "run": str(opened.folder),
        "rules": len(finder.rules.step),
        "triples": len(triples),
        "fitted_on": len(valid),
        "best": {label: _described(finder.rules.of(step), labels) for step, label in enumerate(labels)},
    }


def store_own_paths(run: Run, graph: KnownGraph) -> None:
    """Give a run the paths that are part of its model's score, unless it has paths for its epoch already."""
    trained = TrainedModel(run, ProcessGroup(), "cpu")
    if not isinstance(trained.model, PTransE) or PathModel.load(run, trained, warns=False):
        return
    triples = graph.training_sample(MOST_TRIPLES)
    rules = mine_rules(edges := index_edges(triples, run.partitions.entities, run.relations), longest=2)
    fits = trained.model.path_fits(trained.relations["vector"], *map(torch.from_numpy, rules[:2])).numpy()
    finder = PathFinder(edges, rules._replace(confidence=rules.confidence * fits))
    weights = np.zeros((2 * run.relations, TERMS), np.float32)
    weights[:, RESOURCE_TERMS] = 1
    if graph.dataset.triples["valid"]:
        examples = _examples(run, trained, finder, graph.sample("valid", MOST_EXAMPLES), graph)
        own = examples.terms[:, [0, *np.add(RESOURCE_TERMS, 1)]]
        weights[:, RESOURCE_TERMS] = fit_weights(examples._replace(terms=np.ascontiguousarray(own)), len(weights))
    PathModel(run, triples, finder.rules, weights).save(trained)


def _examples(run: Run, trained: TrainedModel, finder: PathFinder, valid: Triples, graph: KnownGraph) -> Examples:
    """The candidates are the answer, those with evidence, and the model's best. Test is not read, even to filter."""
    trained.keep_if_small()
    asked = queries_for_both_sides(torch.from_numpy(valid.copy()), run.relations, run.config.model.reciprocal)
    steps = queries_for_both_sides(torch.from_numpy(valid.copy()), run.relations, reciprocal=True).relation.numpy()
    known, answers, count = asked.known.numpy(), asked.answer.numpy(), run.partitions.entities
    facts = find_known_answers(valid, chain([graph.sample("valid", None)], graph.training_triples()), run.relations)
    exclusions = Exclusions(known, np.empty(0, int), facts)
    if run.config.negatives.by_type:
        types = run.entity_types()
        exclusions = exclusions._replace(types=types, is_allowed=np.arange(len(run.types) + 1) == types[answers, None])
    scorer = model_scorer(trained.model, trained.relations, trained.shards.gather(known), asked)
    [(rivals, _)] = search(trained.shards.pieces(0), scorer, (min(RIVALS, count), exclusions))
    evidence = finder.evidence(known, steps)
    ids = np.hstack([evidence.ids, rivals, answers[:, None]])

    keys = np.arange(len(ids))[:, None] * count + ids
    counts = np.zeros(ids.shape, bool)
    counts.flat[np.unique(np.where(ids == NONE, NONE, keys), return_index=True)[1]] = True  # the first of each
    is_fact = is_known_answer(facts, ids)
    counts &= (ids != NONE) & (~is_fact | (ids == answers[:, None]))
    if exclusions.types is not None:
        counts &= types[ids] == types[answers, None]
    terms = np.zeros((len(ids), 1 + TERMS, ids.shape[1]), np.float32)
    scores = score_candidates(trained.model, trained.shards, trained.relations, asked, np.where(counts, ids, NONE))
    terms[:, 0] = np.where(counts, scores - scores.max(axis=1, keepdims=True), 0)
    terms[:, 1:, : evidence.ids.shape[1]] = evidence.terms.swapaxes(1, 2)
    return Examples(steps.astype(np.int64), terms, counts, (ids == answers[:, None]).argmax(axis=1))


def _described(rules: Rules, labels: list[str]) -> list[dict[str, Any]]:
    def steps(path: list[int]) -> list[dict[str, Any]]:
        return [{"relation": labels[s % len(labels)], "backwards": s >= len(labels)} for s in path if s != NONE]

    shown = zip(rules.path[:SHOWN].tolist(), rules.confidence.tolist(), strict=False)
    return [{"confidence": confidence, "path": steps(path)} for path, confidence in shown]
