import shutil

import pytest
import yaml

import kgdist
from kgdist.data.dataset import Dataset
from kgdist.tuning import subgraph


def test_a_callback_sees_each_epoch_and_can_stop_a_run_that_then_resumes(small_grid, tmp_path):
    seen = []
    stopped = kgdist.train(
        data=small_grid, out=tmp_path, epochs=5, callback=lambda e: seen.append(e) or e["epoch"] == 2
    )
    assert seen == stopped["history"]
    assert [epoch["epoch"] for epoch in seen] == [1, 2]
    assert kgdist.train(data=small_grid, out=tmp_path)["history"][:2] == seen


@pytest.mark.slow
def test_a_search_starts_from_the_defaults_resumes_and_leaves_its_best(grid, tmp_path):
    options = {"data": grid, "out": tmp_path, "models": ["transe"], "settings": {"epochs": 5, "model.dim": 8}}
    first = kgdist.tune(minutes=1e-6, **options)
    assert [trial["parameters"] for trial in first["trials"]] == [{"model": "transe"}]
    second = kgdist.tune(minutes=0.08, **options)
    assert len(second["trials"]) > 1
    assert second["trials"][0]["seconds"] == first["trials"][0]["seconds"]
    assert second["best"]["value"] == max(t["value"] for t in second["trials"] if t["state"] == "complete")
    assert yaml.safe_load((tmp_path / "best.yaml").read_text()) == second["best"]["settings"]
    assert kgdist.evaluate(tmp_path / "best", split="valid")["filtered"] == second["valid"]
    with pytest.raises(kgdist.KgdistError, match="other data, models or settings"):
        kgdist.tune(minutes=1, **options | {"side": "tail"})


def test_trials_get_part_of_a_large_graph_and_never_its_test(grid, tmp_path, monkeypatch):
    (shutil.copytree(grid, tmp_path / "data") / "test.parquet").unlink()
    monkeypatch.setattr(subgraph, "MOST_TRIPLES", 400)
    triples = subgraph.write_subgraph(Dataset(tmp_path / "data"), str(tmp_path / "part")).triples
    assert 250 < triples["train"] < 550
    assert triples["valid"] > triples["test"] == 0
