"""Real S3, and hosts that share no folder."""

import json
import secrets

import graphs
import pytest
from cluster import start_torchrun
from hosts import Job, is_alive, until

import kgdist
from benchmarks.s3 import SECRET

pytestmark = [pytest.mark.slow, pytest.mark.cluster]


def test_two_hosts_import_train_and_evaluate_like_two_local_workers(site, unbroken_job):
    hosts, bucket = site
    for name, triples in unbroken_job.splits.items():
        bucket.client.pipe_file(f"{bucket.url}/{name}.tsv", graphs.tsv(triples).encode())
    sources = [f"--{name}={bucket.url}/{name}.tsv" for name in unbroken_job.splits]
    command = "kgdist", "import", *sources, "--partitions=8", f"--out={bucket.url}/imported"
    hosts[1].start(*command, environment=bucket.environment).succeed()

    jobs = start_torchrun(hosts, bucket, *bucket.train, f"--data={bucket.url}/imported", "--set=memory.triples_mb=0")
    until(bucket.epochs)
    command_lines = [" ".join(process.cmdline()) for job in jobs for process in job.members()]
    token = next(
        p.environ()["RAY_AUTH_TOKEN"] for j in jobs for p in j.members() if "supervisor" in " ".join(p.cmdline())
    )
    assert "".join(job.succeed() for job in jobs).count("keeps epoch") == 1
    bucket.assert_same_bits()
    stored = [bucket.client.cat_file(path).decode() for path in bucket.client.glob(f"{bucket.url}/**/*.json*")]
    assert not any(
        secret in text for secret in (SECRET, token) for text in command_lines + stored + [j.log for j in jobs]
    )
    reads = [r.lower() for r in bucket.relay.requests if r.startswith("GET") and "/imported/train/0" in r]
    assert reads
    assert all("range: bytes=" in request for request in reads)

    jobs = start_torchrun(hosts, bucket, "evaluate", f"{bucket.url}/run", "--json")
    assert json.loads("".join(job.succeed() for job in jobs)) == kgdist.evaluate(unbroken_job.run)


def start_ray(hosts, environment):
    common = "--block", "--num-cpus=1", "--object-store-memory=100000000", "--disable-usage-stats"
    nodes = []
    for host in hosts:
        role = ["--head", "--port=6379"] if host is hosts[0] else [f"--address={hosts[0].address}:6379"]
        nodes.append(
            host.start(
                "ray",
                "start",
                *role,
                *common,
                f"--node-ip-address={host.address}",
                environment=environment | {"PYTHONUNBUFFERED": "1"},
            )
        )
        until(lambda: "Ray runtime started" in nodes[-1].log or nodes[-1].process.poll() is not None)
        assert nodes[-1].process.poll() is None, nodes[-1].log
    return nodes


def test_a_ray_job_survives_a_lost_worker_and_torchrun_joins_that_cluster(site):
    hosts, bucket = site
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
    nodes = start_ray(hosts, bucket.environment | token)
    job = hosts[0].start("ray-submit.sh", "http://127.0.0.1:8265", *bucket.train, "--workers=2", environment=token)
    until(lambda: bucket.epochs() or job.process.poll() is not None, 200)
    workers = [process for process in nodes[1].members() if "RayTrainWorker" in " ".join(process.cmdline())]
    assert len(workers) == 1, job.log
    workers[0].kill()
    assert "keeps epoch" in job.succeed()
    assert "has reached epoch" in job.log
    bucket.assert_same_bits()

    jobs = start_torchrun(hosts, bucket, *bucket.train, "--epochs=17", RAY_ADDRESS=f"{hosts[0].address}:6379", **token)
    for job in jobs:
        job.succeed()
    started = jobs[0].names | jobs[1].names
    assert "gcs_server" not in started
    assert "raylet" in started
    assert bucket.epochs() == 17
    assert all(map(is_alive, (node.members()[0] for node in nodes)))


def test_two_jobs_cannot_both_write_a_run(bucket):
    endless = "kgdist", *bucket.train, "--epochs=100000"
    jobs = [Job(*endless, environment=bucket.environment) for _ in range(2)]
    loser = until(lambda: next((job for job in jobs if job.process.poll() is not None), None))
    winner = next(job for job in jobs if job is not loser)
    assert loser.wait() == 1
    assert loser.log.startswith("Error: Another job")
    until(bucket.epochs)
    winner.process.terminate()
    assert winner.wait(15) == 143
    assert not bucket.client.find(f"{bucket.url}/run/locks")


@pytest.mark.parametrize(
    ("change", "place", "message"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "{}/run", "The storage refused a request for s3://"),
        ({}, "s3://no-such-bucket/a/b", "does not exist"),
    ],
)
def test_a_refusal_is_one_prompt_message(change, place, message, bucket):
    job = Job("kgdist", "evaluate", place.format(bucket.url), environment=bucket.environment | change)
    assert job.wait(30) == 1
    assert message in job.log
    assert job.log.count("\n") == 1
