"""Scores for ranking, a block of queries against a block of candidates at a time."""

from typing import NamedTuple

import numpy as np

from kgdist.kernels.cpu.compare import column_squares, compare_shared, join
from kgdist.kernels.cpu.jit import entry, inline, kernel
from kgdist.kernels.cpu.projection import project_columns
from kgdist.kernels.cpu.rows import copy, fill
from kgdist.kernels.cpu.simd import LANES, aligned, load, maximum, multiply_add, store, sum_lanes, where_greater, zeros
from kgdist.kernels.cpu.tiles import product, transpose
from kgdist.kernels.spec import Comparator, KnownAnswers, Projection

QUERY_BLOCK = 64
CANDIDATE_BLOCK = 20 * LANES  # an odd multiple of 64 floats keeps a panel's rows in different cache sets


class Ranking(NamedTuple):
    """Queries to rank candidates for, with all that their scores need of the relations."""

    comparator: Comparator
    projection: Projection
    vectors: np.ndarray  # [n, M, D]
    relation: np.ndarray  # [n]
    log_weights: np.ndarray  # [R, M]
    spaces: np.ndarray  # [R, D, D] matrices, [R, 1, D] normals, or empty
    # For a `Selection`, or else empty. A pair takes the component with the highest side * (centre . anchor) + lead.
    centres: np.ndarray  # [R, M, D]
    leads: np.ndarray  # [n, M]
    side: np.ndarray  # [n]


class Candidates(NamedTuple):
    """The rows of the entities to rank."""

    vectors: np.ndarray  # [m, D]
    anchors: np.ndarray  # [m, D], or empty


class Block(NamedTuple):
    """One thread's working memory."""

    columns: np.ndarray  # [D, CANDIDATE_BLOCK] the candidates, transposed
    projected: np.ndarray
    anchors: np.ndarray
    reaches: np.ndarray  # [M, CANDIDATE_BLOCK] centre . anchor
    squares: np.ndarray  # [CANDIDATE_BLOCK]
    queries: np.ndarray  # [QUERY_BLOCK M, D]
    log_weights: np.ndarray  # [QUERY_BLOCK M]
    first_query: np.ndarray  # [QUERY_BLOCK + 1]
    scores: np.ndarray  # [QUERY_BLOCK M, CANDIDATE_BLOCK]
    joined: np.ndarray  # [QUERY_BLOCK, CANDIDATE_BLOCK]

    @classmethod
    def allocate(cls, components: int, dim: int) -> "Block":
        """One thread's arrays for a block of queries and candidates."""
        queries = QUERY_BLOCK * components
        return cls(
            columns=aligned(dim, CANDIDATE_BLOCK),
            projected=aligned(dim, CANDIDATE_BLOCK),
            anchors=aligned(dim, CANDIDATE_BLOCK),
            reaches=aligned(components, CANDIDATE_BLOCK),
            squares=aligned(CANDIDATE_BLOCK),
            queries=aligned(queries, dim),
            log_weights=aligned(queries),
            first_query=np.zeros(QUERY_BLOCK + 1, dtype=np.int64),
            scores=aligned(queries, CANDIDATE_BLOCK),
            joined=aligned(QUERY_BLOCK, CANDIDATE_BLOCK),
        )


@kernel
def _score_block(ranking: Ranking, first: int, limit: int, count: int, fresh: bool | np.bool_, block: Block) -> int:
    """Fill `block.joined` for queries from `first` and `count` columns. Returns where the queries stop:
    at `limit`, or sooner at the end of a projected relation. `fresh` says that the columns are new."""
    relation, projected = ranking.relation, ranking.projection != Projection.NONE
    columns = block.projected if projected else block.columns
    if fresh or (projected and relation[first] != relation[first - 1]):
        if projected:
            project_columns(ranking.projection, ranking.spaces[relation[first]], block.columns, count, columns)
        if len(ranking.centres):
            product(block.reaches, ranking.centres[relation[first]], block.anchors, count)
        column_squares(columns, count, block.squares)

    stop, query = first, 0
    while stop < limit and not (projected and relation[stop] != relation[first]):
        for m in range(ranking.vectors.shape[1]):
            if ranking.log_weights[relation[stop], m] > -np.inf:
                copy(ranking.vectors[stop, m], block.queries[query])
                block.log_weights[query] = ranking.log_weights[relation[stop], m]
                query += 1
        stop += 1
        block.first_query[stop - first] = query
    compare_shared(ranking.comparator, block.queries[:query], columns, block.squares, count, block.scores)
    for i in range(stop - first):
        low, high = block.first_query[i], block.first_query[i + 1]
        if len(ranking.centres) and high > low + 1:
            _select(ranking, first + i, block.scores[low:high], block.reaches, count, block.joined[i])
        else:
            join(block.scores[low:high], block.log_weights[low:], count, block.joined[i])
    return stop


@inline
def _select(
    ranking: Ranking, query: int, scores: np.ndarray, reaches: np.ndarray, count: int, joined: np.ndarray
) -> None:
    """Like `join`, from the scores of the query's live components."""
    log_weights = ranking.log_weights[ranking.relation[query]]
    for j in range(0, count, LANES):
        best, chosen, row = zeros() - np.inf, zeros() + np.nan, 0
        for m in range(len(log_weights)):
            if log_weights[m] > -np.inf:
                nearness = multiply_add(load(reaches[m], j), ranking.side[query], ranking.leads[query, m])
                chosen = where_greater(nearness, best, load(scores[row], j) + log_weights[m], chosen)
                best, row = maximum(best, nearness), row + 1
        store(joined, j, chosen)


@inline
def _take(candidates: Candidates, first: int, stop: int, block: Block) -> int:
    """Put some candidates into the block, and return their number."""
    transpose(block.columns, candidates.vectors[first:stop], len(block.columns))
    transpose(block.anchors, candidates.anchors[first:stop], len(block.columns))
    return len(candidates.vectors[first:stop])


@entry
def answer_scores(
    ranking: Ranking, answers: Candidates, scores: np.ndarray, first: int, limit: int, block: Block
) -> None:
    """The diagonal of small blocks, so that an answer is scored exactly as its candidates will be."""
    while first < limit:
        count = _take(answers, first, min(first + LANES, limit), block)
        stop = _score_block(ranking, first, first + count, count, np.bool_(True), block)
        for i in range(stop - first):
            scores[first + i] = block.joined[i, i]
        first = stop


@entry
def count_higher(
    ranking: Ranking,
    scores: np.ndarray,
    candidates: Candidates,
    first_id: int,
    known: KnownAnswers,
    counts: np.ndarray,
    start: int,
    limit: int,
    block: Block,
) -> None:
    """Add to `counts` [n, 2] for the queries from `start` to `limit`."""
    for offset in range(0, len(candidates.vectors), CANDIDATE_BLOCK):
        count = _take(candidates, offset, offset + CANDIDATE_BLOCK, block)
        first = start
        while first < limit:
            stop = _score_block(ranking, first, min(first + QUERY_BLOCK, limit), count, first == start, block)
            for i in range(first, stop):
                row, answers = block.joined[i - first], known.entities[known.start[i] : known.stop[i]]
                counts[i, 0] += _count_all(row, count, scores[i])
                counts[i, 1] += _count_known(row[:count], answers, first_id + offset, scores[i])
            first = stop


@inline
def _count_all(row: np.ndarray, count: int, score: np.float32) -> float:
    padding = -count % LANES
    fill(row[count : count + padding], score)
    total = zeros()
    for j in range(0, count, LANES):
        candidate = load(row, j)
        beats = where_greater(candidate, score, 1.0, where_greater(score, candidate, 0.0, 0.5))
        total += beats + (candidate - score) * 0.0  # NaN unless both are finite
    return sum_lanes(total) - padding / 2


@inline
def _count_known(row: np.ndarray, answers: np.ndarray, first_id: int, score: np.float32) -> float:
    low, high = 0, len(answers)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if answers[middle] < first_id else (low, middle)
    total = 0.0
    while low < len(answers) and answers[low] < first_id + len(row):
        candidate = row[answers[low] - first_id]
        total += (candidate > score) + 0.5 * (candidate == score)
        low += 1
    return total
