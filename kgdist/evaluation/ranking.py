"""Exact ranks against all entities. Each worker counts the rivals in its own partitions, and the counts are summed."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from kgdist.data.dataset import Triples
from kgdist.distributed.shards import EntityShards
from kgdist.errors import KgdistError
from kgdist.evaluation.questions import ask_both_sides, find_known_answers
from kgdist.evaluation.scoring import NOT_FINITE
from kgdist.kernels.selection import select_kernels
from kgdist.kernels.spec import Formula, FreeFormula, KnownAnswers, Tables

Metrics = dict[str, float]

QUERY_FLOATS_AT_ONCE = 1 << 24


class Ranks(NamedTuple):
    """Each is [2, n]: the ranks of the tails, and those of the heads. Tied entities share their mean rank."""

    raw: np.ndarray
    filtered: np.ndarray


def summarise(ranks: np.ndarray) -> Metrics:
    hits = {f"hits_at_{k}": float((ranks <= k).mean()) for k in (1, 3, 10)}
    return {"mrr": float((1 / ranks).mean()), "mean_rank": float(ranks.mean()), **hits}


class Ranker:
    """Ranks the same triples for any parameters. `facts` are the triples to filter out, and include those."""

    def __init__(self, triples: Triples, facts: Iterable[Triples], relations: int, reciprocal: bool) -> None:
        questions = ask_both_sides(triples, relations, reciprocal)
        self._order = np.lexsort([questions.side, questions.relation])
        self._questions = questions.take(self._order)
        self._known = find_known_answers(triples, facts, relations)

    def rank(
        self, formula: Formula | FreeFormula, shards: EntityShards, relations: Tables, threads: int, at_once: int = 0
    ) -> Ranks:
        """All workers call this together. `at_once` questions share a pass over the entities."""
        at_once = at_once or max(
            1, QUERY_FLOATS_AT_ONCE // (relations["weight"].shape[1] * shards.arena["vector"].shape[1])
        )
        kernels = select_kernels(formula, shards.device, threads)
        counts = np.empty((len(self._order), 2))
        for first in range(0, len(self._order), at_once):
            block = slice(first, first + at_once)
            asked, places = self._questions.take(block), self._order[block]
            both = shards.gather(np.concatenate([asked.known, asked.answer]))
            known, answers = ({name: table.chunk(2)[half] for name, table in both.items()} for half in (0, 1))
            relation, side = (torch.from_numpy(array).to(shards.device) for array in (asked.relation, asked.side))
            queries = kernels.ask(relations, known, relation.long(), side)
            scores = kernels.answer_scores(queries, relations, answers)
            filters = KnownAnswers(self._known.start[places], self._known.stop[places], self._known.entities)
            own = torch.zeros(len(places), 2, dtype=torch.float64, device=shards.device)
            for partition, tables in shards.held():
                candidates = {name: table.to(shards.device) for name, table in tables.items()}
                first_id = int(shards.partitions.starts[partition])
                own += kernels.count_rivals(queries, relations, scores, candidates, first_id, filters)
            counts[places] = shards.team.sum(own).cpu().numpy()
        if np.isnan(counts).any():
            raise KgdistError(NOT_FINITE)
        # The answer ties with itself, which adds a half to both counts.
        ahead, known_ahead = counts.T.reshape(2, 2, -1)
        return Ranks(raw=ahead + 0.5, filtered=1 + ahead - known_ahead)
