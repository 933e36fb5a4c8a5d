"""Views of the tables for a `ScoreFunction`, which sees one relation at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kgdist.arrays import groups
from kgdist.kernels.spec import Rows, ScoreFunction, Side, Tables


def rows_of(tables: Tables, index: Any, dtype: torch.dtype = torch.float32) -> Rows:
    """The rows of the entity tables at an index."""
    return Rows(lambda name: tables[name][index].to(dtype))


def relation_row(tables: Tables, relation: int, dtype: torch.dtype = torch.float32) -> Rows:
    """One relation's row of each table. A table of one row broadcasts, and so serves all relations."""
    return Rows(lambda name: tables[name][relation if len(tables[name]) > 1 else 0].to(dtype))


def oriented(function: Callable[[Rows, Rows, Rows], Any], known: Rows, r: Rows, candidates: Rows, side: int) -> Any:
    """Call a function of (h, r, t) for a query."""
    return function(known, r, candidates) if side == Side.TAIL else function(candidates, r, known)


def score_all(
    model: ScoreFunction, known: Rows, r: Rows, side: int, candidates: Tables, dtype: torch.dtype, floats: int
) -> Tensor:
    """[n, m] queries of one relation against all candidates, so many at a time that n x m x D is at most `floats`."""
    count, size = len(candidates["vector"]), max(2, floats // known.vector.numel())
    scores = known.vector.new_empty(len(known.vector), count)
    for first in range(0, count, size):
        some = slice(first, first + size)
        scores[:, some] = oriented(model.score, known, r, rows_of(candidates, (None, some), dtype), side)
    return scores


@torch.no_grad()
def for_each_triple(
    function: Callable[[Rows, Rows, Rows], Tensor], entities: Tables, relations: Tables, triples: np.ndarray
) -> np.ndarray:
    """A function of (h, r, t) for one or more triples [n, 3] of table rows, in any order -> [n, ...]."""
    places, parts = [], []
    for relation, own in groups(triples[:, 1]):
        heads, tails = (rows_of(entities, triples[own, end, None]) for end in (0, 2))
        places.append(own)
        parts.append(function(heads, relation_row(relations, relation), tails)[:, 0])
    results = torch.cat(parts).cpu().numpy()
    results[np.concatenate(places)] = results.copy()
    return results
