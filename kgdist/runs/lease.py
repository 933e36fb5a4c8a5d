"""The right to write a run, which one job has at a time.

A job takes it by creating `locks/N`, for an N above all that are there, and only one can create that file. It
then removes the older locks, and keeps changing `locks/N.beat`. A job that finds a lock waits for one such change
and leaves, or takes over if none comes. Before each write, a job checks that its lock is still there.
"""

import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from kgdist.errors import KgdistError
from kgdist.storage import Folder

LOCKS = "locks"
BEAT_SECONDS = 2.0
SILENCE_SECONDS = 30.0


class Lease(NamedTuple):
    run: Folder
    name: str
    content: bytes

    def check(self) -> None:
        if self.run.read_if_there(self.name) != self.content:
            raise KgdistError(f"Another job has taken over {self.run}, so this one stops.")


@contextmanager
def hold(run: Folder) -> Iterator[Lease]:
    lease, is_over = _take(run), threading.Event()

    def beat() -> None:
        while not is_over.wait(BEAT_SECONDS):
            with suppress(KgdistError):  # the job's own writes will meet the same fault, and report it
                lease.check()
                run.write(f"{lease.name}.beat", secrets.token_hex(8).encode())

    def release() -> None:
        beat()
        with suppress(KgdistError, OSError):
            lease.check()
            _remove(run, lease.name)
            if run.is_local:
                Path(run.path(LOCKS)).rmdir()

    (keeper := threading.Thread(target=release, daemon=True)).start()
    try:
        yield lease
    finally:
        is_over.set()
        keeper.join(5)  # if the storage is down, the lock expires instead


def _take(run: Folder) -> Lease:
    older = _locks(run)
    if older:
        _outwait(run, older[-1])
    number = int(older[-1].rpartition("/")[2]) + 1 if older else 1
    holder = {"host": socket.gethostname(), "pid": os.getpid(), "machine": _machine(), "id": secrets.token_hex(8)}
    lease = Lease(run, f"{LOCKS}/{number:09d}", json.dumps(holder).encode())
    if not run.claim(lease.name, lease.content) or (locks := _locks(run))[-1:] != [lease.name]:
        raise KgdistError(f"Another job has just started to write {run}.")
    for name in locks[:-1]:
        _remove(run, name)
    return lease


def _outwait(run: Folder, lock: str) -> None:
    """Return once the lock's holder is known to be gone."""
    try:
        holder = json.loads(run.read_if_there(lock) or b"{}")
    except ValueError:
        holder = {}
    first, deadline = run.read_if_there(f"{lock}.beat"), time.monotonic() + SILENCE_SECONDS
    while time.monotonic() < deadline and run.has(lock) and not _has_ended(holder):
        if run.read_if_there(f"{lock}.beat") not in (first, None):
            raise KgdistError(
                f"Another job is writing {run}: process {holder.get('pid')} on {holder.get('host')}. "
                "Stop it, or give --out another folder."
            )
        time.sleep(BEAT_SECONDS / 8)


def _has_ended(holder: dict) -> bool:
    if not holder.get("machine") or holder["machine"] != _machine():
        return False
    try:
        return psutil.Process(holder["pid"]).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _machine() -> str | None:
    """Equal only for processes that can see each other's ids."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + str(Path("/proc/self/ns/pid").readlink())
    except OSError:
        return None


def _locks(run: Folder) -> list[str]:
    return [f"{LOCKS}/{name}" for name in (run / LOCKS).names() if name.isdecimal()]


def _remove(run: Folder, lock: str) -> None:
    for name in (lock, f"{lock}.beat"):
        run.remove(name)
