"""Real S3, and hosts that share no folder."""

import json
import re
import secrets

import graphs
import pyarrow.parquet as pq
import pytest
from cluster import start_torchrun
from hosts import Job, is_alive, until
from test_outputs import SENTENCES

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


@pytest.mark.exhaustive
def test_a_ray_job_runs_a_trial_on_each_node(site):
    hosts, bucket = site
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
    start_ray(hosts, bucket.environment | token)
    tune = "tune", f"--data={bucket.url}/data", f"--out={bucket.url}/tuned", "--minutes=0.001", "--set=epochs=1"
    job = hosts[0].start("ray-submit.sh", "http://127.0.0.1:8265", *tune, environment=token)
    assert "Best of 2 trials" in job.succeed()  # one process would have stopped after the first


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


def test_the_main_job_and_every_other_command_with_every_path_on_s3(bucket):
    def run(command):
        words = command.replace("@", f"{bucket.url}/").split()
        return json.loads(Job("kgdist", *words, "--json", environment=bucket.environment).succeed())

    triples, put = graphs.grid(30), bucket.client.pipe_file
    for part in range(3):
        with bucket.client.open(f"{bucket.url}/edges/part-{part}.parquet", "wb") as file:
            pq.write_table(graphs.table(triples[part::3]), file)
    counts = run("split @edges --out @parts")["triples"]
    assert run("import --train @parts --out @dataset")["triples"] == counts
    assert sum(counts.values()) == len(triples)
    put(f"{bucket.url}/c.yaml", b"model: {dim: 32}\nepochs: 15")
    assert run("train @c.yaml --data @dataset --out @run --workers 2")["trained_on"] == {"valid": 0, "test": 0}
    assert run("evaluate @run")["filtered"]["hits_at_10"] > 0.5  # chance is 0.01
    for _ in range(2):
        assert run("export @run --out @vectors::v2")["entities"] == 900
    assert pq.read_table(f"{bucket.url[5:]}/vectors::v2/entities.parquet", filesystem=bucket.client).num_rows == 900

    with bucket.client.open(f"{bucket.url}/sentences.parquet", "wb") as file:
        pq.write_table(SENTENCES, file)
    put(f"{bucket.url}/queries.tsv", b"3,3\teast\t?\n")
    script = f"""
import kgdist
at = "{bucket.url}/".__add__
run = at("run")
kgdist.plan(data=at("dataset")), kgdist.classify(run), kgdist.components(run), kgdist.neighbors(run, "3,3")
kgdist.predict(run, queries=at("queries.tsv"), exclude_known=True), kgdist.score(run, at("parts/test.parquet"))
kgdist.report(run, out=at("page.html")), kgdist.report(run, out=at("page.html"))
kgdist.extract(at("sentences.parquet"), train=at("sentences.parquet"), run=run, out=at("facts"))
kgdist.train(data=at("parts"), out=at("warm"), init_from=run, epochs=1)"""
    Job("python", "-c", script, environment=bucket.environment).succeed()
    assert all(
        bucket.client.exists(f"{bucket.url}/{name}") for name in ("page.html", "facts/facts.csv", "warm/run.json")
    )
    assert not [path for path in bucket.client.find(bucket.url) if "staging" in path or "locks" in path]


def test_text_on_s3_is_read_by_range(bucket):
    bucket.client.pipe_file(f"{bucket.url}/big.tsv", graphs.tsv(graphs.grid(30)).encode() * 200)
    Job(
        "kgdist", "import", f"--train={bucket.url}/big.tsv", f"--out={bucket.url}/d", environment=bucket.environment
    ).succeed()
    reads = [
        request.lower() for request in bucket.relay.requests if request.startswith("GET") and "big.tsv " in request
    ]
    ranges = [re.search(r"range: bytes=(\d+)-(\d+)", request) for request in reads]
    assert reads
    assert all(found and int(found[2]) - int(found[1]) < 1 << 24 for found in ranges)


def test_the_launcher_tells_a_mistake_once(site):
    hosts, bucket = site
    for job in start_torchrun(hosts, bucket, *bucket.train, "--set=epoch=3", WORKERS_PER_NODE="2"):
        assert (job.wait(120), job.log.count("Unknown setting 'epoch'"), "Traceback" in job.log) == (2, 1, False)
