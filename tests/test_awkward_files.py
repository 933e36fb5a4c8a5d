"""Graphs as people have them. Each is read rightly, or refused with the flag that then gives the right graph."""

import bz2
import io
import json
import tarfile

import graphs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_import import parquet, zipped

from kgdist import KgdistError, import_triples, split
from kgdist.importing import text
from kgdist.importing.cover import small_cover

TRIPLES = sorted({(f"drug{i % 13}", ("treats", "causes", "eases")[i % 3], f"ill{i % 11}") for i in range(40)})
FALSE = [(h, "treats", "ill12") for h, _, _ in TRIPLES[::9]]
EDGES = sorted({(h, "linked_to", t) for h, _, t in TRIPLES})
QUOTED = sorted((h.replace("drug1", 'the "best", drug'), r, t) for h, r, t in TRIPLES)
COMMAS = sorted((f"{h},a", r, f"{t},b") for h, r, t in TRIPLES)
IRIS = [tuple(f"urn:x:{label}" for label in triple) for triple in TRIPLES]


def lines(rows, separator=",", header=""):
    return header + "\n" * bool(header) + "".join(separator.join(map(str, row)) + "\n" for row in rows)


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content.encode()))
    return buffer.getvalue()


def write(folder, files):
    """Returns the first file, or its top folder."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / next(iter(files)).split("/")[0]


HTR = [(h, t, r) for h, r, t in TRIPLES]
MARKED = [(*row, 1) for row in TRIPLES] + [(*row, 0) for row in FALSE]
ESCAPED = [(json.dumps(h) if '"' in h else h, r, t) for h, r, t in QUOTED]
TURTLE = "@prefix x: <urn:x:> .\n" + "".join(f'x:{h} x:{r} x:{t} ; x:name "{h}" .\n' for h, r, t in TRIPLES)
READ = {
    "GraphFrames": ({"e.csv": lines(HTR, header="src,dst,relationship")}, TRIPLES),
    "Neo4j": ({"e.csv": lines(HTR, header=":START_ID,:END_ID,:TYPE")}, TRIPLES),
    "Neo4j's id spaces": (
        {"e.csv": lines(HTR, header=":START_ID(Drug),:END_ID(Ill),:TYPE")},
        [(f"Drug:{h}", r, f"Ill:{t}") for h, r, t in TRIPLES],
    ),
    "Gremlin": (
        {"e.csv": lines([(i, *row, i) for i, row in enumerate(HTR)], header="~id,~from,~to,~label,n:int")},
        TRIPLES,
    ),
    "KGX": (
        {
            "e.tsv": lines(
                [(*row[:3], ["True", ""][row[3]]) for row in MARKED], "\t", "subject\tpredicate\tobject\tnegated"
            )
        },
        TRIPLES,
    ),
    "remarks": ({"e.csv": lines([("seen", *row) for row in TRIPLES], header="note,head,relation,tail")}, TRIPLES),
    "weights": ({"e.csv": lines([(h, t, 0.5) for h, t, _ in HTR], header="Source,Target,Weight")}, EDGES),
    "two columns": ({"e.txt": "# Graph\n# From\tTo\n" + lines([row[:2] for row in HTR], " ")}, EDGES),
    "comments": ({"e.tsv": "# a\n\n" + lines(TRIPLES, "\t").replace("\n", "\n# b\tc\td\n#e\n", 1)}, TRIPLES),
    "spaces after commas": ({"e.csv": lines([(f'"{h}"', r, f'"{t}"') for h, r, t in COMMAS], ", ")}, COMMAS),
    "lined up": ({"e.txt": "".join(f" {h:9}{r:9}{t:9}\r\n" for h, r, t in TRIPLES)}, TRIPLES),
    "a stray space": ({"e.tsv": lines(TRIPLES, "\t").replace("treats", "treats ", 1)}, TRIPLES),
    "Spark's quotes": ({"e.csv": lines(ESCAPED)}, QUOTED),
    "Spark's quotes and tabs": ({"e.tsv": lines(ESCAPED, "\t")}, QUOTED),
    "Excel's quotes and tabs": ({"e.tsv": lines(ESCAPED, "\t").replace('\\"', '""')}, QUOTED),
    "backslashes": ({"e.csv": 'a\\b,r,"c\\"\n'}, [("a\\b", "r", "c\\")]),
    "JSON lines": ({"e": '{"from": 7, "type": "r", "to": "2020-01-01", "x": {}}\n'}, [("7", "r", "2020-01-01")]),
    "Turtle": ({"e.ttl.bz2": bz2.compress(TURTLE.encode())}, IRIS),
    "N-Quads": ({"e.nq": "".join("<{}> <{}> <{}> <urn:g> .\n".format(*row) for row in IRIS)}, IRIS),
    "floats": ({"e.parquet": parquet(graphs.table([(1e15, "r", 7.0)]))}, [("1000000000000000", "r", "7")]),
    "Hive": (
        {
            "e/relation=a%20test/0.parquet": parquet(pa.table({"head": ["a"], "tail": ["b"]})),
            "e/relation=r/0.csv": "c,d",
        },
        [("a", "a test", "b"), ("c", "r", "d")],
    ),
    "zip": ({"e.zip": zipped(lines(TRIPLES[:9]), lines(TRIPLES[9:], "\t"))}, TRIPLES),
    "splits in an archive": (
        {"e.tgz": tarred({"g/train.txt": lines(TRIPLES), "g/test.txt": lines(FALSE), "g/README": "A graph."})},
        TRIPLES,
    ),
    "negatives": ({"e/edges.csv": lines(TRIPLES), "e/neg_edges.csv": lines(FALSE)}, TRIPLES),
}


@pytest.mark.parametrize("name", READ)
def test_it_is_read(name, tmp_path):
    files, expected = READ[name]
    import_triples(write(tmp_path, files), out=tmp_path / "out")
    assert graphs.stored_triples(tmp_path / "out") == sorted(expected)


BY_TYPE = [(h[4:], "drug", r, t[3:], "ill") for h, r, t in TRIPLES]
NAMED_HEAD = [("head", "treats", "tail"), *TRIPLES]
REFUSED = {
    "relation last": ({"e": lines(HTR)}, "perhaps 1,3,2", {"columns": "1,3,2"}, TRIPLES),
    "relation first": (
        {"e": lines([(r, h, t) for h, r, t in TRIPLES])},
        "perhaps 2,1,3",
        {"columns": "2,1,3"},
        TRIPLES,
    ),
    "scores": (
        {"e": lines([(h, t, 0.5) for h, t, _ in HTR], header="from,to,w")},
        "--weight w",
        {"weight": "w"},
        EDGES,
    ),
    "marks": ({"e": lines(MARKED, header="head,relation,tail,label")}, "--truth label", {"truth": "label"}, TRIPLES),
    "marks that mean nothing": (
        {"e": lines(MARKED, header="head,relation,tail,seen")},
        "--ignore seen",
        {"ignore": "seen"},
        TRIPLES + FALSE,
    ),
    "a column of splits": (
        {"e": lines([(*row[:3], ["test", "train"][row[3]]) for row in MARKED], header="h,r,t,part")},
        "each row's split",
        {"ignore": "part"},
        TRIPLES + FALSE,
    ),
    "ids within types": (
        {"e": lines(BY_TYPE, header="x_id,x_type,relation,y_id,y_type")},
        "--types x_type,y_type",
        {"types": "x_type,y_type"},
        [(f"drug:{h}", r, f"ill:{t}") for h, _, r, t, _ in BY_TYPE],
    ),
    "no header": ({"e": lines(NAMED_HEAD)}, "--no-header", {"header": False}, NAMED_HEAD),
    "commas in labels": ({"e": lines(COMMAS, " ")}, "--separator", {"separator": "space"}, COMMAS),
    "UTF-16": ({"e": lines(TRIPLES).encode("utf-16")}, "--encoding", {"encoding": "utf-16"}, TRIPLES),
    "Windows": ({"e": "é,r,b\n".encode("cp1252")}, "--encoding", {"encoding": "cp1252"}, [("é", "r", "b")]),
    "a wrong ending": ({"e.nt": lines(TRIPLES, "\t")}, "--format", {"format": "tsv"}, TRIPLES),
    "an open quote": ({"e": lines(TRIPLES).replace(",ill4", ',"ill4', 1)}, r"line \d+: a quote", None, None),
    "an open quote in remarks": ({"e": 'h,r,t,note\na,r,b,"x\nb,r,c,y\n'}, "line 2: a quote", None, None),
    "weights without a header": (
        {"e": lines([(h, t, i / 7) for i, (h, t, _) in enumerate(HTR)])},
        "--weight 3",
        {"weight": "3"},
        EDGES,
    ),
    "a spreadsheet's ids": ({"e": "1.2E+15,r,b\n"}, "lost digits", {"columns": "1,2,3"}, [("1.2E+15", "r", "b")]),
    "floats at one end": ({"e": "1.0,r,2\n2.0,r,1\n"}, "7.0 at one end", None, None),
    "nodes among the edges": (
        {"e/a.csv": lines(TRIPLES), "e/b.csv": "id,name,type\na,A,x\n"},
        "--entities",
        None,
        None,
    ),
    "rounded ids": ({"e.pq": parquet(graphs.table([(1e17, "r", 7.0)]))}, "lost its last digits", None, None),
    "Delta": ({"e/0.csv": lines(TRIPLES), "e/_delta_log/0.json": "{}"}, "Delta", None, None),
    "some relations missing": ({"e/a": lines(TRIPLES), "e/b": "a,b\n"}, "has no relations", None, None),
}


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused_and_the_flag_settles_it(name, tmp_path):
    files, message, flags, expected = REFUSED[name]
    with pytest.raises(KgdistError, match=message):
        import_triples(source := write(tmp_path, files), out=tmp_path / "out")
    if flags:
        import_triples(source, out=tmp_path / "out", **flags)
        assert graphs.stored_triples(tmp_path / "out") == sorted(expected)


@pytest.mark.parametrize(
    "rows", [TRIPLES, np.array(TRIPLES), [dict(zip("tRh", row[::-1], strict=True)) for row in TRIPLES]]
)
def test_arrays_and_lists(rows, tmp_path):
    import_triples(rows, out=tmp_path)
    assert graphs.stored_triples(tmp_path) == TRIPLES


def test_a_glob_passes_over_sparks_markers(tmp_path):
    write(tmp_path, {"e/part-0.csv": lines(TRIPLES), "e/_SUCCESS": "done", "e/.part-0.csv.crc": b"crc\0"})
    import_triples(tmp_path / "e/*", out=tmp_path / "out")
    assert graphs.stored_triples(tmp_path / "out") == TRIPLES


def test_false_rows_of_held_out_splits_are_kept_for_classification(tmp_path):
    files = {"g/train.csv": lines(TRIPLES), "g/test.csv": lines(MARKED), "g/valid.csv": lines(TRIPLES)}
    found = import_triples(write(tmp_path, files | {"g/valid_negatives.csv": lines(FALSE)}), out=tmp_path / "out")
    assert [found["findings"][name]["false_rows"] for name in ("valid", "test")] == [len(FALSE)] * 2


@pytest.mark.parametrize(
    "header", ["node_id,node_type,node_name,note", "id:ID,:LABEL,name,note", "~id,~label,name:String,n"]
)
def test_a_ragged_node_table_goes_by_its_header(header, tmp_path):
    nodes = write(tmp_path, {"nodes.csv": f"All nodes\n{header}\ndrug0,drug,Zero\nill0,ill,Flu,seen\ndrug1,drug\n"})
    import_triples(TRIPLES, entities=nodes, out=tmp_path / "out")
    rows = pq.read_table(tmp_path / "out/entities.parquet").to_pylist()
    expected = {"drug0": ("Zero", "drug"), "ill0": ("Flu", "ill"), "drug1": (None, "drug")}
    assert {row["label"]: (row["name"], row["type"]) for row in rows if row["type"]} == expected


def test_types_are_not_taken_for_names(tmp_path):
    nodes = sorted({(label, label[:3]) for row in TRIPLES for label in row[::2]})
    with pytest.raises(KgdistError, match="may hold types"):
        import_triples(TRIPLES, entities=nodes, out=tmp_path)


def test_the_import_says_how_it_read(tmp_path):
    source = write(tmp_path, {"e.csv": "to;from;rel\nParis;a;in\nparis;b;In\n"})
    assert import_triples(source, out=tmp_path / "out")["read"] == {
        "sources": [
            {
                "format": "semicolon-separated text",
                "columns": {"head": "from", "relation": "rel", "tail": "to"},
                "parts": 1,
            }
        ],
        "examples": [
            {"head": "a", "relation": "in", "tail": "Paris"},
            {"head": "b", "relation": "In", "tail": "paris"},
        ],
        "lookalikes": {
            "entities": {"count": 1, "examples": [["Paris", "paris"]]},
            "relations": {"count": 1, "examples": [["In", "in"]]},
        },
    }


def test_quotes_are_read_alike_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_ROW_BYTES", 100)
    import_triples(write(tmp_path, {"e.csv": lines(ESCAPED, header="h,r,t")}), out=tmp_path / "out")
    assert graphs.stored_triples(tmp_path / "out") == QUOTED


@pytest.mark.parametrize("seed", range(4))
def test_split_holds_out_all_that_can_be_spared(seed, tmp_path):
    rows = [(h, "r", t) for h, t in ("ab", "xc", "ca", "de", "ef", "fc")]
    assert split(rows, out=tmp_path, valid=1, test=1, seed=seed)["triples"] == {"train": 4, "valid": 1, "test": 1}
    train = pq.read_table(tmp_path / "train.parquet")
    assert {*train["head"].to_pylist(), *train["tail"].to_pylist()} == set("abcdefx")


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 2), st.integers(0, 8)), min_size=1, unique=True))
def test_a_cover_has_every_label_and_no_triple_to_spare(rows):
    def labels(triples):
        return {label for h, r, t in triples for label in (h, t, f"r{r}")}

    kept = [
        row for row, stays in zip(rows, small_cover(np.array(rows), np.zeros(len(rows), bool)), strict=True) if stays
    ]
    assert labels(kept) == labels(rows)
    assert all(labels(set(kept) - {row}) != labels(rows) for row in kept)


def test_split_is_not_quadratic_in_the_relations_of_a_pair(tmp_path):
    rows = [(h, f"r{number}", t) for number in range(2000) for h, t in ("ab", "cd")]
    assert len(split(rows, out=tmp_path, valid=10, test=10, columns="1,2,3")["twins"]) <= 32 * 2000


def test_ogbs_splits_with_ids_that_start_anew_in_each_type(tmp_path):
    ids = {name: np.array([0, 1]) for name in ("head", "relation", "tail")}
    found = import_triples(
        ids | {"head_type": ["drug"] * 2, "tail_type": ["ill"] * 2}, types="head_type,tail_type", out=tmp_path
    )
    assert graphs.stored_triples(tmp_path) == [("drug:0", "0", "ill:0"), ("drug:1", "1", "ill:1")]
    assert found["types"] == ["drug", "ill"]
