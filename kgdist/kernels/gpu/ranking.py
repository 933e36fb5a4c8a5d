"""Counts the candidates that beat each answer, a tile at a time."""

import triton
import triton.language as tl

from kgdist.kernels.gpu import tiles

NO_ANSWER = tl.constexpr(2**31 - 1)
_VARYING = ["plan", "answer_scores", "starts", "stops", "known", "counts", "count", "first_id", "scores_answers"]


# One compiled kernel scores both the answers and their candidates, so that equal vectors give equal bits.
@triton.jit(do_not_specialize=_VARYING, do_not_specialize_on_alignment=_VARYING)
def rank_kernel(
    queries: tl.tensor,
    query_squares: tl.tensor,
    weights: tl.tensor,
    plan: tl.tensor,
    candidates: tl.tensor,
    candidate_squares: tl.tensor,
    answer_scores: tl.tensor,
    starts: tl.tensor,
    stops: tl.tensor,
    known: tl.tensor,
    counts: tl.tensor,
    count: tl.tensor,
    first_id: tl.tensor,
    scores_answers: tl.tensor,
    WIDTH: tl.constexpr,
    COMPONENTS: tl.constexpr,
    PLACES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    COMPARATOR: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Row i of `plan` gives programs (i, j) their first query, where they stop, and their `count` candidates' place
    in `candidates` [spaces, count, D]. Program j takes a share of those, and adds to `counts` [n, 2]. Or, if
    `scores_answers`, it stores the score of each query with the candidate of its own number."""
    task = plan + 3 * tl.program_id(0)
    first, stop, space = tl.load(task), tl.load(task + 1), tl.load(task + 2)
    query, place, is_alive, log_weight, speaks = tiles.query_rows(weights, first, stop, COMPONENTS, PLACES, ROWS)
    is_counting = tl.where(speaks, scores_answers, 1) == 0
    own = tl.load(answer_scores + query, is_counting, other=0.0)
    squares = tl.load(query_squares + place, is_alive, other=0.0)
    share = tl.cdiv(count, tl.num_programs(1)).to(tl.int64)
    offset = tl.where(scores_answers != 0, first, tl.program_id(1) * share)
    limit = tl.where(scores_answers != 0, stop, tl.minimum(offset + share, count))
    end = tl.load(stops + query, is_counting, other=0)
    cursor = _search(known, tl.load(starts + query, is_counting, other=0), end, first_id + offset)
    upcoming = tl.load(known + cursor, cursor < end, other=NO_ANSWER) - first_id

    ahead, known_ahead = tl.zeros((ROWS,), tl.float64), tl.zeros((ROWS,), tl.float64)
    diagonal = tl.zeros((ROWS,), tl.float32)
    while offset < limit:
        column = offset + tl.arange(0, COLUMNS)
        points, exists = candidates + (space * count + column) * WIDTH, column < limit
        scores = tiles.compare(queries + place * WIDTH, is_alive, points, exists, WIDTH, DEPTH, COMPARATOR, PRECISION)
        others = tl.load(candidate_squares + space * count + column, exists, other=0.0)
        scores = tiles.to_scores(scores, squares, others, COMPARATOR)
        joined = tiles.join(scores + log_weight[:, None], PLACES)
        diagonal += tl.sum(tl.where(column[None, :] == query[:, None], joined, 0.0), 1)
        lead = joined - own[:, None]
        beats = tl.where(lead > 0, 1.0, tl.where(lead < 0, 0.0, 0.5))
        beats = tl.where(exists[None, :], tl.where(tl.abs(lead) < float("inf"), beats, float("nan")), 0.0)
        ahead += tl.sum(beats, 1).to(tl.float64)
        offset += COLUMNS
        while tl.min(upcoming) < tl.minimum(offset, limit):
            known_ahead += tl.sum(tl.where(column[None, :] == upcoming[:, None], beats, 0.0), 1).to(tl.float64)
            cursor += (upcoming < offset).to(tl.int64)
            upcoming = tl.load(known + cursor, cursor < end, other=NO_ANSWER) - first_id
    tl.store(answer_scores + query, diagonal, speaks & ~is_counting)
    tl.atomic_add(counts + 2 * query, ahead, is_counting, sem="relaxed")  # halves add up exactly, in any order
    tl.atomic_add(counts + 2 * query + 1, known_ahead, is_counting, sem="relaxed")


@triton.jit
def _search(values: tl.tensor, low: tl.tensor, high: tl.tensor, least: tl.tensor) -> tl.tensor:
    """The first place in each ascending range whose value is `least` or more."""
    while tl.max(high - low) > 0:
        middle = (low + high) // 2
        is_below = (low < high) & (tl.load(values + middle, low < high, other=0) < least)
        low, high = tl.where(is_below, middle + 1, low), tl.where(is_below, high, middle)
    return low
