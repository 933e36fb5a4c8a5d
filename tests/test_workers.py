"""Real ranks, with a real Ray actor."""

import signal
import subprocess
import sys
from functools import partial

import graphs
import numpy as np
import psutil
import pytest
from hosts import is_alive, until

import kgdist
from kgdist.models import MODELS

OPTIONS = (
    "--model",
    "transg",
    "--dim",
    32,
    "--set",
    "batch_size=50",
    "--set",
    "merge_steps=2",
    "--set",
    "validation.patience=0",
)
EPOCHS = 12
# One model for each way that relation tables are merged.
EFFORT = dict.fromkeys(("ctransr", "sme", "transh", "rotate"), pytest.mark.slow)


@pytest.fixture
def endless(grid, tmp_path):
    """A command on two workers that runs until it is stopped."""
    command = [sys.executable, "-m", "kgdist", "train", "--data", grid, "--out", tmp_path, *OPTIONS]
    command += ["--epochs", 10_000, "--workers", 2, "--set", "restarts=0"]
    hear_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # background jobs ignore them
    with subprocess.Popen(
        list(map(str, command)), stderr=subprocess.PIPE, text=True, preexec_fn=hear_interrupts
    ) as process:
        yield process
        process.terminate()


def wait_for_an_epoch(process):
    """Returns the processes that the command has started by then."""
    assert any("epoch 3/" in line for line in process.stderr)  # by then the first is saved
    return psutil.Process(process.pid).children(recursive=True)


def assert_all_end(processes):
    until(lambda: not any(map(is_alive, processes)), 30)


@pytest.fixture(scope="module")
def unbroken(grid, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    done = graphs.cli("train", "--data", grid, "--out", out, *OPTIONS, "--epochs", EPOCHS, "--workers", 2)
    assert done.returncode == 0, done.stderr
    return out


def test_two_workers_learn_and_neither_holds_every_entity(unbroken, grid):
    history = graphs.history(unbroken)
    assert {epoch["queries"] for epoch in history} == {2 * len(graphs.stored_ids(grid, "train"))}
    assert max(epoch["most_entities_in_a_worker"] for epoch in history) < 144
    assert history[-1]["components"] > history[0]["components"]
    assert kgdist.evaluate(unbroken)["filtered"]["hits_at_10"] > 0.5  # chance is 0.07


@pytest.mark.slow
def test_a_killed_worker_is_named_and_torchrun_resumes_to_the_same_bits(endless, unbroken, grid, tmp_path):
    family = wait_for_an_epoch(endless)
    workers = psutil.Process(endless.pid).children()
    workers[0].suspend()  # holds the run still
    listeners = [
        c.laddr.ip for p in family if is_alive(p) for c in p.net_connections() if c.status == psutil.CONN_LISTEN
    ]
    has_actor = any("RelationStore" in " ".join(p.cmdline()) for p in family if is_alive(p))
    workers[0].kill()
    errors = endless.communicate(timeout=60)[1]
    assert endless.returncode == 1
    assert "Error: Worker 0 was ended by SIGKILL" in errors
    assert "Traceback" not in errors
    assert_all_end(family)
    assert has_actor
    assert listeners
    assert set(listeners) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}

    assert len(graphs.history(tmp_path)) < EPOCHS
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    command = [*torchrun, "-m", "kgdist", "train", "--data", grid, "--out", tmp_path, *OPTIONS, "--epochs", EPOCHS]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("keeps epoch") == 1
    assert graphs.checkpoint_bytes(tmp_path) == graphs.checkpoint_bytes(unbroken)


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["interrupted", "killed"])
def test_workers_and_ray_end_with_the_command(how, endless, tmp_path):
    family = wait_for_an_epoch(endless)
    endless.send_signal(how)
    assert "Traceback" not in endless.communicate(timeout=60)[1]
    assert_all_end(family)
    assert kgdist.evaluate(tmp_path)["triples"] == 40


@pytest.mark.slow
def test_three_workers_with_partitions_on_disk_continue_a_run_of_one(grid, tmp_path):
    options = {"data": grid, "out": tmp_path, "model": "transr", "dim": 32}
    settings = {"if_used.model.pretrain_epochs": 3, "batch_size": 50}
    kgdist.train(epochs=1, settings=settings, **options)
    result = kgdist.train(
        epochs=12, workers=3, settings=settings | {"memory.entities_mb": 40 * 33 * 4 / 2**20}, **options
    )
    assert [epoch["workers"] for epoch in result["history"]] == [1] * 4 + [3] * 11
    assert len({epoch["queries"] for epoch in result["history"]}) == 1
    assert result["history"][-1]["most_entities_in_a_worker"] <= 40
    assert kgdist.evaluate(tmp_path)["filtered"]["hits_at_10"] > 0.5  # chance is 0.07


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=EFFORT.get(name, [pytest.mark.slow, pytest.mark.exhaustive])) for name in MODELS]
)
def test_every_model_learns_on_two_workers(name, grid, tmp_path):
    settings = {"batch_size": 100, "if_used.model.pretrain_epochs": 4, "validation.every": 0}
    kgdist.train(data=grid, out=tmp_path, model=name, dim=32, epochs=15, workers=2, settings=settings)
    kgdist.train(data=grid, out=f"{tmp_path}-alone", model=name, dim=32, epochs=15, settings=settings)
    together, alone = (
        kgdist.evaluate(run, split="train")["filtered"]["hits_at_10"] for run in (tmp_path, f"{tmp_path}-alone")
    )
    assert together > 0.9 * alone > 0.3  # chance is 0.07
    if name == "transh":
        np.testing.assert_allclose(np.linalg.norm(graphs.parameters(tmp_path)[1]["normal"], axis=1), 1, rtol=1e-6)


@pytest.mark.slow
def test_idle_workers_finish(tmp_path):
    data = graphs.import_splits({"train": [("a", "r", "b")], "valid": [("b", "r", "a")]}, tmp_path / "data")
    result = kgdist.train(data=data, out=tmp_path / "run", dim=4, epochs=3, workers=3)
    assert [epoch["queries"] for epoch in result["history"]] == [2, 2, 2]


@pytest.mark.slow
def test_divergence_on_two_workers_is_one_message(grid, tmp_path):
    settings = ("--set", "optimizer={name: sgd, learning_rate: 1.0e+30}", "--set", "batch_size=10")
    done = graphs.cli("train", "--data", grid, "--out", tmp_path, "--model", "distmult", "--workers", 2, *settings)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Training diverged in epoch 1")
    assert done.stderr.count("\n") == 1
