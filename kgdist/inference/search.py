"""The best candidates for some questions, in one pass over the entities."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from kgdist.arrays import concatenated_ranges, groups
from kgdist.errors import KgdistError
from kgdist.evaluation.questions import Questions
from kgdist.evaluation.scoring import NOT_FINITE
from kgdist.kernels.free.rows import oriented, rows_of
from kgdist.kernels.reference.scoring import build_queries, into_space, score_shared
from kgdist.kernels.spec import Comparator, Formula, KnownAnswers, Tables
from kgdist.models.base import Model

# For candidates' tables, some of the questions [n] at a time with their scores [n, m].
Scorer = Callable[[Tables], Iterator[tuple[np.ndarray, Tensor]]]

FLOATS_AT_ONCE = 1 << 22


def blocks(members: np.ndarray, floats_each: int) -> list[np.ndarray]:
    return np.array_split(members, min(len(members), 1 + len(members) * floats_each // FLOATS_AT_ONCE))


def model_scorer(model: Model, relations: Tables, known: Tables, questions: Questions) -> Scorer:
    """Scores as `evaluate` ranks by. `known` has a row for each question."""
    formula, by_relation = model.ranking_formula, list(groups((4 * questions.relation + questions.side).numpy()))

    def by_score(candidates: Tables) -> Iterator[tuple[np.ndarray, Tensor]]:
        for _, members in by_relation:
            r, side = rows_of(relations, int(questions.relation[members[0]])), int(questions.side[members[0]])
            for block in blocks(members, candidates["vector"].numel()):
                yield block, oriented(model.score, rows_of(known, (block, None)), r, rows_of(candidates, None), side)

    def by_products(candidates: Tables) -> Iterator[tuple[np.ndarray, Tensor]]:
        assert isinstance(formula, Formula)
        for _, members in by_relation:
            relation, points = int(questions.relation[members[0]]), candidates["vector"]
            weights = relations["weight"][relation]
            alive = weights.nonzero()[:, 0]
            if formula.is_projected:
                points = into_space(formula.projection, relations[formula.projection.table][relation], points)
            per_pair = points.shape[1] if formula.comparator is Comparator.MODULUS else 1
            for block in blocks(members, len(points) * len(alive) * per_pair):
                asked = questions.take(block)
                queries = build_queries(formula, relations, known["vector"][block], asked.relation, asked.side).vectors
                yield (
                    block,
                    score_shared(formula.comparator, queries[:, alive], weights[alive].expand(len(block), -1), points),
                )

    return by_products if isinstance(formula, Formula) else by_score


def search(
    pieces: Iterable[tuple[int, Tables]], scorer: Scorer, top: int, barred: KnownAnswers, eligible: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The ids and scores [n, top] of each question's best entities, best first, and -inf where they run out.

    `pieces` are the entities' tables, each with its first id. Only those `eligible` [entities] and not `barred` count.
    """
    best = torch.full((len(barred.start), top), -torch.inf)
    ids = torch.zeros(best.shape, dtype=torch.int64)
    for first, candidates in pieces:
        count = len(candidates["vector"])
        for block, scores in scorer(candidates):
            if not scores.sum().isfinite():
                raise KgdistError(NOT_FINITE)
            lengths = barred.stop[block] - barred.start[block]
            columns = barred.entities[concatenated_ranges(barred.start[block], lengths)] - first
            is_here = (columns >= 0) & (columns < count)
            scores.numpy()[np.repeat(np.arange(len(block)), lengths)[is_here], columns[is_here]] = -np.inf
            if eligible is not None:
                scores.numpy()[:, ~eligible[first : first + count]] = -np.inf
            own, places = scores.topk(min(top, count))
            best[block], kept = torch.cat([best[block], own], dim=1).topk(top)
            ids[block] = torch.cat([ids[block], places + first], dim=1).gather(1, kept)
    return ids.numpy(), best.numpy()
