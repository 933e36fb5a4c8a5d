"""Benchmarks by name, from a server of our own, and readable names for entities."""

import gzip
import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import graphs
import pyarrow as pa
import pytest

import kgdist
from kgdist import KgdistError
from kgdist.importing.benchmarks import BENCHMARKS, Benchmark

SPLITS = graphs.split(graphs.grid(6), held_out=10)
REAL = Path(__file__).parents[2] / "shared/data"


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """A function that puts an archive of some files on the mirror."""
    (root := tmp_path / "served").mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.setenv("KGDIST_MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    sums = (hashlib.md5(graphs.tsv(SPLITS[name]).encode()).hexdigest() for name in ("train", "valid", "test"))
    monkeypatch.setitem(BENCHMARKS, "tiny", Benchmark("us", "unused", " ".join(sums)))

    def publish(name, files, kind="gztar"):
        (folder := tmp_path / "packing/inner").mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            (folder / file).write_bytes(content)
        return Path(shutil.make_archive(root / name, kind, folder.parent)).rename(root / name)

    yield publish
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(("kind", "line_end"), [("gztar", "\n"), ("zip", "\r\n")])
def test_a_benchmark_is_downloaded_once_and_again_if_the_cache_is_damaged(kind, line_end, serve, tmp_path):
    files = {
        f"{name[1:]}.txt": graphs.tsv(triples).replace("\n", line_end).encode() for name, triples in SPLITS.items()
    }
    archive = serve("tiny", files, kind)
    first = kgdist.import_triples(benchmark="Tiny", out=tmp_path / "a")
    assert all(graphs.stored_triples(tmp_path / "a", name) == sorted(triples) for name, triples in SPLITS.items())
    (tmp_path / "cache/kgdist/tiny/test.tsv").write_text("cut")
    assert kgdist.import_triples(benchmark="tiny", out=tmp_path / "b") == first
    archive.unlink()
    assert kgdist.import_triples(benchmark="tiny", out=tmp_path / "c") == first


def test_a_wrong_download_is_refused(serve, tmp_path):
    with pytest.raises(KgdistError, match="does not exist"):
        kgdist.import_triples(benchmark="tiny", out=tmp_path / "out")
    serve("tiny", {name: graphs.tsv(triples[name == "test" :]).encode() for name, triples in SPLITS.items()})
    with pytest.raises(KgdistError, match=r"checksum of tiny's test\.tsv"):
        kgdist.import_triples(benchmark="tiny", out=tmp_path / "out")
    with pytest.raises(KgdistError, match="Unknown benchmark 'wn19'"):
        kgdist.import_triples(benchmark="wn19", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(not REAL.exists(), reason="the real graphs are not on this machine")
def test_the_checksums_are_those_of_the_real_graphs():
    for name, benchmark in BENCHMARKS.items():
        files = (REAL / name / f"{split}.tsv.gz" for split in ("train", "valid", "test"))
        assert [hashlib.md5(gzip.decompress(file.read_bytes())).hexdigest() for file in files] == benchmark.md5.split()


@pytest.mark.parametrize(
    "names",
    [
        "007\tBond\n008\tBill\n",
        "id,kind,Name\n007,spy,Bond\n008,spy,Bill\n",
        pa.table({"name": ["Bond"], "id": ["007"]}),
    ],
    ids=["bare", "header", "table"],
)
def test_components_show_readable_names(names, tmp_path):
    if isinstance(names, str):
        (tmp_path / "names").write_text(names)
        names = tmp_path / "names"
    summary = kgdist.import_triples(graphs.table([("007", "knows", "M")]), names=names, out=tmp_path / "data")
    assert summary["named_entities"] == 1
    kgdist.train(data=tmp_path / "data", out=tmp_path / "run", dim=2, epochs=1)
    examples = kgdist.components(tmp_path / "run")[0]["components"][0]["examples"]
    assert examples == [{"head": "007", "tail": "M", "head_name": "Bond"}]


@pytest.mark.parametrize(("text", "message"), [("a\tA\na\tB\n", "two different names"), ("A\ta\n", "names no entity")])
def test_a_bad_names_table_is_refused(text, message, tmp_path):
    (tmp_path / "names").write_text(text)
    with pytest.raises(KgdistError, match=message):
        kgdist.import_triples(graphs.table([("a", "r", "b")]), names=tmp_path / "names", out=tmp_path / "data")
