"""A trained model that answers by label."""

import logging
from collections.abc import Iterator
from math import isnan
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor
from torch.nn.functional import normalize

from kgdist.data.dataset import COLUMNS, ENTITIES, HEAD, RELATION, RELATIONS, TAIL, Triples
from kgdist.distributed.process_group import ProcessGroup
from kgdist.errors import KgdistError, require_positive, require_text, unknown
from kgdist.importing.options import Columns
from kgdist.importing.sources import Source, source_name
from kgdist.inference.answers import AnswerFinder, Filters, Found
from kgdist.inference.explanation import Explainer
from kgdist.inference.labels import Labels
from kgdist.inference.reading import read_labels, read_queries, read_triples
from kgdist.isolation import torch_defaults
from kgdist.kernels.spec import NONE, Tables
from kgdist.models.registry import ModelChoice
from kgdist.runs.run import Run
from kgdist.scoring.search import Exclusions, search
from kgdist.scoring.trained_model import TrainedModel
from kgdist.scoring.triples import score_triples
from kgdist.storage import Location

Answer = dict[str, Any]

MOST_HEADS, MOST_TAILS = 20_000, 20  # that are asked, and of each, for a relation's likeliest new triples

logger = logging.getLogger(__name__)


class Predictor:
    """A run's best epoch, on the CPU. A small entity table stays in memory. A large one is read again, a partition
    at a time, for each batch of questions. An entity is given by its label, or by a name that it alone has.

    `data` is a dataset to take known facts from as well, or the run's own after a move.
    `model` is the class of a model of your own, or its `package.module:Class`.
    """

    @torch_defaults()
    def __init__(self, run: Location, *, data: Location | None = None, model: ModelChoice | None = None) -> None:
        self.run = Run(run, model)
        self._trained = trained = TrainedModel(self.run, ProcessGroup(), "cpu")
        trained.keep_if_small()
        self.finder = finder = AnswerFinder(self.run, trained, data)
        self._entities = Labels(self.run.folder, ENTITIES, self.run.partitions.entities, finder.untrained[ENTITIES])
        self._relations = Labels(self.run.folder, RELATIONS, self.run.relations, finder.untrained[RELATIONS])
        self._explainer = Explainer(self.run, trained, finder, self._entities, self._relations)
        for warning in trained.warnings:
            logger.warning(warning)

    @torch_defaults()
    def predict(
        self,
        *,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        queries: Source = None,
        header: bool | None = None,
        top: int = 10,
        exclude_known: bool = False,
        of_type: str | None = None,
        candidates: Source = None,
    ) -> list[Answer]:
        """The best answers for the one of `head`, `relation` and `tail` that is left out, best first. Each has its
        `entity` or `relation`, its `score` and `probability`, its `name` and `type` if it has them, and `known` if
        train has it. A `relation` alone gives its likeliest new triples, each with its `head` and `tail`.

        `queries` is a source of many questions, and each then comes back with its `answers`, or with an `error` too.
        `exclude_known` leaves out the facts of train, valid and test. `of_type` admits only entities of that type.
        Without it, a run trained with `negatives.by_type` admits the types that the relation has in train.
        `candidates` is a list or a file of the only entities to admit.
        """
        require_positive(top=top)
        given, filters = [head, relation, tail], self._filters(exclude_known, of_type, candidates)
        if queries is not None and given.count(None) == 3:
            return self._batch(read_queries(queries, header), source_name(queries, "the queries"), top, filters)
        if queries is not None or not (given.count(None) == 1 or (head is None and tail is None and relation)):
            raise KgdistError("Give two of --head, --relation and --tail, or --relation alone, or else --queries.")
        question = self._ids(_one_row(given))
        return (
            self._answer(question, top, filters)[0]
            if given.count(None) == 1
            else self._new_triples(question, top, filters)
        )

    @torch_defaults()
    def score(self, triples: Source, *, columns: Columns = None, header: bool | None = None) -> list[Answer]:
        """Each of the triples with its `score`, in their order. With reciprocal relations, the mean of the two."""
        table, trained = read_triples(triples, columns, header), self._trained
        ids = self._ids(table, source_name(triples, "the triples"))
        scores = score_triples(trained.model, trained.shards, trained.relations, ids)
        return table.append_column("score", pa.array(scores, pa.float64())).to_pylist()

    @torch_defaults()
    def neighbors(
        self, entity: str, *, top: int = 10, metric: str = "cosine", of_type: str | None = None
    ) -> list[Answer]:
        """The other entities whose vectors are nearest. The `score` is the cosine, or minus the `l2` distance."""
        require_positive(top=top)
        if metric not in ("cosine", "l2"):
            raise unknown("metric", metric, ("cosine", "l2"))
        own, shards = self._entities.ids(pa.array([require_text("The entity", str(entity))])), self._trained.shards
        vector = shards.gather(own)["vector"]

        def scorer(candidates: Tables) -> Iterator[tuple[np.ndarray, Tensor]]:
            points = candidates["vector"]
            if metric == "cosine":
                yield np.zeros(1, dtype=int), normalize(vector) @ points.T / points.norm(dim=1).clamp_min(1e-12)
            else:
                yield np.zeros(1, dtype=int), -(points - vector).norm(dim=1)[None]

        exclusions = self.finder.limited(Exclusions(own, self._entities.untrained), self._filters(False, of_type, None))
        [(ids, scores)] = search(shards.pieces(0), scorer, (min(top, self.run.partitions.entities), exclusions))
        return _described("entity", self._entities, ids, score=scores)[0]

    @torch_defaults()
    def explain(self, *, head: str, relation: str, tail: str, top: int = 5) -> Answer:
        """The evidence for a `triple`, with the `score` and `probability` that `predict` gives its tail.

        `paths` lead from the head to the tail through `triples` of train. A path's `weight` is the share of its pairs
        that the relation joins too. `similar` are the training triples that differ at one end by the most similar
        entity. `component` is the one of TransG or CTransR that fits best, and `names` has the entities' names.
        """
        require_positive(top=top)
        if None in (head, relation, tail):
            raise KgdistError("Give all of --head, --relation and --tail.")
        found = self.finder.tail_of(triple := self._ids(_one_row([head, relation, tail])))
        figures = {"score": found.scores.item(), "probability": _or_none(found.probabilities.item())}
        return figures | {"known": found.is_known.item()} | self._explainer.explain(triple, top)

    @torch_defaults()
    def warm_up(self) -> None:
        """Do now what the first question would have to wait for."""
        entity, relation = (
            own.describe(np.setdiff1d(np.arange(len(own.untrained) + 1), own.untrained)[:1])[0]["label"]
            for own in (self._entities, self._relations)
        )
        if (answers := self.predict(head=entity, relation=relation)) and answers[0]["probability"] is not None:
            self.predict(head=entity, relation=relation, exclude_known=True)

    def _filters(self, exclude_known: bool, of_type: str | None, candidates: Source) -> Filters:
        filters = Filters(exclude_known)
        if of_type is not None:
            self.run.require_types()
            if of_type not in self.run.types:
                raise unknown("type", of_type, self.run.types)
            filters = filters._replace(type=self.run.types.index(of_type))
        if candidates is not None:
            ids, problems = self._entities.find(read_labels(candidates))
            if not (ids != NONE).any():
                raise KgdistError(f"The run can use none of the candidates. {next(iter(problems.values()), '')}")
            if problems:
                logger.warning(f"{len(problems):,} candidates are left out. {next(iter(problems.values()))}")
            filters = filters._replace(candidates=ids[ids != NONE])
        return filters

    def _batch(self, table: pa.Table, origin: str, top: int, filters: Filters) -> list[Answer]:
        rows, questions = [row | {"answers": []} for row in table.to_pylist()], np.full((len(table), 3), NONE, np.int32)
        for column, labels in ((TAIL, self._entities), (RELATION, self._relations), (HEAD, self._entities)):
            given = np.flatnonzero(table.column(column).is_valid())
            questions[given, column], problems = labels.find(table.column(column).drop_null().combine_chunks())
            for row in given[questions[given, column] == NONE]:
                rows[row]["error"] = problems[rows[row][COLUMNS[column]]]
        if not (good := [number for number, row in enumerate(rows) if "error" not in row]):
            self._ids(table, origin)  # fails, with suggestions
        if len(good) < len(rows):
            first = next(row["error"] for row in rows if "error" in row)
            logger.warning(
                f"{len(rows) - len(good):,} of the {len(rows):,} questions in {origin} have no answers. {first}"
            )
        for number, answers in zip(good, self._answer(questions[good], top, filters), strict=True):
            rows[number]["answers"] = answers
        return rows

    def _answer(self, questions: Triples, top: int, filters: Filters) -> list[list[Answer]]:
        is_for_relation, answers = questions[:, RELATION] == NONE, dict[int, list[Answer]]()
        if is_for_relation.any():
            if filters.type is not None or filters.candidates is not None:
                raise KgdistError("--type and --candidates are for entities, and a relation is asked for.")
            found = self.finder.relations(questions[is_for_relation], top, filters.exclude_known)
            answers |= zip(np.flatnonzero(is_for_relation), _answers("relation", self._relations, found), strict=True)
        if not is_for_relation.all():
            found = self.finder.ends(questions[~is_for_relation], top, filters)
            answers |= zip(np.flatnonzero(~is_for_relation), _answers("entity", self._entities, found), strict=True)
        return [answers[number] for number in range(len(questions))]

    def _new_triples(self, question: Triples, top: int, filters: Filters) -> list[Answer]:
        relation = question[0, RELATION]
        heads = np.unique(np.concatenate([t[t[:, RELATION] == relation, HEAD] for t in self.finder.graph.trained_on()]))
        questions = question.repeat(min(len(heads), MOST_HEADS), axis=0)
        questions[:, HEAD] = np.random.default_rng(0).permutation(heads)[:MOST_HEADS]
        found = self.finder.ends(questions, min(top, MOST_TAILS), filters._replace(exclude_known=True))
        best = np.lexsort([-found.scores.ravel(), -np.nan_to_num(found.probabilities).ravel()])[:top]
        best = best[found.ids.ravel()[best] != NONE]
        ends = (
            self._entities.describe(ids)
            for ids in (questions[best // found.ids.shape[1], HEAD], found.ids.ravel()[best])
        )
        label = self._relations.describe(question[:, RELATION])[0]["label"]
        return [
            {
                "head": head["label"],
                "relation": label,
                "tail": tail["label"],
                "score": score,
                "probability": _or_none(chance),
            }
            | {f"{end}_name": own["name"] for end, own in (("head", head), ("tail", tail)) if "name" in own}
            for head, tail, score, chance in zip(
                *ends, *(part.ravel()[best].tolist() for part in found[1:3]), strict=True
            )
        ]

    def _ids(self, table: pa.Table, origin: str = "") -> Triples:
        """NONE where a label is left out."""
        triples = np.full((len(table), 3), NONE, dtype=np.int32)
        for labels, columns in ((self._entities, [HEAD, TAIL]), (self._relations, [RELATION])):
            given = pa.concat_arrays([chunk for column in columns for chunk in table.column(column).chunks])
            column, row = np.divmod(np.flatnonzero(given.is_valid().to_numpy(zero_copy_only=False)), len(table))
            triples[row, np.array(columns)[column]] = labels.ids(given.drop_null(), origin)
        return triples


def _one_row(given: list[Any]) -> pa.Table:
    labels = (v if v is None else require_text(f"--{k}", str(v)) for k, v in zip(COLUMNS, given, strict=True))
    return pa.table([pa.array([label], pa.large_string()) for label in labels], names=COLUMNS)


def _or_none(probability: float) -> float | None:
    return None if isnan(probability) else probability


def _answers(kind: str, labels: Labels, found: Found) -> list[list[Answer]]:
    answers = _described(
        kind, labels, found.ids, score=found.scores, probability=found.probabilities, known=found.is_known
    )
    for answer in (answer for own in answers for answer in own):
        answer["probability"] = _or_none(answer["probability"])
        if not answer["known"]:
            del answer["known"]
    return answers


def _described(kind: str, labels: Labels, ids: np.ndarray, **figures: np.ndarray) -> list[list[Answer]]:
    """[n, top] -> each row's answers with their figures, by falling score, and without NONE."""
    exists, answers = ids != NONE, [list[Answer]() for _ in ids]
    columns = (values[exists].tolist() for values in figures.values())
    for question, row, *own in zip(exists.nonzero()[0], labels.describe(ids[exists]), *columns, strict=True):
        answers[question].append({kind: row.pop("label"), **dict(zip(figures, own, strict=True)), **row})
    return [sorted(own, key=lambda answer: (-answer["score"], answer[kind])) for own in answers]
