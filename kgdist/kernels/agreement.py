"""Holds fast kernels to the reference, on a small random problem."""

from math import inf

import numpy as np
import torch
from torch import Tensor

from kgdist.kernels.operators import scale_and_translate
from kgdist.kernels.reference import ReferenceKernels
from kgdist.kernels.spec import NONE, Chunks, Formula, Kernels, KnownAnswers, Operator, StepConfig, Tables, UpdateRule
from kgdist.losses.base import Loss
from kgdist.optimizers.adagrad import Adagrad
from kgdist.optimizers.base import Optimizer
from kgdist.tables import Table, unit_norm

ENTITIES, RELATIONS = 40, 5
TOLERANCE = 0.03  # float16 and TF32 keep ten bits


def random_tables(
    rng: np.random.Generator, dim: int, components: int, operator: Operator | None = None
) -> tuple[Tables, Tables]:
    """Entities and relations that serve every formula with that operator."""

    def normal(*shape: int) -> Tensor:
        return torch.tensor(rng.normal(size=shape) / dim**0.5, dtype=torch.float32)

    weight = rng.random((RELATIONS, components)) * (rng.random((RELATIONS, components)) < 0.6)
    weight[np.arange(RELATIONS), rng.integers(components, size=RELATIONS)] += 0.5
    entities = {"vector": normal(ENTITIES, dim), "vector_adagrad": normal(ENTITIES).abs() + 0.1}
    relations = {
        "vector": normal(RELATIONS, components, 2 * dim if operator is scale_and_translate else dim),
        "phase": normal(RELATIONS, components, dim // 2) * dim**0.5,
        "matrix": normal(RELATIONS, dim, dim),
        "normal": torch.nn.functional.normalize(normal(RELATIONS, dim), dim=-1),
    }
    for name in list(relations):
        shape = (RELATIONS, components) if name in ("vector", "phase") else (RELATIONS,)
        relations[f"{name}_adagrad"] = normal(*shape).abs() + 0.1
    return entities, relations | {"weight": torch.tensor(weight / weight.sum(1, keepdims=True), dtype=torch.float32)}


def step_config(
    loss: Loss, rates: tuple[float, float, float], optimizer: Optimizer | None = None, max_norm: float = inf
) -> StepConfig:
    """A config for `random_tables`, with rates for entities, relation vectors and matrices."""
    optimizer, none = optimizer or Adagrad(), torch.empty(0)

    def rule(name: str, rate: float, table: Table) -> UpdateRule:
        state = {key: f"{name}_{key}" for key in optimizer.state_shapes(1)}
        return UpdateRule(table, optimizer, state, rate, max_norm if table.regularised else inf, table.constraint)

    relations = {
        "vector": rule("vector", rates[1], Table(none, components=True, regularised=True)),
        "phase": rule("phase", rates[1], Table(none, components=True)),
        "normal": rule("normal", rates[1], Table(none, constraint=unit_norm)),
        "matrix": rule("matrix", rates[2], Table(none)),
    }
    return StepConfig(loss, {"vector": rule("vector", rates[0], Table(none, regularised=True))}, relations)


def random_chunks(
    rng: np.random.Generator, count: int, size: int, negatives: int, projected: bool, components: int
) -> Chunks:
    """With padding, own negatives, chosen components and weights in some places."""
    known, answer, own_negative = rng.integers(ENTITIES, size=(3, count, size))
    relation = rng.integers(RELATIONS, size=(count, 1 if projected else size)) + np.zeros_like(known)
    known[np.arange(size) >= rng.integers(1, size + 1, size=(count, 1))] = NONE
    own_negative[(rng.random((count, size)) < rng.choice([0, 0.5, 1], size=(count, 1))) | (own_negative == answer)] = (
        NONE
    )
    side = rng.choice([-1, 1], size=(count, size))
    chosen = np.where(rng.random((count, size)) < 0.3, rng.integers(components, size=(count, size)), NONE)
    shared, weight = rng.integers(ENTITIES, size=(count, negatives)), rng.choice([0.5, 1, 1, 2], size=(count, size))
    shared[np.arange(negatives) >= rng.choice([negatives, negatives // 2 + 1], size=(count, 1))] = NONE
    arrays = known, relation, side, answer, own_negative, chosen, weight, shared, shared[:, :0]
    return Chunks(*(torch.tensor(array, dtype=torch.float32 if array is weight else torch.int32) for array in arrays))


def trained(
    kernels: Kernels,
    config: StepConfig,
    tables: tuple[Tables, Tables],
    chunks: Chunks,
    per_step: int,
    device: str = "cpu",
) -> tuple[float, Tables, Tables]:
    """The loss, and copies of the tables after training."""
    entities, relations = ({name: table.to(device, copy=True) for name, table in part.items()} for part in tables)
    loss = kernels.train(config, entities, relations, Chunks(*(part.to(device) for part in chunks)), per_step)
    return loss, *({name: table.cpu() for name, table in part.items()} for part in (entities, relations))  # type: ignore[return-value]


def training_error(
    kernels: Kernels, formula: Formula, config: StepConfig, shape: tuple[int, int, int, int], device: str, seed: int = 0
) -> float:
    """The largest relative error in the loss or in a table's change, for the shape (C, N, M, D)."""
    (size, negatives, components, dim), rng = shape, np.random.default_rng(seed)
    tables = random_tables(rng, dim, components, formula.operator)
    chunks = random_chunks(rng, 3, size, negatives, formula.is_projected, components)
    # Small steps, which do not amplify rounding, and no clipping, which would hide them.
    clips = any(rule.max_norm < inf for rule in config.entities.values())
    small = step_config(config.loss, (1e-3, 1e-3, 1e-4), max_norm=1e3 if clips else inf)
    config = config._replace(entities=small.entities, relations=small.relations)
    loss, *ours = trained(kernels, config, tables, chunks, 1, device)
    expected, *theirs = trained(ReferenceKernels(formula), config, tables, chunks, 1, device)
    errors = [
        (got[name] - wanted[name]).norm() / ((wanted[name] - table).norm() + 1e-5 * table.norm())
        for before, got, wanted in zip(tables, ours, theirs, strict=True)
        for name, table in before.items()
    ]
    return float(np.max([abs(loss - expected) / (abs(expected) + 1e-3), *errors]))


def ranking_error(kernels: Kernels, formula: Formula, components: int, dim: int, device: str, seed: int = 0) -> float:
    """The share of queries whose score or counts differ."""
    rng, count = np.random.default_rng(seed), 100
    tables = random_tables(rng, dim, components, formula.operator)
    entities, relations = ({name: table.to(device) for name, table in part.items()} for part in tables)
    known, answers, candidates = ({"vector": entities["vector"][rng.integers(ENTITIES, size=count)]} for _ in range(3))
    relation = torch.tensor(np.sort(rng.integers(RELATIONS, size=count)), device=device)
    start = rng.integers(20, size=count)
    filters = KnownAnswers(start, start + rng.integers(20, size=count), np.sort(rng.permutation(150)[:40]))
    results = []
    for each in (kernels, ReferenceKernels(formula)):
        queries = each.prepare_queries(relations, known, relation, torch.ones_like(relation))
        scores = each.answer_scores(queries, relations, answers)
        results.append((scores, each.count_higher(queries, relations, scores, candidates, 30, filters)))
    (scores, counts), (expected_scores, expected_counts) = results
    differs = ~scores.isclose(expected_scores, rtol=1e-3, atol=1e-3) | (counts != expected_counts).any(dim=1)
    return differs.float().mean().item()
