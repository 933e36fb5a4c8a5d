"""What this machine, or the container around this process, has to offer."""

import ctypes
import os
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cores() -> int:
    """The cores that this process may use, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _limits("cpu.max")
    for (quota,), (period,) in zip(
        *(_limits(f"cpu.cfs_{part}_us", "cpu") for part in ("quota", "period")), strict=False
    ):
        quotas += [[quota, period]] * (int(quota) > 0)  # version 1 of control groups has -1 for no limit
    return max(1, min([count, *(int(quota) // int(period) for quota, period in quotas)]))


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
    memberships = (line.split(":", 2)[1:] for line in lines)  # version 1 joins controllers, as in cpu,cpuacct
    joined, own = next((pair for pair in memberships if controller in pair[0].split(",")), (controller, "/"))
    root = CGROUPS / (joined if (CGROUPS / joined).exists() else controller)
    files = (root / group / name for group in (Path(own.lstrip("/")), *Path(own.lstrip("/")).parents))
    return [values for file in files if file.exists() and (values := file.read_text().split())[0] != "max"]
