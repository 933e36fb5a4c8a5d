import bz2
import csv
import gzip
import io
import lzma
import zipfile
from collections import Counter

import fsspec
import graphs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgdist import KgdistError, import_triples, split
from kgdist.data.dataset import Dataset
from kgdist.importing import encoding
from kgdist.importing.encoding import Encoding

TRIPLES = sorted(graphs.at_random(40, 9, 2))
TSV = graphs.tsv(TRIPLES)
CSV = TSV.replace("\t", ",")


def zipped(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for number, text in enumerate(members):
            archive.writestr(f"{number}.tsv", text)
    return buffer.getvalue()


def parquet(table):
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


def import_file(folder, name, content, **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return import_triples(folder / name, out=folder / "out", **options)


SAME = {
    "plain.tsv": TSV,
    "no-last-newline.txt": TSV.rstrip(),
    "commas.csv": CSV,
    "semicolons.csv": TSV.replace("\t", ";"),
    "spaces.txt": TSV.replace("\t", " "),
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "blank-rows.csv": "\n" + CSV.replace("\n", "\n,,\n  \n\n"),
    "trailing-commas.csv": CSV.replace("\n", ",,\n"),
    "header.tsv": "Subject\tPredicate\tObject\n" + TSV,
    "title.csv": "My graph\n\nhead,relation,tail\n" + CSV,
    "reordered.tsv": "TAIL\tHEAD\tRELATION\n" + graphs.tsv((t, h, r) for h, r, t in TRIPLES),
    "quoted.tsv": graphs.tsv([f'"{field}"' for field in triple] for triple in TRIPLES),
    "it's [1].tsv": TSV,
    "a.tsv.gz": gzip.compress(TSV.encode()),
    "a.csv.bz2": bz2.compress(CSV.encode()),
    "a.tsv.xz": lzma.compress(TSV.encode()),
    "a.tsv.zst": pa.compress(TSV.encode(), "zstd", asbytes=True),
    "a.zip": zipped(TSV),
    "a.parquet": parquet(graphs.table(TRIPLES)),
    "dictionary.pq": parquet(pa.table([c.dictionary_encode() for c in graphs.table(TRIPLES)], names=list("abc"))),
}


@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them(name, tmp_path):
    import_file(tmp_path, name, SAME[name])
    assert graphs.stored_triples(tmp_path / "out") == TRIPLES


LINES = len(TRIPLES)
BAD = {
    "short.tsv": (TSV + "a\tb\n", rf"short.tsv, line {LINES + 1}: expected 3 .* found 2"),
    "long.tsv": ("\n" + TSV + "a\tb\tc\td\n", rf"line {LINES + 2}: expected 3 .* found 4"),
    "hole.csv": (" \n" + CSV + "a,,c\n", rf"hole.csv, line {LINES + 2}: the relation is empty"),
    "latin.tsv": (TSV.encode() + b"caf\xe9\tr\tb\n", rf"line {LINES + 1}: the text is not UTF-8"),
    "utf16.tsv": (TSV.encode("utf-16"), "Save it as UTF-8"),
    "empty.tsv": ("\n\n", "holds no triples"),
    "only-header.tsv": ("head\trelation\ttail\n", "holds no triples"),
    "wide.tsv": (TSV.replace("\n", "\t0.5\n"), "has 4 columns.*--columns"),
    "late-column.csv": (CSV.replace("\n", ",\n") * 9 + "a,r,b,x\n", rf"line {9 * LINES + 1} has more columns"),
    "narrow.tsv": ("a\nc\n", "needs columns for head, relation and tail"),
    "odd-header.tsv": ("who\tkind\twhom\n" + TSV, "--header .* --no-header"),
    "two-headers.tsv": (TSV + "head\trelation\ttail\n" + TSV, rf"line {LINES + 1}: a header"),
    "cut.tsv.gz": (gzip.compress(TSV.encode())[:-20], "cut.tsv.gz"),
    "fake.tsv.xz": (TSV, "fake.tsv.xz"),
    "cut.zip": (zipped(TSV)[:-30], "cut.zip"),
    "null.parquet": (parquet(graphs.table([*TRIPLES, ("a", "r", None)])), f"row {LINES + 1}: the tail is empty"),
    "lists.parquet": (parquet(graphs.table([(["a"], "r", "b")])), "labels are text or numbers"),
    "huge.tsv": ("x" * 5_000_000 + "\tr\tb\n", "over 4 MiB"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_named_and_nothing_is_written(name, tmp_path):
    content, message = BAD[name]
    with pytest.raises(KgdistError, match=message):
        import_file(tmp_path, name, content)
    assert not (tmp_path / "out").exists()


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(KgdistError, match=r"nowhere\.tsv does not exist"):
        import_triples(graphs.table(TRIPLES), test=tmp_path / "nowhere.tsv", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("header", [True, False])
def test_the_flags_settle_a_doubtful_first_row(header, tmp_path):
    summary = import_file(tmp_path, "a.tsv", "who\tkind\twhom\n" + TSV, header=header)
    assert summary["triples"]["train"] == LINES + (not header)


@pytest.mark.parametrize("options", [{"columns": "it's,Kind,to"}, {"columns": [4, 3, 1], "header": True}])
def test_columns_by_name_or_position(options, tmp_path):
    import_file(tmp_path, "a.tsv", "to\tn\tkind\tit's\n" + graphs.tsv((t, "", r, h) for h, r, t in TRIPLES), **options)
    assert graphs.stored_triples(tmp_path / "out") == TRIPLES


@pytest.mark.parametrize("separator", ["\t", ","])
def test_labels_stay_exactly_as_given(separator, tmp_path):
    odd = [
        "00260881",
        "260881",
        "NA",
        "null",
        "nan",
        "7.0",
        "1e5",
        '"open',
        "a,b",
        "a  b",
        "Ünï 日本",
        "'); --",
        "x" * 100_000,
    ]
    triples = sorted((label, relation, "hub") for label in odd for relation in ("NA", "007"))
    text = io.StringIO(graphs.tsv(triples) if separator == "\t" else "")
    if separator == ",":
        csv.writer(text).writerows(triples)
    import_file(tmp_path, "a.txt", text.getvalue())
    assert graphs.stored_triples(tmp_path / "out") == triples


def test_integer_columns_are_labels(tmp_path):
    import_triples(pa.table({"s": [9007199254740993, 5], "p": [0, 0], "o": [5, -1]}), out=tmp_path)
    assert graphs.stored_triples(tmp_path) == [("5", "0", "-1"), ("9007199254740993", "0", "5")]


@pytest.mark.parametrize("source", ["memory://parts", "memory://parts/*.tsv"])
def test_folders_and_globs_at_a_url(source, tmp_path):
    files = {"a.tsv": graphs.tsv(TRIPLES[:9]), "b.tsv": graphs.tsv(TRIPLES[9:]), "_SUCCESS": "done"}
    fsspec.filesystem("memory").pipe({f"/parts/{name}": text.encode() for name, text in files.items()})
    import_triples(source, out=tmp_path)
    assert graphs.stored_triples(tmp_path) == TRIPLES


def test_repeats_overlaps_unseen_entities_and_false_rows_are_reported(tmp_path):
    (tmp_path / "valid").write_text("a\tr\tb\t1\nb\tr\ta\t-1\na\tr\tnew\t1\n")
    (tmp_path / "test").write_text("a\tr\tnew\nc\tr\ta\nc\tr\ta\n")
    summary = import_file(
        tmp_path, "train", "a\tr\tb\nb\tr\tc\na\tr\tb\n", valid=tmp_path / "valid", test=tmp_path / "test"
    )
    assert summary["triples"] == {"train": 2, "valid": 2, "test": 3}
    assert (summary["entities"], summary["relations"], summary["unseen_entities"]) == (4, 1, 1)
    assert summary["findings"] == {
        "train": {"repeats": 1},
        "valid": {
            "false_rows": 1,
            "repeats": 0,
            "with_unseen_entity": 1,
            "with_unseen_relation": 0,
            "also_in_train": 1,
        },
        "test": {
            "false_rows": 0,
            "repeats": 1,
            "with_unseen_entity": 1,
            "with_unseen_relation": 0,
            "also_in_train": 0,
            "also_in_valid": 1,
        },
    }
    assert Counter(pq.read_table(tmp_path / "out/valid.parquet")["truth"].to_pylist()) == {True: 2, False: 1}


def test_a_fourth_column_of_other_values_is_refused(tmp_path):
    (tmp_path / "test").write_text("a\tr\tb\t1\nb\tr\ta\t0.5\n")
    with pytest.raises(KgdistError, match="line 2: column 4 marks rows as true or false"):
        import_file(tmp_path, "train", TSV, test=tmp_path / "test")


@given(st.integers(1, 20_000), st.integers(1, 300), st.integers(1, 9))
def test_the_dataset_holds_the_triples_sorted_into_buckets(tmp_path_factory, count, entities, partitions):
    triples = graphs.at_random(count, entities, 3)
    folder = graphs.import_splits({"train": triples}, tmp_path_factory.mktemp("data"), partitions=partitions)
    assert graphs.stored_triples(folder) == triples
    dataset = Dataset(folder)
    for partition, stored in enumerate(dataset.facts("train")):
        heads, _, tails = (dataset.partitions.starts.searchsorted(stored, side="right") - 1).T
        assert (heads == partition).all()
        assert tails.tolist() == np.repeat(range(dataset.partitions.count), dataset.bucket_sizes[partition]).tolist()
    known = set(triples)
    for row in pq.read_table(folder / "relations.parquet").to_pylist():
        pairs = [(h, t) for h, r, t in triples if r == row["label"]]
        assert (row["heads"], row["tails"]) == tuple(len(set(side)) for side in zip(*pairs, strict=True))
        assert row["mirrored"] == sum(h != t and (t, row["label"], h) in known for h, t in pairs)


def test_a_folder_is_written_only_if_nothing_is_lost(tmp_path):
    first = import_triples(graphs.table(TRIPLES), out=tmp_path / "data")
    assert import_triples(graphs.table(TRIPLES[::-1]), out=tmp_path / "data") == first
    with pytest.raises(KgdistError, match="another dataset"):
        import_triples(graphs.table([(t, r, h) for h, r, t in TRIPLES]), out=tmp_path / "data")
    with pytest.raises(KgdistError, match="holds other files"):
        import_triples(graphs.table(TRIPLES), out=tmp_path)
    assert graphs.stored_triples(tmp_path / "data") == TRIPLES


def test_an_interrupted_import_does_not_look_whole_and_can_be_repeated(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Encoding, "held_out_table", full_disk)
        with pytest.raises(KgdistError, match="No space left"):
            import_triples(graphs.table(TRIPLES), out=tmp_path)
    with pytest.raises(KgdistError, match="not a dataset"):
        Dataset(tmp_path)
    import_triples(graphs.table(TRIPLES), out=tmp_path, partitions=2)
    assert graphs.stored_triples(tmp_path) == TRIPLES


@pytest.mark.slow
@pytest.mark.parametrize("command", [import_triples, pytest.param(split, marks=pytest.mark.exhaustive)])
def test_a_graph_larger_than_the_memory_limit_goes_through(command, tmp_path, monkeypatch):
    monkeypatch.setenv("KGDIST_IMPORT_MB", "200")
    ids = np.random.default_rng(0).integers([10**6, 100, 10**6], size=(4_000_000, 3))
    labels = np.array([f"http://example.org/resource/{i}" for i in range(10**6)], dtype=object)
    table = pa.table([pa.array(labels).take(column) for column in ids.T], names=["head", "relation", "tail"])
    assert sum(command(table, out=tmp_path)["triples"].values()) == len(np.unique(ids @ [10**8, 10**6, 1]))


def test_relations_are_counted_alike_in_any_number_of_passes(tmp_path, monkeypatch):
    table = graphs.table(graphs.at_random(300, 15, 3))
    import_triples(table, out=tmp_path / "whole", partitions=7)
    monkeypatch.setattr(encoding, "TRIPLES_AT_ONCE", 80)
    import_triples(table, out=tmp_path / "pieces", partitions=7)
    assert pq.read_table(tmp_path / "pieces/relations.parquet") == pq.read_table(tmp_path / "whole/relations.parquet")
