"""Paths, URLs and their secrets, web servers, and storage that fails."""

import gzip
import json
import threading
import time
import traceback
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import graphs
import pyarrow.parquet as pq
import pytest

import kgdist
from kgdist import KgdistError
from kgdist.errors import Fault
from kgdist.storage import masked, remote

SECRET = "hunter2-s3cr3t"
TRIPLES = sorted(graphs.grid(4))
ADDRESSES = [f"http://{SECRET}@{{}}", f"http://me@corp.org:{SECRET}@{{}}", f"http://{{}}?v=1&Signature={SECRET}%2F"]


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a folder, without ranges. Any path with `forbidden` in it gets a 403, and /agent/N the status N."""
    (root := tmp_path / "served").mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if self.path.startswith("/agent/"):
                return self.send_error(int(self.path[-3:]))
            return self.send_error(403) if "forbidden" in self.path else super().send_head()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), lambda *arguments: Handler(*arguments, directory=root)) as made:
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield root, f"127.0.0.1:{made.server_port}"
        made.shutdown()


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("https://TOKEN@host/a", "https://***@host/a"),
        ("http://me@corp.org:PW@host:80/a@b", "http://***@host:80/a@b"),
        ("s3://KEY:se/cr?et@bucket/a", "s3://***@bucket/a"),
        ("https://host/a.tsv?TOKEN", "https://host/a.tsv?***"),
        ("zip://a.tsv::https://TOKEN@host/a.zip?sig=1", "zip://a.tsv::https://***@host/a.zip?***"),
        *((same, same) for same in ("s3://b/part-?.parquet", "abfs://box@account/a", "a:b@c?d=e", "http://h:80/a@b")),
    ],
)
def test_only_the_secrets_of_a_location_are_masked(location, shown):
    assert masked(location) == shown


@pytest.mark.parametrize("address", ADDRESSES)
def test_files_come_from_a_server_without_ranges_whatever_the_query(address, server, tmp_path):
    root, host = server
    (root / "a.tsv.gz").write_bytes(gzip.compress(graphs.tsv(TRIPLES).encode()))
    (root / "a.nt").write_text("".join(f"<{h}> <{r}> <{t}> .\n" for h, r, t in TRIPLES))
    pq.write_table(graphs.table(TRIPLES), root / "a.parquet")
    for name in ("a.tsv.gz", "a.nt", "a.parquet"):
        kgdist.import_triples(address.format(f"{host}/{name}"), out=tmp_path / name)
        assert graphs.stored_triples(tmp_path / name) == TRIPLES


@pytest.mark.parametrize("address", ADDRESSES)
def test_a_secret_is_in_no_error_and_no_file(address, server, tmp_path):
    root, host = server
    (root / "bad.tsv").write_text("a\tr\tb\nb\tr\tc\nc\tr\n")
    for name, message in (("forbidden.tsv", "HTTP 403"), ("none.tsv", "does not exist"), ("bad.tsv", "line 3")):
        for call in (kgdist.import_triples, lambda source, out: kgdist.train(data=source, out=out)):
            with pytest.raises(KgdistError, match=message) as error:
                call(address.format(f"{host}/{name}"), out=tmp_path / "out")
            assert SECRET not in "".join(traceback.format_exception(error.value))
    with pytest.raises(KgdistError, match="can only be read") as error:
        kgdist.split(graphs.table(TRIPLES), out=address.format(f"{host}/parts"))
    assert SECRET not in str(error.value)

    graphs.import_splits(graphs.split(TRIPLES, 4), root / "data", partitions=2)
    data, settings = address.format(f"{host}/data"), {"memory.triples_mb": 0}
    result = kgdist.train(data=data, out=tmp_path / "run", dim=4, epochs=1, settings=settings)
    assert SECRET not in (tmp_path / "run/run.json").read_text() + json.dumps(result)
    with pytest.raises(KgdistError, match="does not store the secret"):
        kgdist.evaluate(tmp_path / "run")
    assert kgdist.evaluate(tmp_path / "run", data=data)["triples"] == 4


def test_extract_masks_its_out():
    from test_outputs import SENTENCES

    assert kgdist.extract(SENTENCES, train=SENTENCES, out=f"memory://a:{SECRET}@host/x")["out"] == "memory://***@host/x"


def test_labels_are_not_masked_and_cannot_steer_the_terminal(tmp_path):
    iri, escape = "http://a:b@example.org/page?id=7", "\x1b]0;owned\x07"
    with pytest.raises(KgdistError) as error:
        kgdist.split(graphs.table([("a", iri, "b"), ("a", escape, "b")]), relations=["r"], out=tmp_path / "out")
    assert iri in str(error.value)
    assert r"\x1b]0;owned\x07" in str(error.value)


@pytest.mark.parametrize("name", ["new::v2", "data:v2", "zip::v2", "a?b=c", "[1]*"])
def test_an_odd_name_is_a_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kgdist.import_triples(graphs.table(TRIPLES), out=name)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert kgdist.plan(data=name)["partitions"] == 16


def test_hdfs_is_refused_by_name():
    with pytest.raises(KgdistError, match="hdfs:// is not supported"):
        kgdist.plan(data="hdfs://localhost/data")


class Flaky(fsspec.AbstractFileSystem):
    """Its first request takes 0.3 s, and each of the first `failures` fails."""

    cachable = False

    def __init__(self, failures):
        super().__init__()
        self.left, self.pause = failures, 0.3

    def put_file(self, *_):
        time.sleep(self.pause)
        self.left, self.pause = self.left - 1, 0
        if self.left >= 0:
            raise ConnectionResetError("cut")


def test_a_request_that_fails_late_is_still_repeated():
    remote.RetryingFileSystem(flaky := Flaky(1), seconds=0.2).put_file("a", "b")
    assert flaky.left == -1
    with pytest.raises(Fault, match="Could not reach"):
        remote.RetryingFileSystem(Flaky(1000), seconds=0.2).put_file("a", "b")


@pytest.mark.parametrize(("status", "is_transient"), [(401, False), (403, False), (429, True), (503, True)])
def test_googles_refusals_are_final_and_its_outages_are_not(status, is_transient):
    from gcsfs.retry import validate_response

    with pytest.raises(Exception, match="why") as error:
        validate_response(status, json.dumps({"error": {"code": status, "message": "why"}}), "b/a")
    assert remote.is_transient(error.value) == is_transient


@pytest.mark.parametrize(("status", "is_transient"), [(403, False), (503, True)])
def test_a_credential_agents_outage_passes_and_its_refusal_does_not(status, is_transient, server):
    from botocore.credentials import ContainerProvider, CredentialRetrievalError
    from botocore.utils import ContainerMetadataFetcher

    environment = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://{server[1]}/agent/{status}"}
    with pytest.raises(CredentialRetrievalError) as error:
        ContainerProvider(environment, ContainerMetadataFetcher(sleep=lambda _: None)).load()
    assert remote.is_transient(error.value) == is_transient
