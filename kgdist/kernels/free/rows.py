"""Views of the tables for a free formula, which sees one relation at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kgdist.kernels.spec import SHARED, Rows, Side, Tables


def rows_of(tables: Tables, index: Any, dtype: torch.dtype = torch.float32) -> Rows:
    return Rows(lambda name: tables[name][0 if name.startswith(SHARED) else index].to(dtype))


def oriented(function: Callable[[Rows, Rows, Rows], Any], known: Rows, r: Rows, candidates: Rows, side: int) -> Any:
    """Call a function of (h, r, t) for a query."""
    return function(known, r, candidates) if side == Side.TAIL else function(candidates, r, known)


def runs(keys: np.ndarray) -> Iterator[slice]:
    """The runs of equal keys."""
    edges = [*np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1)).tolist(), len(keys)]
    return map(slice, edges, edges[1:])


@torch.no_grad()
def for_each_triple(
    function: Callable[[Rows, Rows, Rows], Tensor], entities: Tables, relations: Tables, triples: np.ndarray
) -> np.ndarray:
    """A function of (h, r, t) for one or more triples [n, 3] of table rows, in any order -> [n, ...]."""
    order = triples[:, 1].argsort(kind="stable")
    heads, relation, tails = triples[order].T
    parts = [
        function(
            rows_of(entities, heads[run, None]),
            rows_of(relations, int(relation[run.start])),
            rows_of(entities, tails[run, None]),
        )
        for run in runs(relation)
    ]
    results = torch.cat(parts)[:, 0].cpu().numpy()
    results[order] = results.copy()
    return results
