"""The Numba kernels against their torch reference."""

import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kernel_cases import FUSED_LOSSES, SHAPES, assert_steps_equal_autograd, formula_of

from kgdist.kernels.agreement import ENTITIES, RELATIONS, random_chunks, random_tables, step_config, trained
from kgdist.kernels.backend import Backend
from kgdist.kernels.cpu import OPERATORS, CpuKernels, rows, simd, tiles
from kgdist.kernels.operators import translate
from kgdist.kernels.reference import ReferenceKernels
from kgdist.kernels.spec import Comparator, Formula, KnownAnswers, Penalty, Projection
from kgdist.losses.margin import Margin
from kgdist.models import build_model, configure
from kgdist.optimizers.sgd import SGD

formulas = st.builds(
    formula_of, st.sampled_from(list(OPERATORS)), st.sampled_from(Comparator), st.sampled_from(Projection)
)


@pytest.mark.parametrize("loss", FUSED_LOSSES, ids=lambda loss: loss.name)
@pytest.mark.parametrize("comparator", Comparator, ids=lambda comparator: comparator.name)
@pytest.mark.parametrize(
    ("operator", "projection"),
    [  # only the built-in models' pairs are quick tests
        pytest.param(
            o, p, id=f"{o.__name__}-{p.name}", marks=[pytest.mark.slow] * bool(p and o.__name__ != "translate")
        )
        for o in OPERATORS
        for p in Projection
    ],
)
def test_steps_equal_autograd(operator, comparator, projection, loss):
    formula = formula_of(operator, comparator, projection)
    for case in range(len(SHAPES)):
        assert_steps_equal_autograd(CpuKernels(formula, threads=2), formula, loss, case)


@given(formulas, st.sampled_from(FUSED_LOSSES), st.integers(2, 5), st.integers(0, 2**32))
def test_threads_do_not_change_a_bit(formula, loss, threads, seed):
    rng = np.random.default_rng(seed)
    config = step_config(loss(1.0), (0.1, 0.1, 0.01))._replace(penalty=Penalty.N3, penalty_weight=0.01)
    tables, chunks = (
        random_tables(rng, 24, 2, formula.operator),
        random_chunks(rng, 50, 20, 30, formula.is_projected, 2),
    )
    one, many = (trained(CpuKernels(formula, count), config, tables, chunks, 4) for count in (1, threads))
    torch.testing.assert_close(one, many, rtol=0, atol=0)


@given(formulas, st.integers(1, 3), st.integers(1, 150), st.integers(1, 700), st.integers(0, 2**32))
def test_ranking_equals_the_reference(formula, components, count, candidates, seed):
    rng = np.random.default_rng(seed)
    entities, relations = random_tables(rng, 10, components, formula.operator)
    table = entities["vector"][rng.integers(ENTITIES, size=candidates)]  # repeated rows make exact ties
    relation = torch.tensor(np.sort(rng.integers(RELATIONS, size=count)))
    side = torch.tensor(rng.choice([-1.0, 1.0], size=count), dtype=torch.float32)
    asking = {"vector": table[rng.integers(candidates, size=count)]}
    answers = table[rng.integers(candidates, size=count)]
    start = rng.integers(50, size=count)
    known = KnownAnswers(start, start + rng.integers(50, size=count), np.sort(rng.permutation(800)[:100]))

    results = []
    for kernels in (CpuKernels(formula, threads=2), ReferenceKernels(formula)):
        queries = kernels.prepare_queries(relations, asking, relation, side)
        scores = kernels.answer_scores(queries, relations, {"vector": answers})
        results.append((scores, kernels.count_higher(queries, relations, scores, {"vector": table}, 30, known)))
    (fast_scores, fast_counts), (scores, counts) = results
    torch.testing.assert_close(fast_scores, scores, rtol=1e-4, atol=1e-4)
    assert (fast_counts != counts).any(dim=1).sum() <= 1  # rounding may turn one near tie


@given(st.sampled_from(["l1", "l2"]), st.integers(1, 150), st.integers(1, 700), st.integers(0, 2**32))
def test_ranking_by_selection_equals_the_plain_score(distance, count, candidates, seed):
    rng = np.random.default_rng(seed)
    formula = build_model(
        configure({"model.name": "ctransr", "model.distance": distance, "model.alpha": 0.3})
    ).ranking_formula
    relations = random_tables(rng, 10, 4)[1] | {"centre": torch.tensor(rng.normal(size=(RELATIONS, 4, 10))).float()}
    table = {name: torch.tensor(rng.normal(size=(candidates, 10))).float() for name in ("vector", "anchor")}
    asking, answers = ({n: t[rows] for n, t in table.items()} for rows in rng.integers(candidates, size=(2, count)))
    keys = torch.tensor(np.sort(rng.integers(2 * RELATIONS, size=count)))
    known = KnownAnswers(np.zeros(count, int), np.full(count, 100), np.sort(rng.permutation(800)[:100]))

    results = []
    for choice in ("auto", "reference"):
        kernels = Backend(torch.device("cpu"), 2, choice).select(formula)
        queries = kernels.prepare_queries(relations, asking, keys // 2, keys % 2 * 2 - 1)
        scores = kernels.answer_scores(queries, relations, answers)
        results.append((scores, kernels.count_higher(queries, relations, scores, table, 30, known)))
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
    queries = kernels(formula).prepare_queries(relations, {"vector": table[:5]}, torch.arange(5), torch.ones(5))
    table[17, 1] = value
    nothing = KnownAnswers(np.zeros(5, int), np.zeros(5, int), np.zeros(0, int))
    assert kernels(formula).count_higher(queries, relations, torch.zeros(5), entities, 0, nothing)[:, 0].isnan().all()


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
def test_tiled_product_equals_numpy_at_ragged_sizes(height, depth, columns):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(height, depth)).astype("f4"), rng.normal(size=(columns, depth)).astype("f4")
    out = simd.aligned(height, columns)
    product_with_transposed(out, a, b, simd.aligned(depth, columns))
    np.testing.assert_allclose(out[:, :columns], a @ b.T, atol=1e-4)


@numba.njit
def row_loops(a, b, out, length):
    rows.copy(a[:length], out[0])
    rows.fill(out[1][:length], 3)
    rows.add_scaled(out[2][:length], 2, b)
    rows.scale(out[3][:length], 5)
    return rows.dot(a[:length], b), rows.row_sum(a[:length])


@pytest.mark.parametrize("length", [0, 1, 15, 16, 17, 50])
def test_row_loops_equal_numpy_and_stay_within_their_row(length):
    a, b = np.random.default_rng(0).normal(size=(2, length + 20)).astype("f4")
    a[length:] = b[length:] = np.nan
    sums = row_loops(a, b, out := np.ones((4, len(a)), "f4"), length)
    a, b = a[:length], b[:length]
    np.testing.assert_allclose(sums, [a @ b, a.sum()], atol=1e-5)
    np.testing.assert_allclose(out[:, :length], [a, 0 * a + 3, 1 + 2 * b, 0 * a + 5], atol=1e-6)
    assert (out[:, length:] == 1).all()


@pytest.mark.parametrize("max_norm", [1.0, np.inf])
@pytest.mark.parametrize("components", [1, 3])
@pytest.mark.parametrize("projection", Projection)
def test_queries_within_the_margin_train_like_the_reference(max_norm, components, projection):
    rng, formula = np.random.default_rng(0), Formula(translate, Comparator.L1, projection)
    config = step_config(Margin(0.1), (0.01, 0.01, 0.01), SGD(), max_norm)
    tables, chunks = random_tables(rng, 20, components), random_chunks(rng, 12, 4, 0, formula.is_projected, components)
    fast, plain = (trained(k, config, tables, chunks, 2) for k in (CpuKernels(formula, 2), ReferenceKernels(formula)))
    torch.testing.assert_close(fast, plain, rtol=1e-4, atol=1e-5)
