"""The best candidates for some questions, in one pass over the entities."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgdist.arrays import concatenated_ranges, groups
from kgdist.errors import KgdistError
from kgdist.kernels.autograd.rows import floats_per_pair, relation_row, rows_of, score_pieces
from kgdist.kernels.reference.scoring import build_queries, compare, into_space
from kgdist.kernels.spec import MIN_SQUARED_DISTANCE, NONE, Comparator, Formula, KnownAnswers, Tables
from kgdist.models.base import Model
from kgdist.scoring.queries import Queries
from kgdist.scoring.triples import NOT_FINITE

# For candidates' tables, some of the questions [n] at a time with their scores [n, m].
Scorer = Callable[[Tables], Iterator[tuple[np.ndarray, Tensor]]]

FLOATS_AT_ONCE = 1 << 22


def blocks(members: np.ndarray, floats_each: int) -> list[np.ndarray]:
    """Some indices in blocks that each need at most FLOATS_AT_ONCE."""
    return np.array_split(members, min(len(members), 1 + len(members) * floats_each // FLOATS_AT_ONCE))


def model_scorer(
    model: Model, relations: Tables, known: Tables, asked: Queries, all_squares: Tensor | None = None
) -> Scorer:
    """Scores as `evaluate` ranks by. `known` has a row for each question.

    `all_squares` are the candidates' squared lengths, if they all come in one piece.
    """
    formula, by_relation = model.ranking_formula, list(groups((4 * asked.relation + asked.side).numpy()))

    def by_score(candidates: Tables) -> Iterator[tuple[np.ndarray, Tensor]]:
        pairs = FLOATS_AT_ONCE // floats_per_pair(model, candidates, relations)
        for _, members in by_relation:
            r, side = relation_row(relations, int(asked.relation[members[0]])), int(asked.side[members[0]])
            for block in blocks(members, len(candidates["vector"])):
                own = rows_of(known, (block, None))
                pieces = score_pieces(model, own, r, side, candidates, torch.float32, pairs // len(block))
                yield block, torch.cat([scores for _, scores in pieces], dim=1)

    def by_products(candidates: Tables) -> Iterator[tuple[np.ndarray, Tensor]]:
        assert isinstance(formula, Formula)
        is_euclidean = formula.comparator in (Comparator.L2, Comparator.SQUARED_L2)
        points, squares = candidates["vector"], all_squares if is_euclidean else None
        for _, members in by_relation:
            relation = int(asked.relation[members[0]])
            alive = relations["weight"][relation].nonzero()[:, 0]
            if formula.is_projected:
                space = relations[formula.projection.table][relation]
                points, squares = into_space(formula.projection, space, candidates["vector"]), None
            if squares is None and is_euclidean:
                squares = torch.linalg.vector_norm(points, dim=1).square()
            per_pair = points.shape[1] if formula.comparator is Comparator.MODULUS else 1
            for block in blocks(members, len(points) * len(alive) * per_pair):
                own = asked.take(block)
                queries = build_queries(formula, relations, known["vector"][block], own.relation, own.side).vectors
                terms = (_compare(formula.comparator, queries[:, m], points, squares) for m in alive.tolist())
                log_weights = relations["weight"][relation, alive].log().tolist()
                yield block, reduce(torch.logaddexp, map(Tensor.add_, terms, log_weights))

    return by_products if isinstance(formula, Formula) else by_score


def _compare(comparator: Comparator, queries: Tensor, points: Tensor, squares: Tensor | None) -> Tensor:
    """See the reference's `compare`. Given the points' squared lengths, this makes no matrix but its result."""
    if squares is None:
        return compare(comparator, queries, points)
    if len(queries) == 1:  # reading the points takes all the time, and NumPy does that on all cores
        distances = torch.from_numpy(squares.numpy() - 2 * (points.numpy() @ queries[0].numpy()))[None]
    else:
        distances = torch.addmm(squares, queries, points.T, alpha=-2)
    distances.add_(queries.square().sum(1, keepdim=True)).clamp_min_(MIN_SQUARED_DISTANCE)
    return (distances.sqrt_() if comparator is Comparator.L2 else distances).neg_()


class Exclusions(NamedTuple):
    """The entities that may not answer each of n questions."""

    own: np.ndarray  # [n] one entity each, or NONE
    everywhere: np.ndarray  # ascending ids that answer no question
    known: KnownAnswers | None = None
    types: np.ndarray | None = None  # [entities], if only some types may answer
    is_allowed: np.ndarray | None = None  # bool [n, types + 1]

    def apply(self, scores: np.ndarray, block: np.ndarray, first: int) -> None:
        """Set their scores to -inf, among those [b, m] of some questions [b] for the entities from `first` on."""
        stop, rows, ids = first + scores.shape[1], np.arange(len(block)), self.own[block]
        if self.known:
            start, lengths = self.known.start[block], self.known.stop[block] - self.known.start[block]
            rows = np.concatenate([rows, np.repeat(rows, lengths)])
            ids = np.concatenate([ids, self.known.entities[concatenated_ranges(start, lengths)]])
        is_here = (ids >= first) & (ids < stop)
        scores[rows[is_here], ids[is_here] - first] = -np.inf
        scores[:, self.everywhere[slice(*self.everywhere.searchsorted([first, stop]))] - first] = -np.inf
        if self.types is not None and self.is_allowed is not None:
            scores[~self.is_allowed[block][:, self.types[first:stop]]] = -np.inf


class Bonus(NamedTuple):
    """What is added to the scores of some candidates of each question. A row has an id once, and may end in NONE."""

    ids: np.ndarray  # [n, K]
    values: np.ndarray  # [n, K]

    def apply(self, scores: np.ndarray, block: np.ndarray, first: int) -> None:
        """Add to the scores [b, m] of some questions [b] for the entities from `first` on."""
        ids = self.ids[block]
        row, place = np.nonzero((ids >= first) & (ids < first + scores.shape[1]))
        scores[row, ids[row, place] - first] += self.values[block[row], place]

    def of(self, ids: np.ndarray) -> np.ndarray:
        """[n, k] for some candidates of each question."""
        values = np.zeros(ids.shape, np.float32)
        for own, wanted, raised, by in zip(values, ids, self.ids, self.values, strict=True):
            places = (order := raised.argsort())[raised.searchsorted(wanted, sorter=order).clip(max=len(raised) - 1)]
            own[:] = by[places] * (raised[places] == wanted)
        return values


def search(
    pieces: Iterable[tuple[int, Tables]], scorer: Scorer, *wanted: tuple[int, Exclusions], bonus: Bonus | None = None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each `wanted` number and exclusions, the ids and scores [n, number] of each question's best entities.

    They come best first, with NONE and -inf where they run out. `pieces` are tables with their first ids.
    """
    found = [
        (torch.zeros(len(own.own), top, dtype=torch.int64), torch.full((len(own.own), top), -torch.inf))
        for top, own in wanted
    ]
    for first, candidates in pieces:
        for block, scores in scorer(candidates):
            if not scores.sum().isfinite():
                raise KgdistError(NOT_FINITE)
            if bonus:
                bonus.apply(scores.numpy(), block, first)
            for (top, exclusions), (ids, best) in zip(wanted, found, strict=True):
                allowed = scores if exclusions is wanted[-1][1] else scores.clone()
                exclusions.apply(allowed.numpy(), block, first)
                own, places = allowed.topk(min(top, scores.shape[1]))
                best[block], kept = torch.cat([best[block], own], dim=1).topk(top)
                ids[block] = torch.cat([ids[block], places + first], dim=1).gather(1, kept)
    return [(ids.where(best > -torch.inf, NONE).numpy(), best.numpy()) for ids, best in found]
