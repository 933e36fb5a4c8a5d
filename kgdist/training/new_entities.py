"""Fits the rows that are not frozen to their own triples, in memory."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from kgdist import machine
from kgdist.data.dataset import HEAD, RELATION, TAIL, Dataset, Triples
from kgdist.kernels.autograd import one_thread
from kgdist.kernels.backend import Backend
from kgdist.kernels.cpu.membership import TripleSet
from kgdist.models.base import Model, PathLosses
from kgdist.models.mixture.components import Rule
from kgdist.models.parameters import Parameters
from kgdist.tables import FROZEN, Tables
from kgdist.training.components import relation_statistics, route
from kgdist.training.generator import DeviceGenerator
from kgdist.training.round_data import NegativePool, RoundData
from kgdist.training.sampling import Sampler
from kgdist.training.step_config import step_config

NEGATIVES = 20_000  # entities that they are drawn from, beside the triples' own
PASSES = 40
CPU = torch.device("cpu")


class _InMemory(NamedTuple):
    """The `Training` for a stage's hooks. What the relations know stays as it is."""

    entities: Tables

    def update_entities(self, change: Callable[[Tables], None]) -> None:
        change(self.entities)

    def revise(self, rule: Rule) -> None:
        pass

    def train_paths(self, losses: PathLosses, epoch: int) -> None:
        pass


@one_thread()
def fit_new_rows(
    model: Model, dataset: Dataset, entities: Tables, relations: Tables, triples: Triples, types: np.ndarray | None
) -> tuple[float, int]:
    """Works in place, on triples of the tables' rows. Returns the last pass's mean loss and its queries."""
    config, parameters, is_new = model.whole_config, Parameters(model), entities[FROZEN].numpy() == 0
    triples = triples[
        is_new[triples[:, [HEAD, TAIL]]].any(axis=1) | (relations[FROZEN].numpy()[triples[:, RELATION]] == 0)
    ]
    if not len(triples):
        return 0.0, 0
    pool = NegativePool(torch.arange(len(is_new), dtype=torch.int32), torch.empty(0))
    if config.negatives.by_type and types is not None:
        starts = np.sort(types).searchsorted(np.arange(len(dataset.types) + 2))
        pool = NegativePool(torch.from_numpy(types.argsort()).int(), torch.from_numpy(starts), torch.from_numpy(types))
    sampler, generator = Sampler(config, dataset.fan_outs()), DeviceGenerator(np.random.default_rng(config.seed), CPU)
    irreflexive = model.own_entity_negatives(relations, relation_statistics(dataset, config.model.reciprocal))
    formula, facts = model.training_formula, TripleSet(triples)
    kernels = Backend(CPU, config.threads or machine.cores()).select(formula, step_config(model, parameters))
    for number in range(1, PASSES + 1):
        resident = RoundData(generator.shuffled(torch.from_numpy(triples)), None, pool, facts)
        chunks = sampler.chunks(resident, formula, torch.from_numpy(irreflexive), generator)
        route(chunks, model, entities, relations)
        loss = kernels.train(
            step_config(model, parameters, number), entities, relations, chunks, config.chunks_per_step
        )
        if number == PASSES // 2:
            model.warm_stages(1)[0].after_epoch(1, _InMemory(entities))
    queries = len(triples) * config.negatives.sides
    return loss / queries, queries
