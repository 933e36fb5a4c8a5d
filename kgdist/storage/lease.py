"""The right to write a folder, which one job has at a time.

A job takes it by creating `locks/N`, for an N above all that are there, and only one can create that file. It
then removes the older locks, and keeps changing `locks/N.beat`. A job that finds a lock waits for one such change
and leaves, or takes over if none comes. Before each write, a job checks that its lock is still there.
"""

import json
import os
import re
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
from kgdist.storage.folder import Folder

LOCKS = "locks"
BEAT_SECONDS = 2.0
SILENCE_SECONDS = 30.0


class Lease(NamedTuple):
    """A lock file in a folder, and what its holder wrote there."""

    folder: Folder
    name: str
    content: bytes

    def check(self) -> None:
        """Raise an error if the lock is no longer ours."""
        if self.folder.read_if_there(self.name) != self.content:
            raise KgdistError(f"Another job has taken over {self.folder}, so this one stops.")


def is_lock(name: str) -> bool:
    """Whether a file in the folder of locks is one of this module's."""
    return bool(re.fullmatch(r"\d{9}(\.beat)?", name))


@contextmanager
def hold(folder: Folder, locks: str = LOCKS) -> Iterator[Lease]:
    """Take the folder's lease, whose files are in its subfolder `locks`, or raise an error if another job has it."""
    lease, is_over = _take(folder, locks), threading.Event()

    def keep() -> None:
        while not is_over.wait(BEAT_SECONDS):
            with suppress(KgdistError):  # the job's own writes will meet the same fault, and report it
                lease.check()
                folder.write(f"{lease.name}.beat", secrets.token_hex(8).encode())
        with suppress(KgdistError, RuntimeError):  # the second if Python is shutting down by now
            lease.check()
            _remove(folder, lease.name)
            folder.remove_if_empty(locks)

    keeper = threading.Thread(target=keep, daemon=True)
    try:
        keeper.start()
        yield lease
    finally:
        is_over.set()
        if keeper.is_alive():
            keeper.join(5)  # if the storage is down, the lock expires instead


def _take(folder: Folder, locks: str = LOCKS) -> Lease:
    older = _locks(folder, locks)
    if older:
        _wait_for_holder(folder, older[-1])
    number = int(older[-1].rpartition("/")[2]) + 1 if older else 1
    holder = {"host": socket.gethostname(), "pid": os.getpid(), "machine": _machine(), "id": secrets.token_hex(8)}
    lease = Lease(folder, f"{locks}/{number:09d}", json.dumps(holder).encode())
    if not folder.claim(lease.name, lease.content) or (found := _locks(folder, locks))[-1:] != [lease.name]:
        raise KgdistError(f"Another job has just started to write {folder}.")
    for name in found[:-1]:
        _remove(folder, name)
    return lease


def _wait_for_holder(folder: Folder, lock: str) -> None:
    """Return once the lock's holder is known to be gone."""
    try:
        holder = json.loads(folder.read_if_there(lock) or b"{}")
    except ValueError:
        holder = {}
    first, deadline = folder.read_if_there(f"{lock}.beat"), time.monotonic() + SILENCE_SECONDS
    while time.monotonic() < deadline and folder.has(lock) and not _has_ended(holder):
        if folder.read_if_there(f"{lock}.beat") not in (first, None):
            raise KgdistError(
                f"Another job is writing {folder}: process {holder.get('pid')} on {holder.get('host')}. "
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


def _locks(folder: Folder, locks: str) -> list[str]:
    return [f"{locks}/{name}" for name in (folder / locks).names() if is_lock(name) and name.isdecimal()]


def _remove(folder: Folder, lock: str) -> None:
    for name in (lock, f"{lock}.beat"):
        folder.remove_file(name)
