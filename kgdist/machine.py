"""What this machine, or the container around this process, has to offer."""

import ctypes
import os
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([count, *(int(quota) // int(period) for quota, period in _limits("cpu.max"))]))


def memory_bytes() -> int:
    """The limit, not what is free now: a resumed run should make the choices that it made before."""
    limits = _limits("memory.max") + _limits("memory.limit_in_bytes", controller="memory")
    return min([psutil.virtual_memory().total, *(int(limit) for (limit,) in limits)])


def return_freed_memory() -> None:
    """glibc would keep it for the thread that freed it. Other C libraries lack the call."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _limits(name: str, controller: str = "") -> list[list[str]]:
    """The values that are set in a file of this process's control group, or of one above it."""
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    own = Path(dict(line.split(":", 2)[1:] for line in lines).get(controller, "/").lstrip("/"))
    files = (CGROUPS / controller / group / name for group in (own, *own.parents))
    return [values for file in files if file.exists() and (values := file.read_text().split())[0] != "max"]
