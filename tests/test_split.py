import random

import graphs
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kgdist


def read(folder):
    tables = {name: pq.read_table(folder / f"{name}.parquet") for name in ("train", "valid", "test")}
    return {name: [tuple(row.values()) for row in table.to_pylist()] for name, table in tables.items()}


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([(), ("r1",)]))
def test_a_split_loses_nothing_and_train_has_every_label(tmp_path_factory, seed, relations):
    triples, folder = graphs.at_random(400, 120, 3, seed), tmp_path_factory.mktemp("split")
    options = {"valid": 7, "test": 0.1, "relations": relations}
    summary = kgdist.split(graphs.table(triples + triples[:5]), out=folder / "a", seed=seed, **options)
    parts = read(folder / "a")
    assert sorted(parts["train"] + parts["valid"] + parts["test"]) == triples
    assert {label for triple in parts["train"] for label in triple} == {label for t in triples for label in t}
    eligible = [triple for triple in triples if not relations or triple[1] in relations]
    assert set(parts["valid"] + parts["test"]) <= set(eligible)
    assert (len(parts["valid"]), len(parts["test"]), summary["repeats_dropped"]) == (7, round(len(eligible) / 10), 5)

    for name, other_seed in (("b", seed), ("c", seed + 1)):
        kgdist.split(
            graphs.table(random.Random(0).sample(triples, len(triples))), out=folder / name, seed=other_seed, **options
        )
    assert read(folder / "b") == parts != read(folder / "c")


def test_leakage_equals_a_plain_count(tmp_path):
    base = graphs.grid(12)
    summary = kgdist.split(
        graphs.table(base + [(h, "up", t) for h, r, t in base if r == "north"]), out=tmp_path, test=0.1
    )
    parts = read(tmp_path)
    train = set(parts["train"])
    inverses = {
        "east": ["west", "beside"],
        "west": ["east", "beside"],
        "beside": ["beside"],
        "north": ["south"],
        "up": ["south"],
        "south": ["north", "up"],
    }
    repeats = {"east": ["beside"], "west": ["beside"], "north": ["up"], "up": ["north"]}
    assert summary["leakage"]["test"] == {
        "inverse": sum(any((t, twin, h) in train for twin in inverses.get(r, ())) for h, r, t in parts["test"]),
        "repeat": sum(any((h, twin, t) in train for twin in repeats.get(r, ())) for h, r, t in parts["test"]),
    }
    assert min(summary["leakage"]["test"].values()) > 10


def test_weights_and_quotes_pass_through(tmp_path):
    table = pa.table(
        {"it's": [2.5] * 9, "head": list("aaabbbccc"), "relation": ["r'; --"] * 9, "tail": list("abc") * 3}
    )
    kgdist.split(table, out=tmp_path / "o'k", valid=1, test=1, relations=["r'; --"], weight="it's")
    assert {row[3] for row in read(tmp_path / "o'k")["train"]} == {2.5}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": 0.5}, "only 0 of 10 were found"),
        ({"valid": 1.5}, "a share below 1 or a whole"),
        ({"relations": ["R"]}, "Unknown relation 'R'"),
    ],
)
def test_an_impossible_split_is_explained(options, message, tmp_path):
    with pytest.raises(kgdist.KgdistError, match=message):
        kgdist.split(graphs.table([(f"a{i}", "r", f"b{i}") for i in range(10)]), out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
