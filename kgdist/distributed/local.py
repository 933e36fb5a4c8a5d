"""Runs the workers as processes on this host."""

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
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from kgdist.distributed.meeting import form_group
from kgdist.distributed.supervisor import kill_sessions
from kgdist.distributed.team import Team, raise_first_cause
from kgdist.errors import Fault, KgdistError

T = TypeVar("T")

GRACE_SECONDS = 10
POLL_SECONDS = 0.05


def launch_local[T](work: Callable[[Team], T], workers: int, patience: float) -> T:
    """The leader's result."""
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
                    pickle.dump((work, Team(rank, workers, rank, workers, patience), folder), process.stdin)
                    process.stdin.flush()
            while None in (codes := [process.poll() for process in processes]) and not any(codes):
                time.sleep(POLL_SECONDS)
        finally:
            _end(processes)
        outcomes = [_read_outcome(folder, rank, code) for rank, code in enumerate(codes)]
    raise_first_cause(outcomes)
    return outcomes[0]


def _read_outcome(folder: Path, rank: int, code: int | None) -> Any:
    if (folder / str(rank)).exists():
        return pickle.loads((folder / str(rank)).read_bytes())
    if code is None:
        return None  # it was stopped for another's failure
    cause = f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
    return Fault(f"Worker {rank} {cause}." + (" It may have run out of memory." if code == -signal.SIGKILL else ""))


def _end(processes: list[subprocess.Popen[bytes]]) -> None:
    """Ask the workers to stop, and then kill whatever is left of their sessions."""
    for process in processes:
        assert process.stdin is not None
        with suppress(BrokenPipeError):
            process.stdin.close()
    deadline = time.monotonic() + GRACE_SECONDS
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0, deadline - time.monotonic()))
    kill_sessions({process.pid for process in processes})
    for process in processes:
        process.wait()


def _stop_with_launcher() -> None:
    """The launcher holds our stdin open for as long as it lives and wants us to."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os._exit(1)


def _serve() -> None:
    work, team, folder = pickle.load(sys.stdin.buffer)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=_stop_with_launcher, daemon=True).start()
    torch.set_num_threads(team.threads())
    store = dist.FileStore(str(folder / "store"), team.size)  # a TCP store would listen on every interface
    try:
        form_group(store, team.rank, team.size, team.patience, "127.0.0.1")
        outcome = work(team)
    except KgdistError as error:
        outcome = error
    except Exception:
        outcome = RuntimeError(f"Worker {team.rank} failed:\n{traceback.format_exc()}")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(FileNotFoundError):  # the launcher is gone
        (folder / str(team.rank)).write_bytes(pickle.dumps(outcome))
    if dist.is_initialized():
        dist.destroy_process_group()
    sys.exit(isinstance(outcome, Exception))


if __name__ == "__main__":
    _serve()
