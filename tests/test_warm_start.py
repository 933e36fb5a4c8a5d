import shutil

import graphs
import numpy as np
import pyarrow.parquet as pq
import pytest

import kgdist
from kgdist import KgdistError

OLD = [triple for triple in graphs.grid(9) if triple[1] != "south"]
NEW = [(h, r, t) for h, r, t in graphs.grid(10) if r != "east" and "0,0" not in (h, t)]


def exported(run):
    kgdist.export(run, out=f"{run}-export")
    rows = (
        pq.read_table(f"{run}-export/{name}.parquet").drop_columns([c]).to_pylist()
        for name, c in (("entities", "degree"), ("relations", "triples"))
    )
    return {row["label"]: row for table in rows for row in table}


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weeks")
    return graphs.import_splits({"train": OLD}, folder / "old", partitions=5), graphs.import_splits(
        {"train": NEW}, folder / "new"
    )


def first_week(weeks, out, model="transg", **settings):
    kgdist.train(
        data=weeks[0], out=out, model=model, dim=8, epochs=6, settings={"if_used.model.pretrain_epochs": 2} | settings
    )
    return out


@pytest.mark.parametrize(
    ("model", "settings", "workers"),
    [
        ("transg", {"model.reciprocal": True}, 1),
        ("ctransr", {}, 1),
        ("sme", {"optimizer": "sgd"}, 1),
        ("transh", {"model.max_norm": 0.5}, 1),
        pytest.param("transg", {}, 2, marks=pytest.mark.slow),
    ],
)
def test_frozen_labels_keep_all_their_parameters_and_new_ones_learn(model, settings, workers, weeks, tmp_path):
    old = first_week(weeks, tmp_path / "old", model, **settings)
    options = {
        "data": weeks[1],
        "out": tmp_path / "new",
        "init_from": old,
        "workers": workers,
        "settings": {"warm.freeze": True},
    }
    result, before, early = kgdist.train(epochs=2, **options), exported(old), exported(tmp_path / "new")
    assert result["warm_start"] == {
        "entities": {"kept": 80, "new": 19, "dropped": 1},
        "relations": {"kept": 4, "new": 1, "dropped": 1},
    }
    assert [epoch["stage"] for epoch in result["history"]] == [model] * 2
    shutil.rmtree(old)
    kgdist.train(epochs=4, **options)
    after = exported(tmp_path / "new")
    assert all(after[label] == before[label] for label in before.keys() & after.keys())
    assert all(after[label]["vector"] != early[label]["vector"] for label in after.keys() - before.keys())
    assert all(np.any(row["anchor"]) for row in after.values() if "anchor" in row)
    if model == "transg":
        assert np.count_nonzero(after["beside"]["weight"]) == 2


def test_a_warm_start_is_ahead_of_a_cold_one_and_thaws_a_frozen_run(weeks, tmp_path):
    old, options = first_week(weeks, tmp_path / "old"), {"data": weeks[1], "epochs": 1, "dim": 8}
    cold = kgdist.train(out=tmp_path / "cold", **options)
    warm = kgdist.train(out=tmp_path / "warm", init_from=old, settings={"warm.freeze": True}, **options)
    assert warm["history"][0]["loss"] < cold["history"][0]["loss"] - 0.3
    kgdist.train(out=tmp_path / "later", init_from=tmp_path / "warm", **options)
    assert exported(tmp_path / "later")["3,3"] != exported(tmp_path / "warm")["3,3"]


def test_what_cannot_be_started_from_is_refused(weeks, tmp_path):
    old = first_week(weeks, tmp_path / "old")
    strangers = graphs.import_splits({"train": graphs.at_random(9, 9, 2)}, tmp_path / "strangers")
    for options, message in [
        ({"dim": 10}, "model.dim is 8 there and 10 here"),
        ({"model": "transe"}, "model.name is transg there"),
        ({"out": old}, "the same folder"),
        ({"init_from": tmp_path / "nowhere"}, "does not exist"),
        ({"data": strangers}, "has no entity of this graph"),
    ]:
        with pytest.raises(KgdistError, match=message):
            kgdist.train(**{"data": weeks[1], "out": tmp_path / "new", "init_from": old} | options)
