"""Runs on one worker, through the Python API."""

import json
import shutil
from pathlib import Path

import graphs
import numpy as np
import pytest

import kgdist
from kgdist import KgdistError
from kgdist.config import OPTIONAL_SETTINGS
from kgdist.config_files import parse_assignments, read_settings
from kgdist.models import MODELS, configure

CONFIGS = Path(__file__).parents[1] / "configs"


def train(data, out, **options):
    settings = {"if_used.model.pretrain_epochs": 1} | options.pop("settings", {})
    return kgdist.train(data=data, out=out, settings=settings, **{"dim": 8, "epochs": 3} | options)


@pytest.mark.parametrize("model", ["transg", "ctransr", "sme"])
@pytest.mark.parametrize("negatives", ["shared", "filtered"])
@pytest.mark.parametrize(
    ("triples", "settings"),
    [
        ([("a", "r", "a")], {}),
        ([("a", "r", "b"), ("b", "r", "c")], {}),
        ([(f"a{i}", "r", f"b{i}") for i in range(20)], {"memory.entities_mb": 0.001}),
    ],
    ids=["one entity", "fewer entities than partitions", "empty buckets"],
)
def test_tiny_graphs_finish(model, negatives, triples, settings, tmp_path):
    data = graphs.import_splits({"train": triples, "test": triples[:1]}, tmp_path / "data", partitions=16)
    result = train(data, tmp_path / "run", model=model, settings=settings | {"negatives.kind": negatives})
    assert {epoch["queries"] for epoch in result["history"]} == {len(triples) * (2 if negatives == "shared" else 1)}
    assert kgdist.evaluate(tmp_path / "run")["filtered"]["mean_rank"] >= 1
    assert [relation["relation"] for relation in kgdist.components(tmp_path / "run")] == ["r"]


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": {"name": "margin", "margin": 4}},
        {"loss": {"name": "self_adversarial", "margin": 4}},
        {"negatives.kind": "filtered", "loss": "margin", "optimizer": "sgd"},
        {
            "model.distance": "l1",
            "model.max_norm": 2,
            "model.reciprocal": True,
            "penalty": {"name": "n3", "weight": 1e-4},
        },
    ],
    ids=str,
)
def test_other_settings_learn(settings, grid, tmp_path):
    train(
        grid,
        tmp_path,
        model="transe",
        dim=32,
        epochs=100,
        settings=settings | {"batch_size": 100, "checkpoint.every": 100},
    )
    assert kgdist.evaluate(tmp_path)["filtered"]["hits_at_10"] > 0.7  # chance is 0.07


def test_transr_starts_from_transe(grid, tmp_path):
    train(
        grid,
        tmp_path / "e",
        model="transe",
        settings={**configure({"model.name": "transr"}).settings(), "validation.every": 0},
    )
    train(grid, tmp_path / "r", model="transr", epochs=2, settings={"if_used.model.pretrain_epochs": 3})
    transe, transr = graphs.history(tmp_path / "e"), graphs.history(tmp_path / "r")
    assert [(e["stage"], e["epoch"]) for e in transr] == [
        ("transe", 1),
        ("transe", 2),
        ("transe", 3),
        ("transr", 1),
        ("transr", 2),
    ]
    assert [epoch["loss"] for epoch in transr[:3]] == [epoch["loss"] for epoch in transe]
    assert not np.allclose(graphs.parameters(tmp_path / "r")[1]["matrix"], np.eye(8))


def test_partitions_wait_on_disk_under_a_memory_cap(grid, tmp_path):
    cap = 40 * 33 * 4 / 2**20  # 40 of the 144 entities
    settings = {"memory": {"entities_mb": cap, "triples_mb": 0, "spill_dir": str(tmp_path / "spill")}}
    result = train(grid, tmp_path / "run", dim=32, epochs=20, settings=settings)
    assert max(epoch["most_entities_in_a_worker"] for epoch in result["history"]) <= 40
    assert kgdist.evaluate(tmp_path / "run")["filtered"]["hits_at_10"] > 0.5  # chance is 0.07
    assert list((tmp_path / "spill").iterdir()) == []
    for epochs in (7, 20):
        train(grid, tmp_path / "resumed", dim=32, epochs=epochs, settings=settings)
    assert graphs.checkpoint_bytes(tmp_path / "resumed") == graphs.checkpoint_bytes(tmp_path / "run")


def test_early_stopping_keeps_the_best_epoch(tmp_path):
    data = graphs.import_splits(graphs.split(graphs.at_random(500, 60, 2)), tmp_path / "data")
    settings = {"validation": {"every": 1, "patience": 3}, "checkpoint.every": 50}
    result = train(data, tmp_path / "run", epochs=200, settings=settings)
    mrrs = [epoch["valid"]["mrr"] for epoch in result["history"]]
    assert len(mrrs) == np.argmax(mrrs) + 1 + 3
    assert kgdist.evaluate(tmp_path / "run")["epoch"] == result["best"]["epoch"] == np.argmax(mrrs) + 1
    assert len(list((tmp_path / "run/checkpoints").iterdir())) <= 3
    assert train(data, tmp_path / "run", epochs=300, settings=settings)["history"] == result["history"]


def test_the_rate_decays_only_after_its_epoch(grid, tmp_path):
    settings = {"optimizer": {"decay": 1e-12, "decay_after": 2}, "validation.every": 0}
    train(grid, tmp_path / "decayed", model="transe", epochs=4, settings=settings)
    train(grid, tmp_path / "short", model="transe", epochs=2)
    decayed, short = (graphs.parameters(tmp_path / name)[0]["vector"] for name in ("decayed", "short"))
    np.testing.assert_allclose(decayed, short, atol=1e-7)


def test_validation_agrees_with_evaluate(grid, tmp_path):
    assert train(grid, tmp_path)["best"]["valid"] == kgdist.evaluate(tmp_path, split="valid")["filtered"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "transe"}, "model.name was transg and is now transe"),
        ({"dim": 10}, "model.dim was 8 and is now 10"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"settings": {"loss": "margin"}}, "loss.name was softmax and is now margin"),
    ],
)
def test_another_run_is_refused_and_the_old_one_kept(change, message, grid, tmp_path):
    train(grid, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(KgdistError, match=message):
        train(grid, tmp_path, **change)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_other_data_is_refused_and_moved_data_is_not(grid, tmp_path):
    train(grid, tmp_path / "run")
    with pytest.raises(KgdistError, match="other data"):
        train(graphs.import_splits({"train": graphs.grid(3)}, tmp_path / "other"), tmp_path / "run")
    assert len(train(shutil.copytree(grid, tmp_path / "moved"), tmp_path / "run", epochs=4)["history"]) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "transz"}, "Unknown model 'transz'.*transg"),
        ({"settings": {"optimizer.learning_rat": 1}}, "Did you mean 'optimizer.learning_rate'"),
        ({"settings": {"loss": "hinge"}}, "loss.name cannot be 'hinge'"),
        ({"dim": 0}, "model.dim cannot be 0"),
        ({"model": "complex", "dim": 7}, "even --dim"),
        ({"settings": {"memory.entities_mb": 1e-6}}, "must hold 4 of the 16 partitions"),
        ({"config": "nowhere.yaml"}, "nowhere.yaml does not exist"),
    ],
)
def test_bad_settings_are_named_before_anything_is_written(options, message, grid, tmp_path):
    with pytest.raises(KgdistError, match=message):
        train(grid, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_diverged_run_saves_nothing_and_can_start_again(grid, tmp_path):
    with pytest.raises(KgdistError, match="diverged in epoch 1"):
        train(
            grid,
            tmp_path,
            model="distmult",
            settings={"optimizer": {"name": "sgd", "learning_rate": 1e30}, "batch_size": 10},
        )
    with pytest.raises(KgdistError, match="no checkpoint"):
        kgdist.evaluate(tmp_path)
    assert len(train(grid, tmp_path, model="distmult")["history"]) == 3


def test_a_half_written_checkpoint_is_passed_over_and_a_damaged_one_named(grid, tmp_path):
    train(grid, tmp_path, epochs=2)
    half = shutil.copytree(graphs.checkpoint_folder(tmp_path), tmp_path / "checkpoints/transg-00009")
    (half / "checkpoint.json").unlink()
    assert len(train(grid, tmp_path)["history"]) == 3
    assert not half.exists()
    damaged = graphs.checkpoint_folder(tmp_path) / "entities-00002.safetensors"
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"\x01")
    with pytest.raises(KgdistError, match=r"entities-00002\.safetensors is damaged"):
        kgdist.evaluate(tmp_path)


def test_data_and_run_may_be_at_a_url(grid, tmp_path):
    kgdist.import_triples(
        **{s: graphs.table(graphs.stored_triples(grid, s)) for s in ("train", "valid", "test")}, out="memory://data"
    )
    for epochs in (2, 3):
        train("memory://data", "memory://run", epochs=epochs)
    train(grid, tmp_path)
    assert kgdist.evaluate("memory://run") == kgdist.evaluate(tmp_path)


def test_options_override_assignments_which_override_the_file(grid, tmp_path):
    (tmp_path / "c.yaml").write_text(
        "model: {name: TransE, dim: 4}\nepochs: 9\noptimizer: {learning_rate: 1e-2}\nseed: 3"
    )
    settings = parse_assignments(["model.dim=6", "epochs=5"])
    kgdist.train(tmp_path / "c.yaml", data=grid, out=tmp_path / "run", epochs=1, settings=settings)
    stored = json.loads((tmp_path / "run/run.json").read_text())["settings"]
    keys = ("model.name", "model.dim", "epochs", "optimizer.learning_rate", "seed")
    assert [stored[key] for key in keys] == ["transe", 6, 1, 0.01, 3]


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("bench/*-negative*.yaml")), ids=lambda path: path.name)
def test_a_benchmark_config_is_the_same_work_for_every_model(path):
    def common(name):
        settings = configure(read_settings(path) | {"model.name": name}).settings()
        return {key: value for key, value in settings.items() if key not in (*OPTIONAL_SETTINGS, "model.name")}

    configs = list(map(common, MODELS.keys() - {"ptranse"}))  # which needs reciprocal relations
    assert all(config == configs[0] for config in configs)


@pytest.mark.parametrize(
    "path", sorted(CONFIGS.glob("[pt]*/*.yaml")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_a_shipped_config_is_valid_and_names_its_model(path):
    assert path.name.startswith(configure(read_settings(path)).model.name + "-")


@pytest.mark.parametrize(
    "more", [{}, {"memory.entities_mb": 0.002}, pytest.param({"workers": 2}, marks=pytest.mark.slow)], ids=str
)
def test_smoothness_moves_each_entity_toward_its_types_mean(more, tmp_path):
    triples = graphs.grid(8)
    types = [(label, label, label[0]) for label in sorted({triple[0] for triple in triples})[:-3]]
    data, found = graphs.import_splits({"train": triples}, tmp_path / "data", entities=types), []
    for share in (0, 0.25):
        kgdist.train(
            data=data, out=tmp_path / str(share), dim=8, epochs=1, settings={"penalty.smoothness": share} | more
        )
        found.append(np.array(graphs.parameters(tmp_path / str(share))[0]["vector"]))
    kinds = np.array(
        [{label: kind for label, _, kind in types}.get(label, "") for label in graphs.labels(data, "entities")]
    )
    for kind in set(kinds) - {""}:
        found[0][kinds == kind] += 0.25 * (found[0][kinds == kind].mean(axis=0) - found[0][kinds == kind])
    np.testing.assert_allclose(*found, atol=1e-6)


@pytest.mark.slow
def test_mlflow_gets_the_settings_and_every_epoch_of_a_resumed_run(small_grid, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    for epochs in (2, 3):
        result = kgdist.train(data=small_grid, out=tmp_path / "run", dim=4, epochs=epochs, settings={"mlflow": True})
    from mlflow import MlflowClient

    [run] = (client := MlflowClient()).search_runs([client.get_experiment_by_name("kgdist").experiment_id])
    assert (run.info.status, run.data.params["model.dim"]) == ("FINISHED", "4")
    logged = sorted((metric.step, metric.value) for metric in client.get_metric_history(run.info.run_id, "loss"))
    assert logged == [(epoch["epoch"], epoch["loss"]) for epoch in result["history"]]
