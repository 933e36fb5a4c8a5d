"""Fixtures for tests on S3 and on several hosts. They share one job, whose result on two local workers is known."""

import json
import secrets
from contextlib import closing
from types import SimpleNamespace

import graphs
import pytest
from hosts import network, require

from benchmarks import s3 as servers

SETTINGS = {
    "model": {"name": "transg", "dim": 32},
    "epochs": 16,
    "merge_steps": 4,
    "negatives.count": 1000,
    "validation.patience": 0,
}
OPTIONS = [f"--set={key}={json.dumps(value)}" for key, value in SETTINGS.items()]


@pytest.fixture(scope="session")
def unbroken_job(tmp_path_factory):
    folder, splits = tmp_path_factory.mktemp("job"), graphs.split(graphs.grid(70), 200)
    data = graphs.import_splits(splits, folder / "data", partitions=8)
    done = graphs.cli("train", "--data", data, "--out", folder / "run", "--workers=2", *OPTIONS)
    assert done.returncode == 0, done.stderr
    assert graphs.history(folder / "run")[-1]["components"] > 6
    return SimpleNamespace(splits=splits, data=data, run=folder / "run")


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    require((servers.PARTS / "weed").exists(), "SeaweedFS is missing: run launch/test-parts.sh")
    with servers.seaweed(tmp_path_factory.mktemp("s3")) as (port, client):
        yield SimpleNamespace(port=port, client=client)


class Bucket:
    """A fresh prefix that holds the job's dataset."""

    def __init__(self, server, job, address):
        self.client, self.relay, self._job = server.client, servers.Relay(server.port, address), job
        self.url, self.environment = f"s3://{servers.BUCKET}/{secrets.token_hex(4)}", self.relay.environment
        self.client.put(str(job.data), f"{self.url}/data", recursive=True)
        self.train = ["train", f"--data={self.url}/data", f"--out={self.url}/run", *OPTIONS]

    def epochs(self):
        path = f"{self.url}/run/metrics.jsonl"
        return self.client.cat_file(path).count(b"\n") if self.client.exists(path) else 0

    def assert_same_bits(self):
        last = f"{self.url}/run/checkpoints/{graphs.checkpoint_folder(self._job.run).name}"
        expected = graphs.checkpoint_bytes(self._job.run)
        assert {name: self.client.cat_file(f"{last}/{name}") for name in expected} == expected
        assert self.epochs() == SETTINGS["epochs"]


@pytest.fixture
def bucket(s3_server, unbroken_job):
    with closing((made := Bucket(s3_server, unbroken_job, "127.0.0.1")).relay):
        yield made


@pytest.fixture
def site(s3_server, unbroken_job):
    """Two hosts, and a bucket that they can reach."""
    with network(2) as (gateway, hosts), closing((made := Bucket(s3_server, unbroken_job, gateway)).relay):
        yield hosts, made


def start_torchrun(hosts, bucket, *arguments, **environment):
    command = "torchrun.sh", len(hosts), hosts[0].name, *(arguments or bucket.train)
    return [host.start(*command, environment=bucket.environment | environment) for host in hosts]
