"""Exact ranks against all entities. Each worker counts the rivals among its own entities, and the counts are summed."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from kgdist.arrays import groups
from kgdist.data.dataset import Triples
from kgdist.errors import KgdistError
from kgdist.kernels.backend import Backend
from kgdist.kernels.spec import Formula, Kernels, KnownAnswers, ScoreFunction, Selection, Tables
from kgdist.scoring.queries import find_known_answers, queries_for_both_sides
from kgdist.scoring.triples import NOT_FINITE
from kgdist.sharding.entity_shards import EntityShards

Metrics = dict[str, float]

QUERY_FLOATS_AT_ONCE = 1 << 24
CANDIDATES_AT_ONCE = 1 << 14
GPU_FACTOR = 16


class Ranks(NamedTuple):
    """Each is [2, n]: the ranks of the tails, and those of the heads. Tied entities share their mean rank."""

    raw: np.ndarray
    filtered: np.ndarray


def summarise(ranks: np.ndarray) -> Metrics:
    """The mean reciprocal rank, the mean rank and the shares of hits."""
    hits = {f"hits_at_{k}": int(np.count_nonzero(ranks <= k)) / ranks.size for k in (1, 3, 10)}
    return {"mrr": float((1 / ranks).sum()) / ranks.size, "mean_rank": float(ranks.sum()) / ranks.size, **hits}


class Ranker:
    """Ranks the same triples for any parameters. `facts` are the triples to filter out, and include those.

    Given the `types` [entities], an answer competes only with its own type.
    """

    def __init__(
        self,
        triples: Triples,
        facts: Iterable[Triples],
        relations: int,
        reciprocal: bool,
        types: np.ndarray | None = None,
    ) -> None:
        self.queries = queries_for_both_sides(torch.from_numpy(triples.copy()), relations, reciprocal)
        self._order = np.lexsort([self.queries.side, self.queries.relation])
        self.known, self.types = find_known_answers(triples, facts, relations), types

    def rank(
        self,
        formula: Formula | Selection | ScoreFunction,
        shards: EntityShards,
        relations: Tables,
        backend: Backend,
        at_once: int = 0,
        raised: np.ndarray | None = None,
    ) -> Ranks:
        """All workers call this together. `at_once` queries share a pass over the entities.

        Each answer's score is `raised` [2 n] by that much, but not its own score as a candidate.
        """
        floats = relations["weight"].shape[1] * shards.buffer["vector"].shape[1]
        at_once, kernels = at_once or max(1, QUERY_FLOATS_AT_ONCE // floats), backend.select(formula)
        counts = np.empty((len(self._order), 2))
        for order, eligible in self._candidate_sets():
            for first in range(0, len(order), at_once):
                places = order[first : first + at_once]
                counts[places] = self._count(kernels, shards, relations, places, eligible, raised)
        if np.isnan(counts).any():
            raise KgdistError(NOT_FINITE)
        # The answer ties with itself, which adds a half to both counts.
        ahead, known_ahead = counts.T.reshape(2, 2, -1)
        return Ranks(raw=ahead + 0.5, filtered=1 + ahead - known_ahead)

    def _candidate_sets(self) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """The queries that have the same candidates, with those candidates' ids, or None for all."""
        if self.types is None:
            yield self._order, None
        else:
            for kind, members in groups(self.types[self.queries.answer.numpy()[self._order]]):
                yield self._order[members], np.flatnonzero(self.types == kind)

    def _count(
        self,
        kernels: Kernels,
        shards: EntityShards,
        relations: Tables,
        places: np.ndarray,
        eligible: np.ndarray | None,
        raised: np.ndarray | None,
    ) -> np.ndarray:
        """[n, 2] see `Kernels.count_higher`."""
        asked, device = self.queries.take(places), shards.device
        both = shards.gather(np.concatenate([asked.known, asked.answer]))
        known, answers = ({name: table.chunk(2)[half] for name, table in both.items()} for half in (0, 1))
        prepared = kernels.prepare_queries(relations, known, asked.relation.to(device).long(), asked.side.to(device))
        scores = kernels.answer_scores(prepared, relations, answers)
        scores = scores if raised is None else scores + torch.as_tensor(raised[places], device=device)
        filters = KnownAnswers(self.known.start[places], self.known.stop[places], self.known.entities)
        own = torch.zeros(len(places), 2, dtype=torch.float64, device=device)
        ids, pieces = shards.candidates(eligible, CANDIDATES_AT_ONCE * (1 if device.type == "cpu" else GPU_FACTOR))
        filters = filters if ids is None else _among(filters, ids)
        for first, tables in pieces:
            if len(tables["vector"]):
                candidates = {name: table.to(device) for name, table in tables.items()}
                own += kernels.count_higher(prepared, relations, scores, candidates, first, filters)
        return shards.world.all_reduce(own).cpu().numpy()


def _among(known: KnownAnswers, eligible: np.ndarray) -> KnownAnswers:
    """The known answers that are eligible, each as its place among those ascending ids."""
    is_kept = np.isin(known.entities, eligible)
    before = np.concatenate([[0], is_kept.cumsum()])
    return KnownAnswers(before[known.start], before[known.stop], eligible.searchsorted(known.entities[is_kept]))
