"""Views of the tables for a `ScoreFunction`, which sees one relation at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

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


def floats_per_pair(model: ScoreFunction, entities: Tables, relations: Tables) -> int:
    """How many numbers the score spells out for a query and a candidate, which a matrix product does not."""
    largest, count = 1, 64

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            nonlocal largest
            if isinstance(result := function(*args, **kwargs or {}), Tensor) and result.shape[:2] == (count, count + 1):
                largest = max(largest, result.shape[2:].numel())
            return result

    index = torch.zeros(count + 1, dtype=torch.int64, device=entities["vector"].device)
    with Watch():
        model.score(rows_of(entities, index[1:, None]), relation_row(relations, 0), rows_of(entities, index[None]))
    return largest


def score_pieces(
    model: ScoreFunction, known: Rows, r: Rows, side: int, candidates: Tables, dtype: torch.dtype, size: int
) -> Iterator[tuple[int, Tensor]]:
    """Queries [n, 1] of one relation against all candidates, `size` at a time: the first one's row, and [n, size]."""
    for first in range(0, len(candidates["vector"]), size := max(2, size)):
        yield (
            first,
            oriented(model.score, known, r, rows_of(candidates, (None, slice(first, first + size)), dtype), side),
        )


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
