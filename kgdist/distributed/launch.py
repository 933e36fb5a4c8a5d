"""Runs a function on every worker of a team: in this process, in processes of its own, or under torchrun."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch
import torch.distributed as dist

from kgdist.distributed.team import PeerLost, Team
from kgdist.errors import KgdistError

T = TypeVar("T")

PATIENCE = timedelta(minutes=30)  # with a worker that is alive but does not answer
GRACE_SECONDS = 10
POLL_SECONDS = 0.05


def launch(work: Callable[[Team], T], workers: int) -> T:
    """The leader's result of `work`, which must be picklable."""
    if not dist.is_torchelastic_launched():
        return work(Team()) if workers == 1 else _launch_local(work, workers)
    team = Team(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")))
    if workers not in (1, team.size):
        raise KgdistError(f"--workers is {workers}, but torchrun started {team.size}. Leave --workers out.")
    if dist.is_initialized():
        return work(team)
    dist.init_process_group("gloo", timeout=PATIENCE)
    try:
        return work(team)
    finally:
        dist.destroy_process_group()


def _launch_local(work: Callable[[Team], T], workers: int) -> T:
    # Not multiprocessing, which would run the caller's script again in every worker.
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    processes: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryDirectory(prefix="kgdist-") as name:
        folder = Path(name)
        # With their TMPDIR inside ours, even a killed worker leaves no files.
        environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "PYTHONPATH": paths, "TMPDIR": name}
        try:
            for _ in range(workers):
                command = [sys.executable, "-P", "-m", __name__]
                processes.append(
                    subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True)
                )
            for rank, process in enumerate(processes):
                assert process.stdin is not None
                with suppress(BrokenPipeError):
                    pickle.dump((work, Team(rank, workers, rank, workers), folder), process.stdin)
                    process.stdin.flush()
            while None in (codes := [process.poll() for process in processes]) and not any(codes):
                time.sleep(POLL_SECONDS)
        finally:
            _end(processes)
        outcomes = [_read_outcome(folder, rank, code) for rank, code in enumerate(codes)]
    failures = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    if failures:
        raise min(failures, key=lambda failure: isinstance(failure, PeerLost))
    return outcomes[0]


def _read_outcome(folder: Path, rank: int, code: int | None) -> Any:
    if (folder / str(rank)).exists():
        return pickle.loads((folder / str(rank)).read_bytes())
    if code is None:
        return PeerLost(f"Worker {rank} was stopped.")
    cause = f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
    return KgdistError(
        f"Worker {rank} {cause}." + (" It may have run out of memory." if code == -signal.SIGKILL else "")
    )


def _end(processes: list[subprocess.Popen[bytes]]) -> None:
    """Ask the workers to stop, and then kill whatever is left of their sessions, such as Ray's helpers."""
    for process in processes:
        assert process.stdin is not None
        with suppress(BrokenPipeError):
            process.stdin.close()
    deadline = time.monotonic() + GRACE_SECONDS
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0, deadline - time.monotonic()))
    _kill_sessions({process.pid for process in processes})
    for process in processes:
        process.wait()


def _kill_sessions(sessions: set[int]) -> None:
    """Kill their processes, and this one last if it is among them."""
    for pid in sorted(psutil.pids(), key=lambda pid: pid == os.getpid()):
        with suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) in sessions:
                os.kill(pid, signal.SIGKILL)


def _stop_with_launcher() -> None:
    """The launcher holds our stdin open for as long as it lives and wants us to."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    _kill_sessions({os.getpid()})


def _serve() -> None:
    work, team, folder = pickle.load(sys.stdin.buffer)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=_stop_with_launcher, daemon=True).start()
    torch.set_num_threads(team.threads())
    store = dist.FileStore(str(folder / "store"), team.size)  # a TCP store would listen on every interface
    dist.init_process_group("gloo", store=store, rank=team.rank, world_size=team.size, timeout=PATIENCE)
    try:
        outcome = work(team)
    except KgdistError as error:
        outcome = error
    except Exception:
        outcome = RuntimeError(f"Worker {team.rank} failed:\n{traceback.format_exc()}")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(FileNotFoundError):  # the launcher is gone
        (folder / str(team.rank)).write_bytes(pickle.dumps(outcome))
    dist.destroy_process_group()
    sys.exit(isinstance(outcome, Exception))


if __name__ == "__main__":
    _serve()
