"""N-Triples, OpenKE's files, weights, types, frames, and files as their makers publish them."""

import gzip
from pathlib import Path

import graphs
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kgdist
from kgdist import KgdistError

REAL = Path(__file__).parents[2] / "shared/data/real"
NTRIPLES = """﻿# a comment\r
<http://x/a> <http://x/r> <http://x/caf\\u00E9> .\r

<http://x/a> <http://x/name> "A <b> . "@en .
_:b1 <http://x/r> <http://x/a> .
"""


@pytest.mark.parametrize("name", ["graph.nt", "GRAPH.NT.gz"])
def test_ntriples(name, tmp_path):
    (tmp_path / name).write_bytes((gzip.compress if name.endswith("gz") else bytes)(NTRIPLES.encode()))
    assert kgdist.import_triples(tmp_path / name, out=tmp_path / "data")["skipped"] == {"literals": 1}
    assert graphs.stored_triples(tmp_path / "data") == [
        ("_:b1", "http://x/r", "http://x/a"),
        ("http://x/a", "http://x/r", "http://x/café"),
    ]


def test_bad_ntriples_name_the_line(tmp_path):
    (tmp_path / "g.nt").write_text(NTRIPLES + "<http://x/a> oops <http://x/a> .\n")
    with pytest.raises(KgdistError, match=r"g\.nt, line 6"):
        kgdist.import_triples(tmp_path / "g.nt", out=tmp_path / "data")


OPENKE = {
    "entity2id.txt": "3\r\nNew York\t2\r\n007\t0\r\nb\t1\r\n",
    "relation2id.txt": "1\nr\t0\n",
    "train2id.txt": "2\n0 1 0\n\n2\t0\t0\n",
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, None),
        ({"train2id.txt": "3\n0 1 0\n"}, "says that it has 3 rows, and has 1"),
        ({"train2id.txt": "2\n0 1 0\n0 5 0\n"}, "line 3: the vocabulary has no tail 5"),
        ({"train2id.txt": "1\n0 1\n"}, "line 2: '0 1' is no row"),
        ({"entity2id.txt": "2\na\t0\na\t1\n"}, "has the label 'a' twice"),
        ({"relation2id.txt": None}, "relation2id.txt does not exist"),
    ],
)
def test_openke(change, message, tmp_path):
    for name, text in (OPENKE | change).items():
        if text:
            (tmp_path / name).write_text(text, newline="")
    if message:
        with pytest.raises(KgdistError, match=message):
            kgdist.import_triples(tmp_path / "train2id.txt", out=tmp_path / "data")
    else:
        kgdist.import_triples(tmp_path / "train2id.txt", out=tmp_path / "data")
        assert graphs.stored_triples(tmp_path / "data") == [("007", "r", "b"), ("New York", "r", "007")]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_sparse_integers_in_frames_are_labels(frame, tmp_path):
    kgdist.train(
        data=frame({"head": [9007199254740993, 5], "relation": [7, 7], "tail": [5, 2**62]}), out=tmp_path, epochs=1
    )
    assert sorted(graphs.labels(tmp_path, "entities")) == ["4611686018427387904", "5", "9007199254740993"]
    assert len(graphs.parameters(tmp_path)[0]["vector"]) == 3


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("W,tail,relation,head\n2,b,r,a\n.5,c,r,a\n1e-1,b,r,a\n", {"weight": "w"}),
        ("a\tr\tb\t2\r\n\r\na\tr\tc\t 0.5\r\n", {"weight": "4"}),
        ("id;s;p;o;n\n1;a;r;b;2.0\n2;a;r;c;0.5\n", {"weight": "n", "columns": "s,p,o"}),
    ],
)
def test_weights_are_stored_and_a_repeat_keeps_its_largest(text, options, tmp_path):
    (tmp_path / "edges").write_text(text, newline="")
    kgdist.import_triples(tmp_path / "edges", out=tmp_path / "data", **options)
    rows, labels = pq.read_table(tmp_path / "data/train").to_pylist(), graphs.labels(tmp_path / "data", "entities")
    assert {labels[row["tail"]]: row["weight"] for row in rows} == {"b": 2, "c": 0.5}


@pytest.mark.parametrize("value", ["-1", "nan", "0,5", "", "1e99"])
def test_a_bad_weight_names_its_line(value, tmp_path):
    (tmp_path / "edges").write_text(f"a\tr\tb\t1\na\tr\tc\t{value}\n")
    with pytest.raises(KgdistError, match="line 2: a weight must be"):
        kgdist.import_triples(tmp_path / "edges", out=tmp_path / "data", weight="4")


@pytest.mark.parametrize("model", ["transe", "transr", "rescal"])
def test_a_heavy_triple_ends_up_more_plausible_than_a_light_one(model, tmp_path):
    triples = graphs.at_random(600, 40, 2)
    is_heavy = np.arange(len(triples)) % 2 == 0
    data = tmp_path / "data"
    kgdist.import_triples(graphs.table(triples).append_column("w", pa.array(is_heavy * 1.0)), out=data, weight="w")
    kgdist.train(
        data=data, out=tmp_path / "run", model=model, dim=16, epochs=20, settings={"memory.entities_mb": 0.002}
    )
    scores = np.array([row["score"] for row in kgdist.score(tmp_path / "run", graphs.table(triples))])
    assert scores[is_heavy].mean() > scores[~is_heavy].mean() + 0.7 * scores.std()


@pytest.mark.parametrize("text", ["a\tA\tperson\nb\t\tplace\nz\tZ\tunused\n", "Type,Name,ID\nperson,A,a\nplace,,b\n"])
def test_an_entity_table_gives_names_and_types(text, tmp_path):
    (tmp_path / "nodes").write_text(text)
    triples = graphs.table([("a", "r", "b"), ("a", "r", "c")])
    summary = kgdist.import_triples(triples, entities=tmp_path / "nodes", out=tmp_path / "data")
    rows = pq.read_table(tmp_path / "data/entities.parquet").to_pylist()
    assert {r["label"]: (r["name"], r["type"]) for r in rows} == {
        "a": ("A", "person"),
        "b": (None, "place"),
        "c": (None, None),
    }
    assert (summary["types"], summary["untyped_entities"]) == (["person", "place"], 1)


def test_a_label_past_the_limit_is_refused(tmp_path):
    with pytest.raises(KgdistError, match="row 1: a label has over 4 MiB"):
        kgdist.import_triples(graphs.table([("a" * 5_000_000, "r", "b")]), out=tmp_path)


@pytest.mark.skipif(not REAL.exists(), reason="the published files are not beside this checkout")
@pytest.mark.parametrize(
    ("name", "options", "relations"),
    [
        ("hetionet-edges-5k.sif.gz", {}, 24),
        ("air-routes-edges.csv", {}, 2),
        ("dbpedia-sample.nt", {}, None),
    ],
)
def test_published_files_import_unedited(name, options, relations, tmp_path):
    summary = kgdist.import_triples(REAL / name, out=tmp_path, **options)
    lines = (gzip.open if name.endswith("gz") else open)(REAL / name, "rb").read().splitlines()
    rows = summary["triples"]["train"] + summary["findings"]["train"]["repeats"] + sum(summary["skipped"].values())
    assert rows == sum(map(bool, lines)) - bool(relations)
    assert relations in (None, summary["relations"])
