from types import SimpleNamespace

import graphs
import numpy as np
import pytest

import kgdist
from benchmarks.common import measured
from benchmarks.graphs import imported, power_law
from kgdist import machine
from kgdist.data.dataset import Dataset
from kgdist.importing import staging
from kgdist.models.parameters import Parameters
from kgdist.training.defaults import adapt, joined_share
from kgdist.training.settings import resolve_model
from kgdist.training.step_config import step_config

MB = 2**20


def test_a_smaller_container_gets_smaller_groups_and_then_a_refusal(grid, tmp_path, monkeypatch):
    options = {
        "data": grid,
        "model": "transe",
        "dim": 2**20,
        "settings": {"batch_size": 1, "negatives.count": 1, "validation.every": 0},
    }
    roomy = kgdist.plan(**options)
    assert (roomy["resident_partitions"], roomy["rounds"], roomy["waiting_on"]) == (16, 1, None)
    (tmp_path / "job").mkdir()
    (tmp_path / "own").write_text("0::/job\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "own")
    without_a_copy = roomy["worker_memory_mb"] - roomy["disk_mb"]["checkpoint"]  # which is given up first
    (tmp_path / "job/memory.max").write_text(f"{int(without_a_copy * MB)}\n")
    tight = kgdist.plan(**options)
    assert (tight["resident_partitions"] < 16, tight["waiting_on"]) == (True, "disk")
    assert tight["worker_memory_mb"] <= tight["worker_limit_mb"] < roomy["worker_memory_mb"]
    (tmp_path / "memory.max").write_text(f"{500 * MB}\n")
    with pytest.raises(kgdist.KgdistError, match=r"needs at least [\d,]+ MB of memory \(program .*and has 450"):
        kgdist.train(out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_table_larger_than_a_gpu_waits_on_the_host(tmp_path):
    data = graphs.import_splits({"train": graphs.at_random(9000, 3000, 2)}, tmp_path, partitions=256)
    options = {"data": data, "model": "transe", "dim": 2**18, "settings": {"batch_size": 1, "negatives.count": 1}}
    assert [kgdist.plan(gpu_mb=size, **options)["waiting_on"] for size in (8000, 3000)] == [None, "host"]


def test_two_workers_with_capped_memory_pass_on_about_half_the_table_each_round(grid):
    plan = kgdist.plan(data=grid, workers=2, settings={"memory.entities_mb": 1})
    assert plan["traffic_per_epoch_mb"]["between_workers"] * MB == pytest.approx(1.5 * 144 * 404, rel=0.2)


def test_an_entity_of_degree_one_moves_at_most_once(tmp_path):
    data = graphs.import_splits({"train": [(f"a{i}", "r", f"b{i}") for i in range(500)]}, tmp_path)
    plan = kgdist.plan(data=data, workers=8, dim=1000)
    assert plan["traffic_per_epoch_mb"]["between_workers"] * MB == pytest.approx(1000 * 4004 * 7 / 8, rel=0.02)


def test_an_epochs_time_follows_the_workers_the_network_and_the_hubs(tmp_path):
    even = graphs.import_splits({"train": graphs.at_random(40_000, 10_000, 3)}, tmp_path / "even")
    star = graphs.import_splits({"train": [("hub", "r", f"b{i}") for i in range(4000)]}, tmp_path / "star")
    seconds = kgdist.plan(data=even, rate=100)["epoch_seconds"]
    assert seconds["1"] == pytest.approx(800, rel=0.01)
    assert 100 < seconds["8"] < 112
    slow = kgdist.plan(data=even, rate=100, network_gbit=1e-4)["epoch_seconds"]
    assert (slow["8"], slow["16"] > 2 * seconds["16"]) == (seconds["8"], True)
    assert kgdist.plan(data=star, rate=100)["epoch_seconds"]["8"] > 75  # of 80 on one worker
    with pytest.raises(kgdist.KgdistError, match="rate must be a positive number"):
        kgdist.plan(data=even, rate=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [(), *(pytest.param((o,), marks=pytest.mark.exhaustive) for o in ("--workers=2", "--set=memory.entities_mb=100"))],
    ids=str,
)
def test_the_estimate_is_within_a_fifth_of_the_peak(more, tmp_path):
    data = imported(power_law(tmp_path / "graph", 1_000_000, 1_000_000, 100, held_out=50))
    options = "--data", data, "--set=negatives.count=20", *more
    plan, cost = measured("plan", *options)[0], measured("train", "--out", tmp_path / "run", "--epochs=2", *options)[1]
    assert plan["worker_memory_mb"] == pytest.approx(cost.peak_mb, rel=0.2)


def test_limits_of_the_first_version_of_control_groups_count(tmp_path, monkeypatch):
    files = {"cpu,cpuacct/pod/cpu.cfs_quota_us": 100_000, "memory/pod/memory.limit_in_bytes": 1000 * MB}
    files |= {"cpu,cpuacct/cpu.cfs_quota_us": -1, "own": "3:cpu,cpuacct:/pod\n2:memory:/pod\n"}
    for name, value in (files | {f"cpu,cpuacct/{up}cpu.cfs_period_us": 100_000 for up in ("", "pod/")}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(value))
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "own")
    assert (machine.cores(), machine.memory_bytes()) == (1, 1000 * MB)
    assert 300 < staging.memory_mb() < 500


@pytest.mark.parametrize(
    ("given", "triples", "expected"),
    [
        ({}, 50_000, (1000, 200, 400)),
        ({}, 480_000, (4000, 200, 400)),
        ({}, 10**8, (50_000, 1000, 1000)),
        ({"model.name": "transr"}, 10**8, (50_000, 200, 400)),
        ({"negatives.count": 7}, 10**8, (50_000, 1000, 7)),
        ({"batch_size": 1000}, 10**8, (1000, 200, 400)),
        ({"optimizer.name": "sgd"}, 10**8, (1000, 200, 400)),
    ],
)
def test_a_gpus_defaults_suit_the_graph_and_yield_to_the_user(given, triples, expected):
    dataset = SimpleNamespace(triples={"train": triples, "valid": 1}, partitions=SimpleNamespace(entities=10**7))
    dataset.sample = lambda *_: np.array([[0, 0, 1]])
    config = adapt(resolve_model(given), dataset, gpus=1).whole_config
    assert (config.batch_size, config.negatives.chunk_size, config.negatives.count) == expected


@pytest.fixture(scope="module")
def larger(tmp_path_factory):
    return Dataset(
        graphs.import_splits({"train": graphs.at_random(60_000, 5000, 3)}, tmp_path_factory.mktemp("larger"))
    )


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            {},
            {
                "model.scales": True,
                "model.reciprocal": True,
                "model.dim": 320,
                "epochs": 24,
                "optimizer.decay_after": 12,
            },
        ),
        ({"epochs": 99, "model.dim": 8}, {"epochs": 99, "negatives.count": 400, "optimizer.decay_after": 12}),
        ({"model.reciprocal": False}, {"model.scales": False, "negatives.own_entity": True}),
        ({"optimizer.decay": 0.9}, {"optimizer.decay_after": 10, "optimizer.floor": 0}),
        ({"model.name": "complex"}, {"optimizer.decay": 0.75, "negatives.own_entity": False}),
        ({"adapt": False}, {"model.scales": False, "epochs": 50, "optimizer.decay": 1}),
        ({"model.form": "paper"}, {"model.scales": False, "epochs": 2000, "optimizer.decay": 1}),
    ],
)
def test_defaults_suit_the_graph_and_yield_to_the_user(given, expected, larger):
    settings = adapt(resolve_model(given), larger, gpus=0).whole_config.settings()
    assert {key: settings[key] for key in expected} == expected


def test_an_adapted_run_resumes_to_the_same_bits(larger, tmp_path):
    for name, epochs in (("whole", 2), ("resumed", 1), ("resumed", 2)):
        kgdist.train(data=larger.folder.url, out=tmp_path / name, dim=8, epochs=epochs)
    assert graphs.checkpoint_bytes(tmp_path / "whole") == graphs.checkpoint_bytes(tmp_path / "resumed")


def test_the_joined_share_counts_other_triples_between_the_same_entities(tmp_path):
    train = [("a", "r", "b"), ("b", "s", "a"), ("c", "r", "d"), ("d", "r", "e")]
    assert joined_share(Dataset(graphs.import_splits({"train": train}, tmp_path / "a"))) == 0.5
    valid = [("d", "s", "c"), ("a", "s", "c"), ("a", "s", "d"), ("a", "s", "e")]
    assert joined_share(Dataset(graphs.import_splits({"train": train, "valid": valid}, tmp_path / "b"))) == 0.25


@pytest.mark.parametrize(
    ("scales", "workers", "factor"), [(False, 8, 1), (True, 1, 1), (True, 4, 4**0.8), (True, 64, 8)]
)
def test_relations_with_scales_learn_faster_on_more_workers(scales, workers, factor):
    model = resolve_model({"model.scales": scales})
    step = step_config(model, Parameters(model), workers=workers)
    assert step.relations["vector"].rate == pytest.approx(factor * step.entities["vector"].rate)
