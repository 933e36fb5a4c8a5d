"""Seeded faults in a running job. Each must end in the bits of an unbroken run, with no process left behind."""

import os
import random
import re
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import graphs
import pytest
from cluster import OPTIONS, SETTINGS, start_torchrun
from hosts import Job, require, until

pytestmark = [pytest.mark.slow, pytest.mark.cluster, pytest.mark.faults]
OFTEN = "--set=checkpoint.minutes=0.001"  # within epochs too


def cases(names, seeds, in_ci=()):
    return [
        pytest.param(
            name,
            random.Random(f"{name} {seed}"),
            id=f"{name}-{seed}",
            marks=() if name in in_ci and not seed else pytest.mark.exhaustive,
        )
        for name in names
        for seed in range(seeds)
    ]


class LocalRun:
    def __init__(self, job, folder):
        self.folder, self._job = folder, job
        self.train = ["train", f"--data={job.data}", f"--out={folder}", *OPTIONS, OFTEN]

    def start(self, *more):
        return Job("kgdist", *self.train, "--workers=2", *more)

    def epochs(self):
        return len(graphs.history(self.folder)) if (self.folder / "metrics.jsonl").exists() else 0

    def is_saving(self):
        """Whether a checkpoint has its first file and lacks its manifest. Removal takes the manifest first, too."""
        with suppress(FileNotFoundError):
            newest = max((self.folder / "checkpoints").iterdir(), key=lambda path: path.name)
            return not (newest / "checkpoint.json").exists()

    def assert_same_bits(self):
        assert graphs.checkpoint_bytes(self.folder) == graphs.checkpoint_bytes(self._job.run)
        ours, theirs = (
            [(e["loss"], e.get("valid")) for e in graphs.history(run)] for run in (self.folder, self._job.run)
        )
        assert ours == theirs


@pytest.fixture
def run(unbroken_job, tmp_path):
    return LocalRun(unbroken_job, tmp_path / "run")


def wait_for_a_moment(run, rng):
    epoch = rng.randint(1, SETTINGS["epochs"] // 2)
    until(lambda: run.epochs() >= epoch)
    time.sleep(rng.random() * 0.2)


def find(job, victim):
    titles = {process: " ".join(process.cmdline()) for process in job.members()}
    if victim == "actor":
        return next(process for process, title in titles.items() if "RelationStore" in title)
    workers = [process for process, title in titles.items() if re.search(r"distributed\.local|-u -m kgdist", title)]
    return workers[{"leader": 0, "worker": -1}[victim]]


@pytest.mark.parametrize(("victim", "rng"), cases(["worker", "leader", "actor"], 3, in_ci=["actor"]))
def test_a_kill_at_any_moment(victim, rng, run):
    job = run.start()
    wait_for_a_moment(run, rng)
    find(job, victim).kill()
    job.succeed()
    assert re.search(
        {"worker": "Worker 1 was ended", "leader": "Worker 0 was ended", "actor": "lost the relation actor"}[victim],
        job.log,
    )
    assert "Traceback" not in job.log
    run.assert_same_bits()


@pytest.mark.parametrize(("victim", "rng"), cases(["worker", "leader", "actor"], 2, in_ci=["leader"]))
def test_a_kill_during_a_checkpoint(victim, rng, run):
    job = run.start()
    wait_for_a_moment(run, rng)
    process = find(job, victim)
    until(run.is_saving, pause=0.001)
    process.kill()
    job.succeed()
    assert "Restarting the workers (1 of" in job.log
    run.assert_same_bits()


@pytest.mark.parametrize(("victim", "rng"), cases(["worker", "leader", "actor"], 1))
def test_a_frozen_process(victim, rng, run):
    job = run.start("--set=timeout=25")
    wait_for_a_moment(run, rng)
    find(job, victim).suspend()
    job.succeed()
    silent = {"worker": "worker 1", "leader": "worker 0", "actor": "(the relation actor|worker 0)"}[victim]
    assert re.search(rf"got no answer in \d+ s from {silent} \(\w+", job.log)
    run.assert_same_bits()


@pytest.mark.parametrize(("victim", "rng"), cases(["worker", "leader"], 1, in_ci=["worker"]))
def test_a_rank_that_is_late_at_torchruns_restart(victim, rng, run, tmp_path):
    late = {"TORCHELASTIC_RESTART_COUNT": "1", "RANK": str(int(victim == "worker"))}
    (tmp_path / "sitecustomize.py").write_text(
        f"import os, time\nif {late}.items() <= os.environ.items():\n    del os.environ['PYTHONPATH']; time.sleep(6)"
    )
    torchrun = "torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--max-restarts=1"
    job = Job(*torchrun, "-m", "kgdist", *run.train, environment={"PYTHONPATH": str(tmp_path)})
    wait_for_a_moment(run, rng)
    find(job, victim).kill()
    job.succeed()
    assert "has reached epoch" in job.log
    run.assert_same_bits()


@pytest.mark.parametrize(("harm", "rng"), cases(["truncated", "altered", "manifest", "missing"], 1, in_ci=["altered"]))
def test_sigterm_and_then_a_damaged_checkpoint(harm, rng, run):
    job = run.start()
    until(lambda: run.epochs() > 2)
    wait_for_a_moment(run, rng)
    job.process.terminate()
    assert job.wait(15) == 128 + signal.SIGTERM
    manifest = max(run.folder.glob("checkpoints/*/checkpoint.json"), key=lambda path: path.stat().st_mtime_ns)
    path = manifest if harm == "manifest" else rng.choice(sorted(manifest.parent.glob("*.safetensors")))
    content = bytearray(path.read_bytes())
    content[rng.randrange(len(content))] ^= 1
    path.write_bytes(path.read_bytes()[: len(content) // 2] if harm == "truncated" else content)
    if harm == "missing":
        path.unlink()
    (job := run.start()).succeed()
    assert str(path) in job.log
    run.assert_same_bits()


@pytest.mark.parametrize(("_", "rng"), cases(["disk"], 2))
def test_a_full_disk(_, rng, run):
    require(os.geteuid() == 0, "mounting a small disk needs root")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", run.folder.parent], check=True)
    try:
        job, ballast = run.start(), run.folder.parent / "ballast"
        wait_for_a_moment(run, rng)
        with ballast.open("wb", buffering=0) as file:
            while job.process.poll() is None:  # taking whatever old checkpoints set free
                with suppress(OSError):
                    file.write(bytes(shutil.disk_usage(ballast).free))
                time.sleep(0.002)
        assert job.wait() == 1
        assert re.fullmatch(r"Error: Cannot write .*No space left on device.*", job.log.splitlines()[-1])
        ballast.unlink()
        run.start().succeed()
        run.assert_same_bits()
    finally:
        subprocess.run(["umount", "--lazy", run.folder.parent], check=True)


@pytest.mark.parametrize(("_", "rng"), cases(["s3"], 2, in_ci=["s3"]))
def test_s3_down_for_ten_seconds(_, rng, bucket):
    job = Job("kgdist", *bucket.train, "--workers=2", "--set=memory.triples_mb=0", environment=bucket.environment)
    wait_for_a_moment(bucket, rng)
    bucket.relay.is_down = True
    time.sleep(10)
    bucket.relay.is_down = False
    job.succeed()
    assert bucket.relay.refused > 3
    bucket.assert_same_bits()


@pytest.mark.parametrize(("length", "rng"), cases(["brief", "lasting"], 1))
def test_a_cut_link(length, rng, site):
    hosts, bucket = site
    jobs = start_torchrun(hosts, bucket, *bucket.train, "--set=timeout=25", RESTARTS="0", JOIN_SECONDS="30")
    wait_for_a_moment(bucket, rng)
    hosts[1].link("down")
    if length == "lasting":
        assert jobs[0].wait()
        for rank, job in enumerate(jobs):
            error = rf"Error: Worker {rank} .* worker {1 - rank}|Error: Could not reach s3"
            until(lambda error=error, job=job: re.search(error, job.log))
        assert re.search(r"worker 1 \(transg epoch \d+", jobs[0].log)
        hosts[1].link("up")
        assert jobs[1].wait()  # torchrun itself waits on its socket until then
        jobs = start_torchrun(hosts, bucket)
    else:
        time.sleep(3 + 4 * rng.random())
        hosts[1].link("up")
    for job in jobs:
        job.succeed()
    bucket.assert_same_bits()


@pytest.mark.parametrize(("victim", "rng"), cases(["worker", "node"], 1))
def test_a_loss_on_another_host(victim, rng, site):
    hosts, bucket = site
    jobs = start_torchrun(hosts, bucket)
    wait_for_a_moment(bucket, rng)
    if victim == "node":  # and a scheduler replaces it
        hosts[1].kill_all()
        jobs[1].process.wait()
        jobs[1] = hosts[1].start("torchrun.sh", 2, hosts[0].name, *bucket.train, environment=bucket.environment)
    else:
        find(jobs[1], victim).kill()
    for job in jobs:
        job.succeed()
    assert "has reached epoch" in jobs[0].log + jobs[1].log
    bucket.assert_same_bits()
