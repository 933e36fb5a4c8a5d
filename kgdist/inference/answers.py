"""A run's best answers to questions, by id. A question is a triple with NONE for what it asks."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch

from kgdist.data.dataset import ENTITIES, HEAD, RELATION, RELATIONS, TAIL, Triples, read_table
from kgdist.errors import KgdistError
from kgdist.inference.calibration import RIVALS, Calibration, Examples, fit, stored_or_fitted
from kgdist.kernels.autograd import one_thread
from kgdist.kernels.cpu.membership import is_among
from kgdist.kernels.spec import NONE, KnownAnswers, Side
from kgdist.rules.model import PathModel
from kgdist.runs import answer_types
from kgdist.runs.run import Run
from kgdist.scoring.known_graph import KnownGraph
from kgdist.scoring.queries import find_known_answers, is_known_answer, make_queries
from kgdist.scoring.search import Exclusions, blocks, model_scorer, search
from kgdist.scoring.trained_model import TrainedModel
from kgdist.scoring.triples import score_candidates, score_triples
from kgdist.storage import Location

QUESTIONS_AT_ONCE = 8192
# Of valid, to calibrate on: as many as have this many candidates between them, within these limits.
CALIBRATION_PAIRS, FEWEST_EXAMPLES, MOST_EXAMPLES = 10**8, 100, 3000

logger = logging.getLogger(__name__)


class Found(NamedTuple):
    """Each is [n, top], best first. The ids end in NONE where the candidates run out."""

    ids: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray  # NaN if the run cannot give any
    is_known: np.ndarray  # whether train has the answer, if there are probabilities


class Filters(NamedTuple):
    """Which entities a user wants as answers."""

    exclude_known: bool = False
    type: int | None = None  # a place in the run's types
    candidates: np.ndarray | None = None


class AnswerFinder:
    """Joins the model's scores, its paths and its calibration."""

    def __init__(self, run: Run, trained: TrainedModel, data: Location | None) -> None:
        self._run, self._trained, self._data = run, trained, data
        self.paths = PathModel.load(run, trained)
        self.untrained = {name: run.untrained(name) for name in (ENTITIES, RELATIONS)}
        self._calibrations: dict[str, Calibration] = {}

    def ends(self, questions: Triples, top: int, filters: Filters) -> Found:
        """For questions that lack a head or a tail."""
        parts = np.array_split(questions, 1 + len(questions) // QUESTIONS_AT_ONCE)
        found = (self._ends(part, min(top, self._run.partitions.entities), filters) for part in parts)
        with one_thread() if len(questions) == 1 else nullcontext():  # torch's idle threads would spin against NumPy's
            return Found(*map(np.concatenate, zip(*found, strict=True)))

    def relations(self, questions: Triples, top: int, exclude_known: bool) -> Found:
        """For questions that lack the relation."""
        calibration, parts = self._calibration("relations"), []
        for pairs, triples, scores in self._relation_scores(questions):
            is_known = np.zeros(scores.shape, bool)
            if exclude_known or calibration:
                facts = self.graph.facts_about(pairs[:, HEAD], train_only=not exclude_known)
                is_known = is_among(triples, facts).reshape(scores.shape)
            unknown = np.where(is_known, -np.inf, scores)
            shown = unknown if exclude_known else scores
            ids = np.argsort(-shown, axis=1, kind="stable")[:, :top]
            best, is_known = (np.take_along_axis(values, ids, 1) for values in (shown, is_known))
            chances = _probabilities(calibration, np.zeros(len(ids), int), _best(unknown), best, is_known)
            parts.append(Found(np.where(best > -np.inf, ids, NONE), best, chances, is_known))
        return Found(*map(np.concatenate, zip(*parts, strict=True)))

    def tail_of(self, triple: Triples) -> Found:
        """The tail of one triple [1, 3], as the only answer to its question."""
        return self._ends(_asking(triple, TAIL), 1, Filters(), triple[:, [TAIL]])

    def top_answers(self, triples: Triples) -> tuple[np.ndarray, np.ndarray] | None:
        """For both questions of held-out triples, the top answer's probability if it has one, and if it is right."""
        if not (calibration := self._calibration("entities")):
            return None
        groups, rivals, answers = self._held_out(triples, self.graph.facts())
        best = _best(np.hstack([rivals, answers[:, None]]))
        return calibration.probabilities(groups, best, best[:, :1])[:, 0], answers > rivals[:, 0]

    def limited(self, exclusions: Exclusions, filters: Filters) -> Exclusions:
        """The exclusions, with the filters' type and candidates."""
        if filters.type is not None:
            is_allowed = np.arange(len(self._run.types) + 1) == filters.type
            exclusions = exclusions._replace(
                types=self._types, is_allowed=np.tile(is_allowed, (len(exclusions.own), 1))
            )
        if filters.candidates is not None:
            is_barred = np.ones(self._run.partitions.entities, bool)
            is_barred[filters.candidates] = False
            exclusions = exclusions._replace(everywhere=np.flatnonzero(is_barred))
        return exclusions

    @cached_property
    def graph(self) -> KnownGraph:
        """The facts. This fails if the run's dataset is gone."""
        for warning in (graph := KnownGraph(self._run, self._data)).warnings:
            logger.warning(warning)
        return graph

    def _ends(self, questions: Triples, top: int, filters: Filters, given: np.ndarray | None = None) -> Found:
        calibration, usual = self._calibration("entities"), self._usual_exclusions(questions)
        known = None
        if filters.exclude_known or calibration:
            entities = questions[:, [HEAD, TAIL]].max(axis=1)
            known = self._known(questions, self.graph.facts_about(entities, train_only=not filters.exclude_known))
        shown = self.limited(usual._replace(known=known if filters.exclude_known else None), filters)
        wanted = [(top, shown)] * (given is None) + [(RIVALS, usual._replace(known=known))] * bool(calibration)
        if len(wanted) == 2 and filters.exclude_known and filters.type is None and filters.candidates is None:
            wanted = [(max(top, RIVALS), shown)]  # the answers are their own rivals
        found = self._search(questions, wanted, given)
        ids, scores, rivals = found[0][0][:, :top], found[0][1][:, :top], -np.sort(-found[-1][1])[:, :RIVALS]
        is_known = is_known_answer(known, ids) if known else np.zeros(ids.shape, bool)
        return Found(
            ids, scores, _probabilities(calibration, self._steps(questions), rivals, scores, is_known), is_known
        )

    def _search(
        self, questions: Triples, wanted: list[tuple[int, Exclusions]], given: np.ndarray | None
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """The ids and scores of any `given` candidates [n, k], and then those of each search."""
        model, shards, relations = self._trained.model, self._trained.shards, self._trained.relations
        side = torch.from_numpy(np.where(questions[:, HEAD] == NONE, np.int32(Side.HEAD), np.int32(Side.TAIL)))
        asked = make_queries(torch.from_numpy(questions), side, self._run.relations, model.config.reciprocal)
        bonus = self.paths.bonus(asked.known.numpy(), self._steps(questions)) if self.paths else None
        parts = [] if given is None else [given]
        if wanted:
            scorer = model_scorer(model, relations, shards.gather(asked.known.numpy()), asked, self._trained.squares)
            parts += [ids for ids, _ in search(shards.pieces(0), scorer, *wanted, bonus=bonus)]
        # The search's matrix products round a short distance badly, so the winners get the arithmetic of `score`.
        scores = score_candidates(model, shards, relations, asked, ids := np.hstack(parts))
        scores += bonus.of(ids) if bonus else 0
        return list(zip(parts, np.hsplit(scores, np.cumsum([part.shape[1] for part in parts])), strict=False))

    def _relation_scores(self, pairs: Triples) -> Iterator[tuple[Triples, Triples, np.ndarray]]:
        """Some pairs [b, 3] at a time, with their triples of every relation [b R, 3] and the scores [b, R]."""
        count, trained = self._run.relations, self._trained
        for block in blocks(np.arange(len(pairs)), 4 * count):
            triples = np.repeat(pairs[block], count, axis=0)
            triples[:, RELATION] = np.arange(len(triples)) % count
            scores = score_triples(trained.model, trained.shards, trained.relations, triples).reshape(-1, count)
            scores[:, self.untrained[RELATIONS]] = -np.inf
            yield pairs[block], triples, scores

    def _steps(self, questions: Triples) -> np.ndarray:
        return questions[:, RELATION] + self._run.relations * (questions[:, HEAD] == NONE)

    def _known(self, questions: Triples, facts: Iterable[Triples]) -> KnownAnswers:
        both = find_known_answers(questions, facts, self._run.relations)
        places = np.arange(len(questions)) + len(questions) * (questions[:, HEAD] == NONE)
        return KnownAnswers(both.start[places], both.stop[places], both.entities)

    def _usual_exclusions(self, questions: Triples) -> Exclusions:
        own = np.where(self._has_loops[questions[:, RELATION]], NONE, questions[:, [HEAD, TAIL]].max(axis=1))
        if not self._run.config.negatives.by_type:
            return Exclusions(own, self.untrained[ENTITIES])
        seen = self._answer_types[questions[:, RELATION], (questions[:, HEAD] == NONE).astype(int)]
        return Exclusions(own, self.untrained[ENTITIES], None, self._types, seen | ~seen.any(axis=1, keepdims=True))

    def _calibration(self, kind: str) -> Calibration | None:
        if self._valid is None:
            return None
        if kind not in self._calibrations:
            stamp = [*self._trained.stamp, float(self.paths.weights.sum()) if self.paths else None]
            make = self._fit_ends if kind == "entities" else self._fit_relations
            self._calibrations[kind] = stored_or_fitted(self._run, kind, stamp, make)
        return self._calibrations[kind]

    def _fit_ends(self) -> Calibration:
        examples = self._held_out(self._examples(self._run.partitions.entities), self._train_and_valid())
        return fit(examples, 2 * self._run.relations)

    def _held_out(self, triples: Triples, facts: Iterable[Triples]) -> Examples:
        """Both questions of each triple. The `facts` include those triples."""
        questions = np.vstack([_asking(triples, TAIL), _asking(triples, HEAD)])
        exclusions = self._usual_exclusions(questions)._replace(known=self._known(questions, facts))
        (_, own), (_, rivals) = self._search(
            questions, [(RIVALS, exclusions)], triples[:, [TAIL, HEAD]].T.reshape(-1, 1)
        )
        return Examples(self._steps(questions), -np.sort(-rivals), own[:, 0])

    def _fit_relations(self) -> Calibration:
        rivals, answers = [], []
        for valid, triples, scores in self._relation_scores(self._examples(400 * self._run.relations)):
            answers.append(scores[np.arange(len(valid)), valid[:, RELATION]])
            rivals.append(
                _best(np.where(is_among(triples, self._train_and_valid()).reshape(scores.shape), -np.inf, scores))
            )
        return fit(Examples(np.zeros(sum(map(len, answers)), int), np.vstack(rivals), np.concatenate(answers)), 1)

    def _examples(self, candidates: int) -> Triples:
        assert self._valid is not None
        count = np.clip(CALIBRATION_PAIRS // candidates, FEWEST_EXAMPLES, MOST_EXAMPLES)
        return self._valid[np.random.default_rng(0).permutation(len(self._valid))[:count]]

    def _train_and_valid(self) -> Iterator[Triples]:
        assert self._valid is not None
        return chain(self.graph.training_triples(), [self._valid])

    @cached_property
    def _valid(self) -> Triples | None:
        """The triples of valid that the run could be asked for, if there are any."""
        try:
            valid = self.graph.own_facts("valid")
        except KgdistError as error:
            if self._data is not None:
                raise
            logger.warning(f"The answers have no probabilities. {error}")
            return None
        is_fit = ~np.isin(valid[:, [HEAD, TAIL]], self.untrained[ENTITIES]).any(axis=1)
        valid = valid[is_fit & ~np.isin(valid[:, RELATION], self.untrained[RELATIONS])]
        return valid if len(valid) else None

    @cached_property
    def _has_loops(self) -> np.ndarray:
        """[relations] whether train has an entity in that relation with itself."""
        return read_table(self._run.folder, RELATIONS, "loops")["loops"].to_numpy() > 0

    @cached_property
    def _answer_types(self) -> np.ndarray:
        sizes = self._run.relations, len(self._run.types)
        if self._run.folder.has(answer_types.FILE):
            return answer_types.read(self._run.folder, *sizes)
        return answer_types.find(self.graph.training_triples(), self._types, *sizes)  # a run of format 2

    @cached_property
    def _types(self) -> np.ndarray:
        return self._run.entity_types()


def _asking(triples: Triples, column: int) -> Triples:
    return np.where(np.arange(3) == column, np.int32(NONE), triples)


def _best(scores: np.ndarray) -> np.ndarray:
    """[n, RIVALS] descending."""
    return -np.sort(-np.pad(scores, ((0, 0), (0, RIVALS)), constant_values=-np.inf))[:, :RIVALS]


def _probabilities(
    calibration: Calibration | None, groups: np.ndarray, rivals: np.ndarray, scores: np.ndarray, is_known: np.ndarray
) -> np.ndarray:
    return (
        calibration.probabilities(groups, rivals, scores) * ~is_known if calibration else np.full(scores.shape, np.nan)
    )
