"""Runs the workers as processes on this host.

torch's `elastic_launch` would take over the host program's signal handlers, and leave the workers running if that
program were killed. Here each worker ends when its standard input closes.
"""

import logging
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
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import cloudpickle
import torch
import torch.distributed as dist

from kgdist.distributed.process_group import ProcessGroup, raise_first_cause
from kgdist.distributed.ray_supervisor import kill_sessions
from kgdist.distributed.rendezvous import form_group
from kgdist.errors import Fault, KgdistError
from kgdist.logs import logger

T = TypeVar("T")

GRACE_SECONDS = 10
POLL_SECONDS = 0.05


def launch_local[T](work: Callable[[ProcessGroup], T], workers: int, timeout: float) -> T:
    """The leader's result."""
    # Not multiprocessing, which would run the caller's script again in every worker.
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    processes: list[subprocess.Popen[bytes]] = []
    records, log = Pipe(duplex=False)
    with tempfile.TemporaryDirectory(prefix="kgdist-") as name, records, log:
        folder = Path(name)
        # With their TMPDIR inside ours, even a killed worker leaves no files.
        environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "PYTHONPATH": paths, "TMPDIR": name}
        try:
            for _ in range(workers):
                command = [sys.executable, "-P", "-m", __name__]
                processes.append(
                    subprocess.Popen(
                        command, stdin=subprocess.PIPE, env=environment, start_new_session=True, pass_fds=[log.fileno()]
                    )
                )
            for rank, process in enumerate(processes):
                assert process.stdin is not None
                with suppress(BrokenPipeError):
                    # cloudpickle, for a model class that the caller's script or notebook defines.
                    world = ProcessGroup(rank, workers, rank, workers, timeout)
                    cloudpickle.dump((work, world, folder, log.fileno(), logger.getEffectiveLevel()), process.stdin)
                    process.stdin.flush()
            while None in (codes := [process.poll() for process in processes]) and not any(codes):
                _pass_on_records(records, POLL_SECONDS)
            _pass_on_records(records, 0)
        finally:
            _end(processes)
        outcomes = [_read_outcome(folder, rank, code) for rank, code in enumerate(codes)]
    raise_first_cause(outcomes)
    return outcomes[0]


def _pass_on_records(records: Connection, seconds: float) -> None:
    """Hand what the leader has logged to this process's handlers."""
    while records.poll(seconds):
        logging.getLogger((record := records.recv()).name).handle(record)
        seconds = 0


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
    work, world, folder, log, level = pickle.load(sys.stdin.buffer)
    logger.setLevel(level if world.is_leader else logging.CRITICAL)
    logger.addHandler(QueueHandler(SimpleNamespace(put_nowait=Connection(log, readable=False).send)))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=_stop_with_launcher, daemon=True).start()
    torch.set_num_threads(world.threads())
    store = dist.FileStore(str(folder / "store"), world.size)  # a TCP store would listen on every interface
    try:
        form_group(store, world.rank, world.size, world.timeout, "127.0.0.1")
        outcome = work(world)
    except KgdistError as error:
        outcome = error
    except Exception:
        outcome = RuntimeError(f"Worker {world.rank} failed:\n{traceback.format_exc()}")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(FileNotFoundError):  # the launcher is gone
        (folder / str(world.rank)).write_bytes(pickle.dumps(outcome))
    if isinstance(outcome, Exception):
        os._exit(1)  # a background thread may be waiting for the other workers
    dist.destroy_process_group()


if __name__ == "__main__":
    _serve()
