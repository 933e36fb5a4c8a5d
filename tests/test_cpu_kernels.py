"""The Numba kernels against their torch reference."""

import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kgdist.kernels.cpu import OPERATORS, CpuKernels, simd, tiles
from kgdist.kernels.reference import ReferenceKernels
from kgdist.kernels.reference.scoring import build_queries
from kgdist.kernels.spec import NONE, Chunks, Comparator, Formula, KnownAnswers, Loss, Penalty, Recipe

ENTITIES, RELATIONS = 40, 5
formulas = st.builds(Formula, st.sampled_from(list(OPERATORS)), st.sampled_from(Comparator), st.booleans())


def random_tables(rng, dim, components):
    def normal(*shape):
        return torch.tensor(rng.normal(size=shape) / dim**0.5, dtype=torch.float32)

    weight = rng.random((RELATIONS, components)) * (rng.random((RELATIONS, components)) < 0.6)
    weight[np.arange(RELATIONS), rng.integers(components, size=RELATIONS)] += 0.5
    entities = {"vector": normal(ENTITIES, dim), "vector_adagrad": normal(ENTITIES).abs() + 0.1}
    relations = {
        "vector": normal(RELATIONS, components, dim),
        "vector_adagrad": normal(RELATIONS, components).abs() + 0.1,
        "weight": torch.tensor(weight / weight.sum(1, keepdims=True), dtype=torch.float32),
        "matrix": normal(RELATIONS, dim, dim),
        "matrix_adagrad": normal(RELATIONS).abs() + 0.1,
    }
    return entities, relations


def random_chunks(rng, count, size, negatives, projected, components):
    known, answer, rival = rng.integers(ENTITIES, size=(3, count, size))
    relation = rng.integers(RELATIONS, size=(count, 1 if projected else size)) + np.zeros_like(known)
    known[np.arange(size) >= rng.integers(1, size + 1, size=(count, 1))] = NONE
    rival[(rng.random((count, size)) < rng.choice([0, 0.5, 1], size=(count, 1))) | (rival == answer)] = NONE
    side = rng.choice([-1, 1], size=(count, size))
    chosen = np.where(rng.random((count, size)) < 0.3, rng.integers(components, size=(count, size)), NONE)
    shared = rng.integers(ENTITIES, size=(count, negatives))
    arrays = known, relation, side, answer, rival, chosen, shared, shared[:, :0]
    return Chunks(*(array.astype(np.int32) for array in arrays))


def trained(kernels, recipe, tables, chunks, chunks_per_step):
    entities, relations = ({name: tensor.clone() for name, tensor in part.items()} for part in tables)
    loss = kernels.train(recipe, entities, relations, chunks, chunks_per_step)
    return loss, entities, relations


@pytest.mark.parametrize("loss", Loss, ids=lambda loss: loss.name)
@pytest.mark.parametrize("comparator", Comparator, ids=lambda comparator: comparator.name)
@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("projected", [False, True])
def test_steps_equal_autograd(operator, comparator, projected, loss):
    """With SGD, equal tables after the steps mean equal gradients."""
    formula = Formula(operator, comparator, projected)
    rng = np.random.default_rng([OPERATORS[operator], comparator, projected, loss])
    for case, (dim, size, negatives, components) in enumerate(
        [(2, 1, 1, 1), (22, 7, 0, 3), (16, 5, 15, 2), (114, 18, 113, 1), (6, 9, 32, 4), (50, 3, 14, 1)]
    ):
        penalty, max_norm = Penalty(case % 2), float(rng.choice([1, np.inf]))
        recipe = Recipe(
            loss,
            0.7,
            1.3,
            penalty,
            0.02 * (case % 3),
            case > 2,
            0.05,
            0.03,
            0.02,
            max_norm,
            0.1 * (case % 2),
            0.2 * (case > 0),
        )
        tables = random_tables(rng, dim, components)
        chunks = random_chunks(rng, 5, size, negatives, projected, components)
        fast = trained(CpuKernels(formula, threads=2), recipe, tables, chunks, 3)
        plain = trained(ReferenceKernels(formula), recipe, tables, chunks, 3)
        torch.testing.assert_close(fast, plain, rtol=1e-3, atol=3e-5)


@given(formulas, st.sampled_from(Loss), st.integers(2, 5), st.integers(0, 2**32))
def test_threads_do_not_change_a_bit(formula, loss, threads, seed):
    rng = np.random.default_rng(seed)
    recipe = Recipe(loss, 1.0, 1.0, Penalty.N3, 0.01, True, 0.1, 0.1, 0.01, np.inf)
    tables, chunks = random_tables(rng, 24, 2), random_chunks(rng, 50, 20, 30, formula.projected, 2)
    one, many = (trained(CpuKernels(formula, count), recipe, tables, chunks, 4) for count in (1, threads))
    torch.testing.assert_close(one, many, rtol=0, atol=0)


@given(formulas, st.integers(1, 3), st.integers(1, 150), st.integers(1, 700), st.integers(0, 2**32))
def test_ranking_equals_the_reference(formula, components, count, candidates, seed):
    rng = np.random.default_rng(seed)
    entities, relations = random_tables(rng, 10, components)
    table = entities["vector"][rng.integers(ENTITIES, size=candidates)]  # repeated rows make exact ties
    relation = torch.tensor(np.sort(rng.integers(RELATIONS, size=count)))
    side = torch.tensor(rng.choice([-1.0, 1.0], size=count), dtype=torch.float32)
    queries = build_queries(formula, relations, table[rng.integers(candidates, size=count)], relation, side)
    answers = table[rng.integers(candidates, size=count)]
    start = rng.integers(50, size=count)
    known = KnownAnswers(start, start + rng.integers(50, size=count), np.sort(rng.permutation(800)[:100]))

    results = []
    for kernels in (CpuKernels(formula, threads=2), ReferenceKernels(formula)):
        scores = kernels.answer_scores(queries, relations, {"vector": answers})
        results.append((scores, kernels.count_rivals(queries, relations, scores, {"vector": table}, 30, known)))
    (fast_scores, fast_counts), (scores, counts) = results
    torch.testing.assert_close(fast_scores, scores, rtol=1e-4, atol=1e-4)
    assert (fast_counts != counts).any(dim=1).sum() <= 1  # rounding may turn one near tie


@pytest.mark.parametrize("kernels", [lambda formula: CpuKernels(formula, 1), ReferenceKernels])
@pytest.mark.parametrize("comparator", Comparator)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_score_that_is_not_finite_spoils_the_count(kernels, comparator, value):
    formula = Formula(next(iter(OPERATORS)), comparator)
    entities, relations = random_tables(np.random.default_rng(0), 4, 3)
    table = entities["vector"]
    queries = build_queries(formula, relations, table[:5], torch.arange(5), torch.ones(5))
    table[17, 1] = value
    nothing = KnownAnswers(np.zeros(5, int), np.zeros(5, int), np.zeros(0, int))
    assert kernels(formula).count_rivals(queries, relations, torch.zeros(5), entities, 0, nothing)[:, 0].isnan().all()


@numba.njit
def exp_and_log(x, exps, logs):
    for j in range(0, len(x), simd.LANES):
        simd.store(exps, j, simd.exp(simd.load(x, j)))
        simd.store(logs, j, simd.log(simd.load(exps, j)))


def test_exp_and_log_are_accurate():
    x = np.linspace(-79, 80, 16_000, dtype=np.float32)
    exps, logs = np.empty_like(x), np.empty_like(x)
    exp_and_log(x, exps, logs)
    np.testing.assert_allclose(exps, np.exp(x.astype(float)), rtol=1e-6)
    np.testing.assert_allclose(logs, np.log(exps.astype(float)), rtol=1e-6, atol=1e-7)


@numba.njit
def product_with_transposed(out, a, b, columns):
    tiles.transpose(columns, b, b.shape[1])
    tiles.product(out, a[:, : b.shape[1]], columns, len(b))


@given(st.integers(1, 9), st.integers(1, 40), st.integers(1, 150))
def test_tiled_product_equals_numpy_at_ragged_sizes(rows, depth, columns):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(rows, depth)).astype("f4"), rng.normal(size=(columns, depth)).astype("f4")
    out = simd.aligned(rows, columns)
    product_with_transposed(out, a, b, simd.aligned(depth, columns))
    np.testing.assert_allclose(out[:, :columns], a @ b.T, atol=1e-4)
