"""A trained model that answers by label."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from kgdist import machine
from kgdist.data.dataset import COLUMNS, ENTITIES, HEAD, RELATION, RELATIONS, TAIL, Triples, read_table
from kgdist.data.partitions import Partitions
from kgdist.distributed.process_group import ProcessGroup
from kgdist.errors import KgdistError, require_positive, require_text, unknown
from kgdist.importing.sources import Source, source_name
from kgdist.inference.labels import Labels
from kgdist.inference.reading import read_queries, read_triples
from kgdist.isolation import torch_defaults
from kgdist.kernels.cpu.membership import is_among
from kgdist.kernels.spec import NONE, KnownAnswers, Side, Tables
from kgdist.models.registry import ModelChoice
from kgdist.rules.model import PathModel
from kgdist.runs import answer_types
from kgdist.runs.run import Run
from kgdist.scoring.known_graph import KnownGraph
from kgdist.scoring.queries import find_known_answers, make_queries
from kgdist.scoring.search import Exclusions, blocks, model_scorer, search
from kgdist.scoring.trained_model import TrainedModel
from kgdist.scoring.triples import score_candidates, score_triples
from kgdist.sharding.partition_shards import PartitionShards
from kgdist.storage import Location

Answer = dict[str, Any]

MOST_KEPT_BYTES = 1 << 28

logger = logging.getLogger(__name__)


class Predictor:
    """A run's best epoch, on the CPU. A small entity table stays in memory. A large one is read again, a partition
    at a time, for each batch of questions.

    `data` is a dataset to take known facts from as well, or the run's own after a move.
    `model` is the class of a model of your own, or its `package.module:Class`.
    """

    @torch_defaults()
    def __init__(self, run: Location, *, data: Location | None = None, model: ModelChoice | None = None) -> None:
        self.run, self._data = Run(run, model), data
        trained, count = TrainedModel(self.run, ProcessGroup(), "cpu"), self.run.partitions.entities
        self._model, self._relations, self._shards = trained.model, trained.relations, trained.shards
        self._entities = Labels(self.run.folder, ENTITIES, count, self.run.untrained(ENTITIES))
        self._relation_labels = Labels(self.run.folder, RELATIONS, self.run.relations, self.run.untrained(RELATIONS))
        self._paths = PathModel.load(self.run, trained)
        for warning in trained.warnings:
            logger.warning(warning)
        if trained.entity_schema.size(count) <= min(MOST_KEPT_BYTES, machine.memory_bytes() / 8):
            whole = self._shards.gather(np.arange(count))
            self._shards = PartitionShards(
                ProcessGroup(), Partitions(count, 1), lambda _: whole, trained.entity_schema, self._shards.device
            )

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
    ) -> list[Answer]:
        """The best answers for the one of `head`, `relation` and `tail` that is left out, best first. Each has its
        `entity` or `relation`, its `score`, and its `name` and `type` if it has them.

        `queries` is a source of many such questions, and each then comes back with its `answers`.
        `exclude_known` leaves out the facts of train, valid and test. `of_type` admits only entities of that type.
        Without it, a run trained with `negatives.by_type` admits the types that the relation has in train.
        """
        require_positive(top=top)
        given = [head, relation, tail]
        if given.count(None) != (1 if queries is None else 3):
            raise KgdistError("Give two of --head, --relation and --tail, or else --queries.")
        if queries is None:
            labels = (v if v is None else require_text(f"--{k}", str(v)) for k, v in zip(COLUMNS, given, strict=True))
            table = pa.table([pa.array([label], pa.large_string()) for label in labels], names=COLUMNS)
        else:
            table = read_queries(queries, header)
        triples = self._ids(table, "" if queries is None else source_name(queries, "the queries"))
        answers: list[list[Answer]] = [[] for _ in triples]
        is_for_relation = triples[:, RELATION] == NONE
        if of_type is not None and is_for_relation.any():
            raise KgdistError("--type is for entities, and a relation is asked for.")
        for places, answer in (
            (np.flatnonzero(is_for_relation), self._relations_for),
            (np.flatnonzero(~is_for_relation), self._ends_for),
        ):
            if len(places):
                for place, found in zip(places, answer(triples[places], top, exclude_known, of_type), strict=True):
                    answers[place] = found
        if queries is None:
            return answers[0]
        return [row | {"answers": found} for row, found in zip(table.to_pylist(), answers, strict=True)]

    @torch_defaults()
    def score(
        self, triples: Source, *, columns: str | Sequence[str | int] | None = None, header: bool | None = None
    ) -> list[Answer]:
        """Each of the triples with its `score`, in their order. With reciprocal relations, the mean of the two."""
        table = read_triples(triples, columns, header)
        scores = self._score(self._ids(table, source_name(triples, "the triples")))
        return table.append_column("score", pa.array(scores, pa.float64())).to_pylist()

    @torch_defaults()
    def neighbors(
        self, entity: str, *, top: int = 10, metric: str = "cosine", of_type: str | None = None
    ) -> list[Answer]:
        """The other entities whose vectors are nearest. The `score` is the cosine, or minus the `l2` distance."""
        require_positive(top=top)
        if metric not in ("cosine", "l2"):
            raise unknown("metric", metric, ("cosine", "l2"))
        ids = self._entities.ids(pa.array([require_text("The entity", str(entity))]))
        vector = self._shards.gather(ids)["vector"]

        def scorer(candidates: Tables) -> Iterator[tuple[np.ndarray, Tensor]]:
            points = candidates["vector"]
            scores = (
                normalize(vector) @ normalize(points).T if metric == "cosine" else -(points - vector).norm(dim=1)[None]
            )
            yield np.zeros(1, dtype=int), scores

        exclusions = self._of_type(Exclusions(ids, self._entities.untrained), of_type)
        found = search(self._shards.pieces(0), scorer, min(top, self.run.partitions.entities), exclusions)
        return _answers("entity", self._entities, *found)[0]

    def _ends_for(self, triples: Triples, top: int, exclude_known: bool, of_type: str | None) -> list[list[Answer]]:
        for_head, count = triples[:, HEAD] == NONE, len(triples)
        side = torch.from_numpy(np.where(for_head, np.int32(Side.HEAD), np.int32(Side.TAIL)))
        asked = make_queries(torch.from_numpy(triples), side, self.run.relations, self._model.config.reciprocal)
        own = np.where(self._has_loops[triples[:, RELATION]], NONE, asked.known.numpy())
        exclusions = self._of_type(Exclusions(own, self._entities.untrained), of_type)
        if of_type is None and self.run.config.negatives.by_type:
            seen = self._answer_types[triples[:, RELATION], for_head.astype(int)]
            exclusions = exclusions._replace(types=self._types, is_allowed=seen | ~seen.any(axis=1, keepdims=True))
        if exclude_known:
            both = find_known_answers(triples, self._graph.facts_about(asked.known.numpy()), self.run.relations)
            places = np.arange(count) + count * for_head
            exclusions = exclusions._replace(known=KnownAnswers(both.start[places], both.stop[places], both.entities))
        scorer = model_scorer(self._model, self._relations, self._shards.gather(asked.known.numpy()), asked)
        steps = triples[:, RELATION] + self.run.relations * for_head
        bonus = self._paths.bonus(asked.known.numpy(), steps) if self._paths else None
        ids, scores = search(self._shards.pieces(0), scorer, min(top, self.run.partitions.entities), exclusions, bonus)
        # The search's matrix products round a short distance badly, so the winners get the arithmetic of `score`.
        winners = np.where(scores > -np.inf, ids, NONE)
        scores = score_candidates(self._model, self._shards, self._relations, asked, winners)
        scores += bonus.of(ids) if bonus else 0
        return _answers("entity", self._entities, ids, scores)

    def _relations_for(self, pairs: Triples, top: int, exclude_known: bool, _: str | None) -> list[list[Answer]]:
        count, answers = self.run.relations, []
        for block in blocks(np.arange(len(pairs)), 4 * count):
            triples = np.repeat(pairs[block], count, axis=0)
            triples[:, RELATION] = np.arange(len(triples)) % count
            scores = self._score(triples)
            if exclude_known:
                scores[is_among(triples, self._graph.facts_about(pairs[block, HEAD]))] = -np.inf
            scores.reshape(-1, count)[:, self._relation_labels.untrained] = -np.inf
            best, ids = torch.from_numpy(scores).view(-1, count).topk(min(top, count))
            answers += _answers("relation", self._relation_labels, ids.numpy(), best.numpy())
        return answers

    def _score(self, triples: Triples) -> np.ndarray:
        return score_triples(self._model, self._shards, self._relations, triples)

    def _ids(self, table: pa.Table, origin: str) -> Triples:
        """NONE where a label is left out."""
        triples = np.full((len(table), 3), NONE, dtype=np.int32)
        for labels, columns in ((self._entities, [HEAD, TAIL]), (self._relation_labels, [RELATION])):
            given = pa.concat_arrays([chunk for column in columns for chunk in table.column(column).chunks])
            column, row = np.divmod(np.flatnonzero(given.is_valid().to_numpy(zero_copy_only=False)), len(table))
            triples[row, np.array(columns)[column]] = labels.ids(given.drop_null(), origin)
        return triples

    def _of_type(self, exclusions: Exclusions, of_type: str | None) -> Exclusions:
        if of_type is None:
            return exclusions
        self.run.require_types()
        if of_type not in self.run.types:
            raise unknown("type", of_type, self.run.types)
        is_allowed = np.arange(len(self.run.types) + 1) == self.run.types.index(of_type)
        return exclusions._replace(types=self._types, is_allowed=np.tile(is_allowed, (len(exclusions.own), 1)))

    @cached_property
    def _graph(self) -> KnownGraph:
        for warning in (graph := KnownGraph(self.run, self._data)).warnings:
            logger.warning(warning)
        return graph

    @cached_property
    def _has_loops(self) -> np.ndarray:
        """[relations] whether train has an entity in that relation with itself."""
        return read_table(self.run.folder, RELATIONS, "loops")["loops"].to_numpy() > 0

    @cached_property
    def _answer_types(self) -> np.ndarray:
        sizes = self.run.relations, len(self.run.types)
        if self.run.folder.has(answer_types.FILE):
            return answer_types.read(self.run.folder, *sizes)
        return answer_types.find(self._graph.training_triples(), self._types, *sizes)  # a run of format 2

    @cached_property
    def _types(self) -> np.ndarray:
        return self.run.entity_types()


def _answers(kind: str, labels: Labels, ids: np.ndarray, scores: np.ndarray) -> list[list[Answer]]:
    """[n, top] -> each row's answers, best first, without those whose score is -inf."""
    rows = iter(labels.describe(ids.ravel()))
    answers = [
        [{kind: (row := next(rows)).pop("label"), "score": score, **row} for score in own] for own in scores.tolist()
    ]
    return [sorted((a for a in own if a["score"] > -np.inf), key=lambda a: (-a["score"], a[kind])) for own in answers]
