"""Hosts on one machine: network namespaces on a bridge, with no route to anywhere else. Needs root and iproute2."""

import os
import secrets
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress


def ip(*words: str) -> str:
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


def kill_all(name: str) -> None:
    """End the processes in one of our namespaces."""
    for pid in ip("netns", "pids", name).split():
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)


@contextmanager
def namespaces(count: int, bits: float | None = None) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields this machine's address and the hosts' addresses by name. Each host may send `bits` a second."""
    bridge, subnet = f"kg{secrets.token_hex(3)}", f"10.213.{secrets.randbelow(256)}"
    hosts = {f"{bridge}-{i}": f"{subnet}.{i + 2}" for i in range(count)}
    with ExitStack() as stack:
        ip("link", "add", bridge, "type", "bridge")
        stack.callback(ip, "link", "delete", bridge)
        ip("address", "add", f"{subnet}.1/24", "dev", bridge)
        ip("link", "set", bridge, "up")
        for name, address in hosts.items():
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
            stack.callback(kill_all, name)
            ip("link", "add", name, "master", bridge, "up", "type", "veth", "peer", "eth0", "netns", name)
            ip("-n", name, "address", "add", f"{address}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                ip("-n", name, "link", "set", device, "up")
            if bits:
                # BBR would pace each connection by what it got when all were busy.
                ip("netns", "exec", name, "sh", "-c", "echo reno > /proc/sys/net/ipv4/tcp_congestion_control")
                bucket = "rate", f"{bits:.0f}bit", "burst", f"{max(70_000, bits / 4000):.0f}", "limit", "64mb"
                ip("netns", "exec", name, "tc", "qdisc", "add", "dev", "eth0", "root", "tbf", *bucket)
        yield f"{subnet}.1", hosts
