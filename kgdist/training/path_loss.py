"""Trains relation vectors on paths, for PTransE. That touches no entity, so one worker does it between epochs."""

import numpy as np
import torch

from kgdist.data.dataset import Dataset
from kgdist.kernels.reference.update import unless_frozen, update
from kgdist.kernels.spec import Tables, UpdateRule
from kgdist.models.base import PathLosses
from kgdist.rules.mining import MOST_TRIPLES, index_edges, mine_rules, path_shares

MOST_PATHS, BATCH = 100_000, 4000  # in an epoch, and in a step


class PathTrainer:
    """Draws the paths of up to two steps by the number of triples that they stand for."""

    def __init__(self, dataset: Dataset) -> None:
        edges = index_edges(dataset.sample("train", MOST_TRIPLES), dataset.partitions.entities, dataset.relations)
        self._rules = mine_rules(edges, longest=2)
        self._shares = path_shares(edges, self._rules)

    def train(self, losses: PathLosses, rule: UpdateRule, rng: np.random.Generator, tables: Tables) -> None:
        """Change the table `vector` and its optimiser's state in place."""
        if not (count := min(MOST_PATHS, int(total := self._shares.sum()))):
            return
        drawn, rows = rng.choice(len(self._shares), count, p=self._shares / total), len(tables["vector"])
        relation = self._rules.step[drawn]
        columns = relation, (relation + rng.integers(1, rows, size=count)) % rows, self._rules.path[drawn]
        for batch in zip(*(torch.from_numpy(column).split(BATCH) for column in columns), strict=True):
            vectors = tables["vector"].clone().requires_grad_()
            [gradients] = torch.autograd.grad(losses(vectors, *batch).sum(), vectors)
            update(tables, "vector", unless_frozen(tables, "vector", rule, torch.arange(rows)), gradients, rule)
