"""`kgdist extract`."""

import logging
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from kgdist.errors import KgdistError, require_positive, unknown
from kgdist.extraction import ranking
from kgdist.extraction.features import features
from kgdist.extraction.knowledge import Knowledge, Pair
from kgdist.extraction.mentions import NO_RELATION, Mention, parse_roles, read_mentions
from kgdist.extraction.sm2r import Sm2r
from kgdist.importing.files import require_outside
from kgdist.importing.sources import Source
from kgdist.isolation import torch_defaults
from kgdist.kernels.spec import NONE
from kgdist.models.registry import ModelChoice
from kgdist.runs.run import Run
from kgdist.storage import Location
from kgdist.storage.outputs import OutputFolder
from kgdist.storage.tables import write_csv

FACTS, EXACT_FACTS, CURVES = "facts.csv", "facts.parquet", "precision_recall.csv"
SHOWN = 10

logger = logging.getLogger(__name__)


class Fact(NamedTuple):
    """A triple that the text model proposes."""

    head: str
    relation: str
    tail: str
    text_score: float
    sentence: str  # the one that speaks for it most


@torch_defaults()
def extract(
    sentences: Source,
    *,
    train: Source,
    out: Location,
    run: Location | None = None,
    data: Location | None = None,
    combine: str = "average",
    weight: float = 0.5,
    top: int = 10,
    columns: str | None = None,
    header: bool | None = None,
    epochs: int = 20,
    seed: int = 0,
    model: ModelChoice | None = None,
) -> dict[str, Any]:
    """Train a text model on `train`, and write the facts that it finds in `sentences` to the folder `out`.

    Both tables have the columns head, tail and sentence. If `train` has no relation column, the graph of `run`
    labels it. If `sentences` has one, it is taken as the truth, and precision-recall curves are written too.
    """
    if combine not in ("average", "top"):
        raise unknown("--combine", combine, ("average", "top"))
    if not 0 <= weight <= 1 or seed < 0:
        raise KgdistError(f"--weight must be between 0 and 1 and --seed at least 0, and they are {weight} and {seed}.")
    require_positive(top=top, epochs=epochs)
    output = OutputFolder(out, "extract", last=FACTS)
    require_outside(output.folder, sentences, train)
    output.check()
    knowledge = None if run is None else Knowledge(Run(run, model), data)
    for warning in knowledge.warnings if knowledge else ():
        logger.warning(warning)
    roles = parse_roles(columns)
    examples, mentions = (
        read_mentions("train", train, roles, header),
        read_mentions("sentences", sentences, roles, header),
    )

    pairs = list(dict.fromkeys(map(_pair, mentions)))
    facts = _propose(_labelled(examples, knowledge), mentions, epochs, np.random.default_rng(seed))
    scores = {"text": np.array([fact.text_score for fact in facts])}
    result: dict[str, Any] = {"out": str(output.folder), "pairs": len(pairs)}
    known: dict[Pair, list[str]] = {}
    leaked: set[Pair] = set()
    if knowledge:
        scores["combined"] = _combine(facts, scores["text"], knowledge, combine, weight, top)
        known = knowledge.trained_relations(list({*pairs, *(pair[::-1] for pair in pairs)}))
        leaked = {pair for pair in pairs if pair in known or pair[::-1] in known}
        in_graph = int((knowledge.ids(pairs) != NONE).all(axis=1).sum())
        result |= {"pairs_in_graph": in_graph, "pairs_trained_on": len(leaked)}

    final = scores.get("combined", scores["text"])
    ranked = [
        facts[index]._asdict() | {"score": float(final[index])}
        for index in np.argsort(-final, kind="stable")
        if facts[index].relation not in known.get(_pair(facts[index]), ())
    ]
    table = pa.table({name: [fact[name] for fact in ranked] for name in ("score", *Fact._fields)})
    with output.replacing():
        _write_csv(output, FACTS, table)
        with output.create(EXACT_FACTS) as file:
            pq.write_table(table, file)
        areas = _measure(output, facts, scores, mentions, leaked)
    return result | {"facts": len(ranked), "average_precision": areas, "best": ranked[:SHOWN]}


def _pair(row: Mention | Fact) -> Pair:
    return row.head, row.tail


def _labelled(examples: list[Mention], knowledge: Knowledge | None) -> list[Mention]:
    """Distant supervision: a sentence with no relation states each one that the graph has for its pair."""
    if not (bare := [mention for mention in examples if mention.relation is None]):
        return examples
    if knowledge is None:
        raise KgdistError("The train sentences have no relation column. Add one, or give --run to label them.")
    known = knowledge.trained_relations(list(set(map(_pair, bare))))
    return [
        mention._replace(relation=relation)
        for mention in examples
        for relation in ([mention.relation] if mention.relation else known.get(_pair(mention), [NO_RELATION]))
    ]


def _propose(examples: list[Mention], mentions: list[Mention], epochs: int, rng: np.random.Generator) -> list[Fact]:
    """For each pair, the relation with the highest sum of scores over its mentions, unless that is NA."""
    relations, labels = np.unique([str(mention.relation) for mention in examples] + [NO_RELATION], return_inverse=True)
    if len(relations) == 1:
        raise KgdistError(f"Every train sentence has the relation {NO_RELATION}, so there is nothing to learn.")
    model = Sm2r(encoded := list(map(features, examples)), len(relations), rng)
    model.fit(encoded, labels[:-1], epochs, rng)
    scores = model.scores(list(map(features, mentions)))
    rows: dict[Pair, list[int]] = {}
    for row, mention in enumerate(mentions):
        rows.setdefault(_pair(mention), []).append(row)
    facts = []
    for (head, tail), own in rows.items():
        best = (totals := scores[own].sum(axis=0)).argmax()
        if relations[best] != NO_RELATION:
            sentence = mentions[own[scores[own, best].argmax()]].sentence
            facts.append(Fact(head, str(relations[best]), tail, float(totals[best]), sentence))
    return facts


def _combine(
    facts: list[Fact], text: np.ndarray, knowledge: Knowledge, how: str, weight: float, top: int
) -> np.ndarray:
    """Where the graph lacks an entity or the relation, it gives no bonus and has an average opinion."""
    rows = {label: row for row, label in enumerate(knowledge.relations) if row not in knowledge.untrained_relations}
    ids, relation = knowledge.ids(list(map(_pair, facts))), np.array([rows.get(f.relation, NONE) for f in facts], int)
    covered = (ids != NONE).all(axis=1) & (relation != NONE)
    graph, combined = knowledge.scores(ids[covered]), text.copy()
    if how == "top":
        combined[covered] = ranking.with_top_bonus(text[covered], graph, relation[covered], top)
    else:
        combined = (1 - weight) * ranking.standardised(text)
        combined[covered] += weight * ranking.plausibility(graph, relation[covered])
    return combined


def _measure(
    output: OutputFolder, facts: list[Fact], scores: dict[str, np.ndarray], mentions: list[Mention], leaked: set[Pair]
) -> dict[str, float]:
    """Write the curves, and return their areas. Pairs that the graph model was trained on would flatter it."""
    truth = {
        (m.head, m.relation, m.tail)
        for m in mentions
        if m.relation not in (None, NO_RELATION) and _pair(m) not in leaked
    }
    if not truth:
        return {}
    fair = np.array([_pair(fact) not in leaked for fact in facts], dtype=bool)
    is_true = np.array([fact[:3] in truth for fact in facts], dtype=bool)
    curves = {name: ranking.precision_recall(score[fair], is_true[fair], len(truth)) for name, score in scores.items()}
    columns = {
        f"{name}_{axis}": values
        for name, curve in curves.items()
        for axis, values in zip(("precision", "recall"), curve, strict=True)
    }
    _write_csv(output, CURVES, pa.table({"facts": np.arange(1, fair.sum() + 1), **columns}))
    return {name: ranking.average_precision(*curve) for name, curve in curves.items()}


def _write_csv(output: OutputFolder, name: str, table: pa.Table) -> None:
    with output.create(name) as file:
        write_csv(table, file)
