"""Gives the leader a Ray node to put an actor on.

In a Ray job that is its own, and under torchrun one that joins the cluster in RAY_ADDRESS if there is one. Otherwise
it gets a private Ray, which listens on loopback and calls no one.
"""

import logging
import os
import secrets
import site
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch.distributed as dist

from kgdist import isolation
from kgdist.distributed import ray_supervisor
from kgdist.distributed.rendezvous import address_towards
from kgdist.errors import Fault, KgdistError

SMALLEST_OBJECT_STORE = 1 << 28
LONGEST_PARENT = 28  # Ray keeps sockets in its folder, and their paths must be short
START_SECONDS = 120
_TOKEN = secrets.token_hex(32)  # one for the process, since Ray reads it only once


@contextmanager
def ray_node(store_bytes: int) -> Iterator[str]:
    """Connect to Ray, with an object store of at least that size. Yields a resource that only this host's node has."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield f"node:{sys.modules['ray'].util.get_node_ip_address()}"
    else:
        with _own_node(max(SMALLEST_OBJECT_STORE, store_bytes)) as resource:
            yield resource


@contextmanager
def _own_node(store_bytes: int) -> Iterator[str]:
    """Start a Ray node on this host and connect to it. Yields a resource that no other node has."""
    parent = None if len(tempfile.gettempdir()) <= LONGEST_PARENT else "/tmp"
    folder = Path(tempfile.mkdtemp(prefix="ray-", dir=parent))  # the supervisor removes it
    joining = _cluster_to_join()
    environment = _quiet_environment(folder) | (_cluster_token() if joining else _private_environment())
    command = [sys.executable, "-P", "-m", ray_supervisor.__name__, str(folder), str(store_bytes), *joining]
    paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | environment | paths,
            start_new_session=True,
        ) as process,
    ):
        assert process.stdin and process.stdout
        deadline = threading.Timer(START_SECONDS, process.stdin.close)
        try:
            with isolation.environment(environment):
                deadline.start()
                import ray  # reads some of that environment

                if not (address := process.stdout.readline().decode().strip()):
                    log.seek(0)
                    lines = [line for line in log.read().decode(errors="replace").splitlines() if "Error" in line]
                    cause = lines[-2:][0] if lines else f"no answer in {START_SECONDS} s"
                    raise Fault(
                        f"Worker 0 could not {f'join Ray at {joining[0]}' if joining else 'start Ray'}: {cause}"
                    )
                own_address = joining[1] if joining else "127.0.0.1"
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, _node_ip_address=own_address)
        finally:
            deadline.cancel()
        try:
            yield folder.name
        finally:
            ray.shutdown()


def _cluster_to_join() -> list[str]:
    """Its address, and this host's address as it sees it. Empty for a private Ray."""
    cluster = os.environ.get("RAY_ADDRESS", "local") if dist.is_torchelastic_launched() else "local"
    if cluster in ("", "local"):
        return []
    host, _, port = cluster.rpartition(":")
    if "://" in cluster or not port.isdecimal():
        raise KgdistError(f"RAY_ADDRESS is {cluster}, and must be the head's HOST:PORT. Unset it for a private Ray.")
    try:
        return [cluster, address_towards(host.strip("[]"))]
    except OSError as error:
        raise Fault(f"Worker 0 has no route to RAY_ADDRESS, {cluster}: {error}") from error


def _quiet_environment(home: Path) -> dict[str, str]:
    # Unless its home has this file, Ray asks the metadata hosts of several clouds where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would build an environment for the actor
    }


def _private_environment() -> dict[str, str]:
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, with no route look-up to a public host
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
    }


def _cluster_token() -> dict[str, str]:
    """Ray's usual token file is in the user's home, which its processes here do not get."""
    usual = Path.home() / ".ray/auth_token"
    is_needed = usual.exists() and not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys()
    mode = {"RAY_AUTH_MODE": os.environ.get("RAY_AUTH_MODE", "token")}
    return mode | ({"RAY_AUTH_TOKEN_PATH": str(usual)} if is_needed else {})
