"""The Triton kernels: against their reference, in the interpreter or on a GPU, and through the compiler."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import graphs
import numpy as np
import pytest
import torch
from kernel_cases import FUSED_LOSSES, SHAPES, assert_steps_equal_autograd, formula_of

import kgdist
from benchmarks.autograd import Autograd
from kgdist import devices
from kgdist.distributed.process_group import ProcessGroup
from kgdist.kernels import agreement
from kgdist.kernels.backend import Backend
from kgdist.kernels.operators import complex_multiply, multiply, rotate, translate
from kgdist.kernels.reference import ReferenceKernels
from kgdist.kernels.spec import Comparator, Formula, KnownAnswers, Projection
from kgdist.losses.softmax import Softmax
from kgdist.sharding.offload import AsyncOffloadStore, HostOffloadStore
from kgdist.sharding.prefetcher import Prefetcher

gpu = pytest.importorskip("kgdist.kernels.gpu", reason="Triton is not installed", exc_type=ModuleNotFoundError)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # conftest.py turns the interpreter on
OPERATORS = (translate, multiply, complex_multiply, rotate)
SLOW, SLOWER = [pytest.mark.slow], [pytest.mark.slow, pytest.mark.exhaustive]
EFFORT = (SLOWER, SLOWER, [], SLOW, SLOWER, SLOWER)  # by shape
pytestmark = [pytest.mark.triton, pytest.mark.filterwarnings("ignore::RuntimeWarning")]  # NumPy, in masked lanes


@pytest.fixture
def grid():
    """The usual one, as it is stored, since a GPU host may lack DuckDB."""
    return Path(__file__).with_name("formats") / "3/data"


def step_cases():
    """At the slow shape, CI gives each comparator one of the losses in turn."""
    for case, comparator, loss in product(range(len(SHAPES)), Comparator, FUSED_LOSSES):
        in_turn = loss is list(FUSED_LOSSES)[comparator % len(FUSED_LOSSES)]
        marks = SLOWER if EFFORT[case] is SLOW and not in_turn else EFFORT[case]
        yield pytest.param(comparator, loss, case, marks=marks, id=f"{case}-{comparator.name}-{loss.name}")


@pytest.mark.parametrize(("comparator", "loss", "case"), list(step_cases()))
def test_steps_equal_autograd(comparator, loss, case):
    formula = formula_of(OPERATORS[(comparator + loss.fused) % 4], comparator, Projection((case + loss.fused) % 3))
    assert_steps_equal_autograd(
        gpu.TritonKernels(formula, "tf32" if DEVICE == "cpu" else "float32"), formula, loss, case, DEVICE
    )


@pytest.mark.parametrize("comparator", Comparator, ids=lambda comparator: comparator.name)
@pytest.mark.parametrize(
    ("projection", "components", "dim"), list(zip(Projection, (3, 1, 2), (6, 18, 10), strict=True))
)
def test_ranking_equals_the_reference(comparator, projection, components, dim, monkeypatch):
    """The candidates repeat, and include the answers, so there are exact ties."""
    monkeypatch.setattr(gpu, "PROJECTED_FLOATS_AT_ONCE", 5000)
    formula = Formula(translate, comparator, projection)
    assert agreement.ranking_error(gpu.TritonKernels(formula, "tf32"), formula, components, dim, DEVICE) == 0


@pytest.mark.parametrize(("comparator", "value"), list(product(Comparator, [np.nan, np.inf])))
def test_a_score_that_is_not_finite_spoils_the_count(comparator, value):
    kernels, tables = (
        gpu.TritonKernels(Formula(translate, comparator), "tf32"),
        agreement.random_tables(np.random.default_rng(0), 4, 3),
    )
    entities, relations = ({name: table.to(DEVICE) for name, table in part.items()} for part in tables)
    relation, nothing = (
        torch.arange(5, device=DEVICE),
        KnownAnswers(np.zeros(5, int), np.zeros(5, int), np.zeros(1, int)),
    )
    queries = kernels.prepare_queries(
        relations, {"vector": entities["vector"][:5]}, relation, torch.ones_like(relation)
    )
    entities["vector"][17, 1] = value
    assert kernels.count_higher(queries, relations, relation * 0.0, entities, 0, nothing)[:, 0].isnan().all()


@pytest.mark.parametrize(
    "model", ["transg", pytest.param("transr", marks=pytest.mark.slow), pytest.param("complex", marks=pytest.mark.slow)]
)
@pytest.mark.skipif(DEVICE == "cuda", reason="a GPU draws other random numbers, and the interpreter is off")
@pytest.mark.skipif(not find_spec("duckdb"), reason="DuckDB is not installed")
def test_a_short_training_matches_the_cpu_path(model, tmp_path):
    data = graphs.import_splits(graphs.split(graphs.grid(6), 8), tmp_path / "data")
    settings = {
        "device": "cpu",
        "negatives": {"count": 20, "chunk_size": 48},
        "batch_size": 96,
        "if_used.model.pretrain_epochs": 1,
    }
    results = [
        kgdist.train(
            data=data, out=tmp_path / name, model=model, dim=12, epochs=3, settings=settings | {"kernels": name}
        )
        for name in ("auto", "triton")
    ]
    for ours, theirs in zip(*(graphs.parameters(tmp_path / name) for name in ("auto", "triton")), strict=True):
        np.testing.assert_allclose(ours["vector"], theirs["vector"], atol=2e-3)
    assert results[1]["best"]["valid"] == pytest.approx(results[0]["best"]["valid"], rel=0.02)


def test_kernels_that_disagree_stop_the_run(grid, tmp_path, monkeypatch):
    update = gpu.update
    monkeypatch.setattr(gpu, "update", lambda *arguments: update(*arguments[:4], arguments[4]._replace(rate=0.5)))
    with pytest.raises(kgdist.KgdistError, match="differ from their reference"):
        kgdist.train(
            data=grid, out=tmp_path, dim=4, settings={"kernels": "triton", "batch_size": 4, "negatives.count": 4}
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("capability", "cases"),
    [
        (75, 1),
        (80, 1),
        (90, 6),
        (100, 1),
        *(pytest.param(c, 6, marks=pytest.mark.exhaustive) for c in (75, 80, 86, 100)),
    ],
)
def test_every_kernel_compiles_and_fits_in_shared_memory(capability, cases):
    from compile_triton import SHARED_BYTES

    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("compile_triton.py"), str(capability), str(cases)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    built = [json.loads(line) for line in done.stdout.splitlines()]
    assert {kernel["name"] for kernel in built} == {
        f"{k}_kernel" for k in ("pack", "forward", "backward", "update", "rank")
    }
    assert max(kernel["shared"] for kernel in built) <= SHARED_BYTES[capability]
    assert capability < 80 or all(kernel["tensor_cores"] == (kernel.get("PRECISION") == "tf32") for kernel in built)


@pytest.mark.slow
def test_the_gpu_benchmark_runs_without_ray_and_duckdb(grid):
    script = "import sys, runpy; sys.modules.update(ray=None, duckdb=None)\n"
    script += "runpy.run_module('benchmarks.gpu', run_name='__main__')"
    command = [sys.executable, "-c", script, grid, "--trial"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("| transg |") == 2


@pytest.mark.slow
@pytest.mark.skipif(DEVICE == "cuda", reason="there is a real GPU")
def test_training_and_ranking_on_a_stand_in_device_rarely_wait_or_launch(grid, tmp_path):
    command = [sys.executable, Path(__file__).with_name("stand_in.py"), grid, tmp_path, "transg", "ctransr", "sme"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    transg, ctransr, sme = map(json.loads, done.stdout.splitlines())
    for model in (transg, ctransr, sme):
        assert model["mrr"][1] == pytest.approx(model["mrr"][0], abs=1e-3)
        assert model["mrr"][1] > 0.1  # chance is 0.04
        assert max(interval["waits"] for interval in model["intervals"]) <= 3  # in all of its 14 or more steps
        assert model["rankings"][-1]["waits"] <= 60  # for 80 queries
    assert ctransr["recorded"] <= 200
    for model in (transg, ctransr):
        replayed = [interval for interval in model["intervals"] if "recordings" not in interval]
        assert replayed
        assert max(interval["launches"] for interval in replayed) <= 2 * 15 + 25  # a copy and a replay for each step
    assert sme["intervals"][-1]["launches"] <= 14 * 400


def test_a_gpu_that_torch_cannot_use_is_passed_over_or_named(monkeypatch):
    def refuse(index):
        raise RuntimeError("no kernel image is available\nCompile with...")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(devices, "open_gpu", refuse)
    assert ProcessGroup().device("auto").type == "cpu"
    with pytest.raises(kgdist.KgdistError, match=r"cannot use the GPU of worker 0: no kernel image is available$"):
        ProcessGroup().device("cuda")


def test_without_a_c_compiler_a_gpu_trains_in_plain_torch(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(devices, "triton_problem", lambda: "Failed to find C compiler.")
    formula, device = Formula(translate, Comparator.L2), torch.device("cuda")
    assert isinstance(Backend(device, 1).select(formula), ReferenceKernels)
    with pytest.raises(kgdist.KgdistError, match="C compiler"):
        Backend(device, 1, "triton").select(formula)


def test_the_benchmarks_baseline_takes_the_same_steps():
    rng, formula = np.random.default_rng(0), Formula(translate, Comparator.L2)
    config = agreement.step_config(Softmax(0.0), (0.1, 0.1, 0.1))
    tables, chunks = agreement.random_tables(rng, 8, 2), agreement.random_chunks(rng, 4, 6, 5, False, 2)
    chunks.known.abs_(), chunks.own_negative.fill_(-1), chunks.component.fill_(-1), chunks.weight.fill_(1)
    both = (Autograd(formula, compiled=False), gpu.TritonKernels(formula, "float32"))
    torch.testing.assert_close(
        *(agreement.trained(k, config, tables, chunks, 2, DEVICE) for k in both), rtol=1e-4, atol=1e-5
    )


def test_partitions_travel_to_host_memory_and_back():
    device = torch.device(DEVICE)
    offload, buffer = (
        AsyncOffloadStore(HostOffloadStore(), device, Prefetcher(device)),
        torch.zeros(3, 2, device=device),
    )
    for partition in range(3):
        offload.put(partition, {"vector": buffer.fill_(partition)})
    offload.expect(1)
    assert [offload.peek(partition)["vector"].mean().item() for partition in range(3)] == [0, 1, 2]
    assert [offload.take(partition)["vector"].mean().item() for partition in (1, 2)] == [1, 2]
    assert offload.in_memory() == {0}


@pytest.mark.gpu
@pytest.mark.skipif(DEVICE == "cpu", reason="there is no GPU")
@pytest.mark.parametrize("model", ["transg", "transr", "ctransr", "complex", "rotate", "sme"])
@pytest.mark.parametrize("cap", [None, 0.02], ids=["resident", "waiting on the host"])
@pytest.mark.parametrize("workers", [1, 2])
def test_it_learns_on_gpus(model, cap, workers, grid, tmp_path):
    if torch.cuda.device_count() < workers:
        pytest.skip("there is only one GPU")
    settings = {"device": "cuda", "batch_size": 100, "if_used.model.pretrain_epochs": 4, "memory.entities_mb": cap}
    kgdist.train(data=grid, out=tmp_path, model=model, dim=32, epochs=20, workers=workers, settings=settings)
    assert kgdist.evaluate(tmp_path)["filtered"]["hits_at_10"] > 0.25  # chance is 0.07
