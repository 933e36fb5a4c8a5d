"""How workers find each other, and find out who is missing, through torch's key-value store."""

import ipaddress
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

import psutil
import torch.distributed as dist

from kgdist.errors import Fault

POLL_SECONDS = 0.02
SILENT_RANK_SECONDS = 3


def form_group(store: dist.Store, rank: int, size: int, timeout: float, first_host: str) -> None:
    """Start the gloo group under a fresh prefix, since a restarted torchrun job keeps its store and its keys."""
    attempt = _admit(store, size, timeout) if rank == 0 else _join(store, rank, timeout)
    fresh = dist.PrefixStore(attempt, store)
    _choose_interface(fresh, rank, size, first_host)
    dist.init_process_group("gloo", store=fresh, rank=rank, world_size=size, timeout=timedelta(seconds=timeout))


def _join(store: dist.Store, rank: int, timeout: float) -> str:
    store.set(f"kgdist/hello/{rank}", word := secrets.token_hex(8))
    if not _wait_for(lambda: store.check([f"kgdist/welcome/{word}"]), timeout):
        raise Fault(f"Worker {rank} waited {timeout:g} s for worker 0 to start.")
    attempt = store.get(f"kgdist/welcome/{word}").decode()
    store.set(f"{attempt}/{rank}", "here")
    return attempt


def _admit(store: dist.Store, size: int, timeout: float) -> str:
    attempt, missing = f"kgdist/{secrets.token_hex(8)}", set(range(1, size))

    def all_are_here() -> bool:
        for rank in list(missing):
            if store.check([f"{attempt}/{rank}"]):
                missing.remove(rank)
            elif store.check([hello := f"kgdist/hello/{rank}"]):
                store.set(f"kgdist/welcome/{store.get(hello).decode()}", attempt)
        return not missing

    if not _wait_for(all_are_here, timeout):
        raise Fault(f"Worker 0 waited {timeout:g} s for worker {', '.join(map(str, sorted(missing)))} to start.")
    return attempt


def find_silent_ranks(rank: int, size: int) -> list[int]:
    """After a failed call: the workers that did not notice it too, or that cannot be heard."""
    silent = set(range(size)) - {rank}

    def listen() -> None:
        def all_have_spoken() -> bool:
            silent.difference_update([other for other in silent if store.check([f"noticed/{other}"])])
            return not silent

        with suppress(RuntimeError):
            store = dist.group.WORLD.get_group_store()  # type: ignore[union-attr]
            store.set(f"noticed/{rank}", "")
            _wait_for(all_have_spoken, SILENT_RANK_SECONDS)

    (listener := threading.Thread(target=listen, daemon=True)).start()  # the store may be out of reach too
    listener.join(SILENT_RANK_SECONDS + 1)
    return sorted(silent.copy())


def address_towards(host: str) -> str:
    """This host's address on the route to another. No packet is sent."""
    family, kind, _, _, destination = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(destination)
        return probe.getsockname()[0]


def _choose_interface(store: dist.Store, rank: int, size: int, first_host: str) -> None:
    """Left alone, gloo listens where the host's own name leads, and that is often loopback.

    So a worker takes its route to the first host. On that host, whose name may lead to 127.0.1.1, a worker takes
    its route to any other.
    """
    store.set(f"address/{rank}", own := address_towards(first_host))
    if ipaddress.ip_address(own).is_loopback:
        others = (store.get(f"address/{other}").decode() for other in range(size))
        own = address_towards(next((other for other in others if not ipaddress.ip_address(other).is_loopback), own))
    listen_on(own)


def listen_on(own: str) -> None:
    """Make gloo use the interface that has this address, unless the user has chosen one."""
    for name, addresses in psutil.net_if_addrs().items():
        if any(address.address == own for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)


def _wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    return holds
