import graphs
import numpy as np
import pyarrow.parquet as pq
import pytest

import kgdist
from kgdist import KgdistError

NEW = {"3,3", "8,5"}
ALL = graphs.split(graphs.grid(12), 40)
OLD = {name: [t for t in triples if not NEW & {t[0], t[2]}] for name, triples in ALL.items()}
THEIRS = sorted(t for t in graphs.grid(12) if NEW & {t[0], t[2]})
ASKED = [t for t in THEIRS if t[0] in NEW and t[1] == "east"]
GIVEN = [t for t in THEIRS if t not in ASKED]


def vectors(run, out):
    kgdist.export(run, out=out)
    rows = [row for name in ("entities", "relations") for row in pq.read_table(out / f"{name}.parquet").to_pylist()]
    return {row["label"]: row["vector"] for row in rows}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return graphs.import_splits(OLD, tmp_path_factory.mktemp("old"), entities=[("0,0", "Corner", "cell")])


@pytest.mark.parametrize("model", ["transg", "ctransr", "rescal"])
def test_new_entities_are_placed_and_old_ones_stay(model, data, tmp_path):
    kgdist.train(
        data=data,
        out=tmp_path / "old",
        model=model,
        dim=16,
        epochs=20,
        settings={"if_used.model.pretrain_epochs": 10, "batch_size": 100},
    )
    nodes = [("3,3", "Three", "cell"), ("0,0", "Another", "thing")]
    result = kgdist.add(tmp_path / "old", GIVEN, out=(new := tmp_path / "new"), entities=nodes)
    assert (result["new_entities"], result["new_relations"], result["triples"]) == (2, 0, len(GIVEN))
    before, after = (vectors(tmp_path / name, tmp_path / f"{name}-vectors") for name in ("old", "new"))
    assert {label: after[label] for label in before} == before
    own = [triple for triple in GIVEN if triple[0] in NEW]
    hits = [t in [answer["entity"] for answer in kgdist.predict(new, head=h, relation=r)] for h, r, t in own]
    assert np.mean(hits) > 0.7  # chance is 0.07
    assert graphs.stored_triples(new / "dataset") == sorted(OLD["train"] + GIVEN)
    assert kgdist.evaluate(new)["triples"] == len(OLD["test"])
    assert kgdist.neighbors(new, "Three") != kgdist.neighbors(new, "Corner")


def test_paths_and_a_new_relation_come_along_and_can_be_added_to_again(data, tmp_path):
    kgdist.train(data=data, out=tmp_path / "old", dim=2, epochs=1)
    kgdist.paths(tmp_path / "old")
    assert (
        kgdist.add(tmp_path / "old", [*GIVEN, ("0,0", "a new one", "3,3")], out=tmp_path / "new")["new_relations"] == 1
    )
    again = kgdist.add(tmp_path / "new", [("x", "east", "0,0"), ("y", "east", "z")], out=tmp_path / "newer")
    assert (again["new_entities"], again["without_old_neighbours"]) == (3, 2)
    for h, r, t in ASKED:
        assert kgdist.predict(tmp_path / "newer", head=h, relation=r, exclude_known=True)[0]["entity"] == t
    assert np.isfinite(kgdist.score(tmp_path / "newer", [("0,0", "a new one", "x")])[0]["score"])


def test_a_mistake_leaves_nothing_behind(data, tmp_path):
    kgdist.train(data=data, out=tmp_path / "old", dim=2, epochs=1)
    with pytest.raises(KgdistError, match="no entity of"):
        kgdist.add(tmp_path / "old", [("x", "east", "y")], out=tmp_path / "new")
    with pytest.raises(KgdistError, match="does not exist"):
        kgdist.add(tmp_path / "old", GIVEN, out=tmp_path / "new", entities=tmp_path / "nowhere.tsv")
    with pytest.raises(KgdistError, match="holds other files"):
        kgdist.add(tmp_path / "old", GIVEN, out=tmp_path / "old")
    assert kgdist.add(tmp_path / "old", GIVEN, out=tmp_path / "new")["new_entities"] == 2
